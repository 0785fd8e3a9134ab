"""The Celery app. The AWS region, endpoint and credentials come from AWS's usual variables."""

import os

from celery import Celery

app = Celery(
    "shop",
    broker=os.environ.get("CELERY_BROKER_URL", "sqs://"),
    backend=os.environ.get("CELERY_RESULT_BACKEND", "redis://localhost:6379/0"),
    include=["shop.tasks"],
)
app.conf.update(
    task_default_queue="shop",
    task_acks_late=True,
    worker_enable_remote_control=False,  # It needs broadcasts, which SQS does not have.
    beat_schedule={"check-stock": {"task": "shop.tasks.check_stock", "schedule": 10}},
)
