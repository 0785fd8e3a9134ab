"""The loop that people write by hand: receive ten, run them, delete them, on several threads.

It renews no lease, validates nothing and retries nothing.
"""

import json
import os
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import boto3
from botocore.config import Config

SECONDS = float(os.environ["SECONDS"])
CONCURRENCY = int(sys.argv[1])
LOOPS = max(CONCURRENCY // 10, 2)

sqs = boto3.client("sqs", config=Config(max_pool_connections=LOOPS))
url = sqs.get_queue_url(QueueName="default")["QueueUrl"]
handlers = ThreadPoolExecutor(CONCURRENCY)


def notify(user_id: int, template: str, urgent: bool) -> None:
    if SECONDS:
        time.sleep(SECONDS)


def run(message: dict[str, str]) -> dict[str, str]:
    notify(**json.loads(json.loads(message["Body"])["payload"]))
    return {"Id": message["MessageId"], "ReceiptHandle": message["ReceiptHandle"]}


def loop(_: int) -> None:
    each = handlers.map if SECONDS else map  # A pool would only slow a no-op down.
    while messages := sqs.receive_message(
        QueueUrl=url, MaxNumberOfMessages=10, WaitTimeSeconds=20
    ).get("Messages"):
        sqs.delete_message_batch(QueueUrl=url, Entries=list(each(run, messages)))


list(ThreadPoolExecutor(LOOPS).map(loop, range(LOOPS)))
