"""An ordinary Celery app. As a program, it sends its tasks with Celery's own client."""

import os
import random

from celery import Celery

from soak import notes

from ..terms import SKEW
from . import lanes

celery = Celery("storm", broker=os.environ["AWS_ENDPOINT_URL"].replace("http", "sqs"))
celery.conf.update(
    broker_transport_options={"visibility_timeout": 8, "wait_time_seconds": 1},
    task_acks_late=True,
    task_ignore_result=True,
    worker_pool="threads",
    worker_prefetch_multiplier=10,
)


@celery.task(name="work", bind=True, max_retries=None)
def work(self, number: int, retries: int) -> None:
    notes.write("started", number)
    if self.request.retries < retries:
        raise self.retry(countdown=1)
    notes.write("succeeded", number)


def send_chain(numbers: range, chance: random.Random) -> None:
    countdown = chance.choice([0, 0, 0, 4])
    first, second = (work.si(number, int(chance.random() < 0.1)) for number in numbers)
    due = notes.now() + countdown - SKEW
    (first.set(countdown=countdown or None) | second).apply_async()
    for number in numbers:
        notes.write("confirmed", number, due=due, kind="task")


if __name__ == "__main__":
    lanes.run([lanes.Lane(send_chain, share=0.03, size=2)])
