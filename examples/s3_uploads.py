"""Count the lines of every file that is uploaded to a bucket.

export SUISHA_BROKER=sqs
suisha queues create --app s3_uploads:app
python s3_uploads.py BUCKET    # points the bucket's notifications at the queue
suisha worker s3_uploads:app
"""

import json
import sys

import boto3

from suisha import App
from suisha.aws import S3Event

app = App()
s3 = boto3.client("s3")


@app.consumer("uploads")
def count_lines(event: S3Event) -> None:
    body = s3.get_object(Bucket=event.bucket, Key=event.key)["Body"]
    print(f"{event.key} has {sum(1 for _ in body.iter_lines())} lines")


def connect(bucket: str) -> None:
    """This replaces the queue's policy and the bucket's notifications."""
    sqs = boto3.client("sqs")
    url = sqs.get_queue_url(QueueName="uploads")["QueueUrl"]
    found = sqs.get_queue_attributes(QueueUrl=url, AttributeNames=["QueueArn"])
    arn = found["Attributes"]["QueueArn"]
    allow = {
        "Effect": "Allow",
        "Principal": {"Service": "s3.amazonaws.com"},
        "Action": "sqs:SendMessage",
        "Resource": arn,
        "Condition": {"ArnEquals": {"aws:SourceArn": f"arn:aws:s3:::{bucket}"}},
    }
    policy = json.dumps({"Version": "2012-10-17", "Statement": [allow]})
    sqs.set_queue_attributes(QueueUrl=url, Attributes={"Policy": policy})
    s3.put_bucket_notification_configuration(
        Bucket=bucket,
        NotificationConfiguration={
            "QueueConfigurations": [{"QueueArn": arn, "Events": ["s3:ObjectCreated:*"]}]
        },
    )


if __name__ == "__main__":
    connect(sys.argv[1])
