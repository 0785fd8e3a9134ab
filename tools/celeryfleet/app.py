"""An ordinary Celery app, which both workers run. Its tasks write down what they have done."""

import os
import time
from pathlib import Path

from celery import Celery, signals

import celerylab

from . import notes, sabotage
from .flows import Step

app = Celery("fleet")
app.conf.update(
    celerylab.settings(visibility_timeout=8, wait_time_seconds=1),
    task_acks_late=True,
    task_reject_on_worker_lost=True,
    task_default_queue="first",
    worker_prefetch_multiplier=10,
)
_WHO = os.environ["AWS_ACCESS_KEY_ID"]

if _WHO == "suisha":
    sabotage.apply(os.environ["FLEET_SABOTAGE"])


@app.task(bind=True, max_retries=None)
def work(self, *_, seconds: float, retries: int, countdown: int) -> int:
    time.sleep(seconds)
    notes.write(_WHO, "ran", Step(self.request.id, self.request.retries))
    if self.request.retries < retries:
        raise self.retry(countdown=countdown)
    return retries


@signals.before_task_publish.connect
def note_send(headers, **_) -> None:
    notes.write(_WHO, "sending", Step(headers["id"], headers["retries"]))


@signals.task_failure.connect
def note_failure(task_id, **_) -> None:
    notes.write(_WHO, "failed", Step(task_id, 0))


@signals.worker_ready.connect
def note_start(**_) -> None:
    Path(f"{_WHO}.ready").touch()
