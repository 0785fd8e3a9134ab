"""An ordinary Celery app. As a program, it sends its tasks with Celery's own client."""

import os
import random

from celery import Celery, chain

from soak import notes

from ..terms import SKEW
from . import lanes

celery = Celery("storm", broker=os.environ["AWS_ENDPOINT_URL"].replace("http", "sqs"))
celery.conf.update(
    broker_transport_options={"visibility_timeout": 8, "wait_time_seconds": 1},
    broker_pool_limit=2,  # kombu makes a boto3 session for each, and again after each error.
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
    first, *rest = (work.si(number, int(chance.random() < 0.1)) for number in numbers)
    due = notes.now() + countdown - SKEW
    chain(first.set(countdown=countdown or None), *rest).apply_async()
    for number in numbers:
        notes.write("confirmed", number, due=due, kind="task")


if __name__ == "__main__":
    lanes.run([lanes.Lane(send_chain, share=0.02, size=2)])
