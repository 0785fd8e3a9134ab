"""Sends the work with Celery's own client, evenly over a number of seconds."""

import sys
import time

from celery import Signature, chain, chord

from .app import app, work
from .flows import Task, flows


def signature(task: Task) -> Signature:
    arguments = {"seconds": task.seconds, "retries": task.retries, "countdown": task.countdown}
    options = {"countdown": task.countdown} if task.countdown else {}
    return work.s(**arguments).set(task_id=task.id, queue=task.queue, **options)


def main(seed: int, tasks: int, seconds: int) -> None:
    # It reads no result, so it need not subscribe to thousands of them.
    app.backend.result_consumer.consume_from = lambda task_id: None
    started, sent = time.monotonic(), 0
    for kind, members in flows(seed, tasks):
        time.sleep(max(started + seconds * sent / tasks - time.monotonic(), 0))
        parts = list(map(signature, members))
        (chord(parts[:-1], parts[-1]) if kind == "chord" else chain(*parts)).apply_async()
        sent += len(members)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
