"""The app under test. A job's `kind` tells it how to behave."""

import asyncio
import os
import time

from suisha import App
from suisha._core import sqs

from . import sabotage
from .kinds import LEASE, RETRY, Event, begin, end

QUEUES = {"jobs": "jobs-dead", "ordered.fifo": "ordered-dead.fifo", "events": "events-dead"}

# So that delays of a few seconds arrive early and are sent on, as those past 900 seconds are.
sqs.MAX_DELAY = int(os.getenv("SOAK_MAX_DELAY", sqs.MAX_DELAY))
sabotage.apply(os.getenv("SOAK_SABOTAGE"))
app = App(retry=RETRY)
events = [app.queue(name, visibility=int(os.getenv("SOAK_LEASE", LEASE))) for name in QUEUES][-1]


@app.job(queue="jobs")
def plain(number: int, kind: str) -> None:
    time.sleep(begin(number, kind))
    end(number, kind)


@app.job(queue="jobs")
async def awaited(number: int, kind: str) -> None:
    await asyncio.sleep(begin(number, kind))
    end(number, kind)


@app.job(queue="jobs", once=True)
def guarded(number: int, kind: str) -> None:
    plain(number, kind)


@app.job(queue="ordered.fifo")
def ordered(number: int, kind: str) -> None:
    plain(number, kind)


@app.consumer("events")
async def on_event(event: Event) -> None:
    await awaited(event.number, event.kind)
