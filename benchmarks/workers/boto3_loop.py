"""The loop that people write by hand: receive ten, run them, delete them, on several threads.

It renews no lease, validates nothing and retries nothing. Given a count, it sends that many.
"""

import json
import sys
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.config import Config
from work import CONCURRENCY, SECONDS, TEMPLATE, plain, producing

LOOPS = max(CONCURRENCY // 10, 2) if SECONDS else 2

sqs = boto3.client("sqs", config=Config(max_pool_connections=LOOPS))
url = sqs.get_queue_url(QueueName="default")["QueueUrl"]
handlers = ThreadPoolExecutor(CONCURRENCY)


def send(number: int) -> None:
    body = json.dumps({"user_id": number, "template": TEMPLATE, "urgent": False})
    sqs.send_message(QueueUrl=url, MessageBody=body)


def run(message: dict[str, str]) -> dict[str, str]:
    plain(**json.loads(message["Body"]))
    return {"Id": message["MessageId"], "ReceiptHandle": message["ReceiptHandle"]}


def loop(_: int) -> None:
    each = handlers.map if SECONDS else map  # A pool would only slow a no-op down.
    while messages := sqs.receive_message(
        QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20
    ).get("Messages"):
        sqs.delete_message_batch(QueueUrl=url, Entries=list(each(run, messages)))


if sys.argv[1:]:
    send(0)
    with producing() as numbers:
        for n in numbers:
            send(n)
else:
    list(ThreadPoolExecutor(LOOPS).map(loop, range(LOOPS)))
