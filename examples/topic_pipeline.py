"""Orders published to an SNS topic reach a queue, and a consumer for each kind.

export SUISHA_BROKER=sqs
aws sns create-topic --name orders
suisha queues create --app topic_pipeline:app
suisha queues subscribe orders billing
python topic_pipeline.py TOPIC_ARN    # publishes two orders
suisha worker topic_pipeline:app
"""

import json
import sys
from dataclasses import dataclass
from decimal import Decimal

from suisha import App, Message

app = App()


@dataclass
class Order:
    id: int
    total: Decimal


@app.consumer("billing", when={"kind": "refund"})
def refund(order: Order) -> None:
    print(f"Refunding {order.total} for order {order.id}")


@app.consumer("billing")
async def charge(message: Message[Order]) -> None:
    print(f"Charging {message.value.total} for order {message.value.id} from {message.topic_arn}")


if __name__ == "__main__":
    import boto3

    for id, kind in enumerate(["sale", "refund"], 1):
        boto3.client("sns").publish(
            TopicArn=sys.argv[1],
            Message=json.dumps({"id": id, "total": "19.90"}),
            MessageAttributes={"kind": {"DataType": "String", "StringValue": kind}},
        )
