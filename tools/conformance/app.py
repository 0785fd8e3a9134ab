"""The app that both workers run: the suite's tasks, under the suite's settings."""

from celery.contrib.testing.app import TestApp
from t.integration.tasks import ClassBasedAutoRetryTask

import celerylab

app = TestApp(
    config=celerylab.settings()
    | {
        "result_extended": True,
        "task_create_missing_queues": False,
        # Celery's worker on SQS pauses for a second whenever it holds as many as it may.
        "worker_prefetch_multiplier": 100,
    },
    enable_logging=True,
    set_as_current=True,
)
app.set_default()
app.register_task(ClassBasedAutoRetryTask)
