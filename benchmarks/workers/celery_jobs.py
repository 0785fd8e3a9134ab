"""Celery with late acknowledgement, no results, no events and a poll that never pauses."""

import os

from celery import Celery
from kombu.asynchronous.aws import connection
from work import TEMPLATE, plain, producing

endpoint = os.environ["AWS_ENDPOINT_URL"]
# kombu's polls trust only certifi's authorities, and have no setting for another.
connection.get_cert_path = lambda _: os.environ.get("AWS_CA_BUNDLE")
app = Celery(broker=f"sqs://{endpoint.partition('://')[2]}")
app.conf.update(
    task_default_queue="default",
    task_acks_late=True,
    task_ignore_result=True,
    worker_enable_remote_control=False,
    worker_prefetch_multiplier=4,
    broker_transport_options={
        "region": "us-east-1",
        "is_secure": endpoint.startswith("https:"),
        "polling_interval": 0,
        "wait_time_seconds": 20,
    },
)
notify = app.task(name="notify")(plain)

if __name__ == "__main__":
    notify.delay(0, TEMPLATE, False)
    with producing() as numbers, app.producer_or_acquire() as producer:
        for n in numbers:
            notify.apply_async((n, TEMPLATE, False), producer=producer)
