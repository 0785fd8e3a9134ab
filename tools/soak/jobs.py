"""The app under test. A job's `kind` tells it how to behave."""

import asyncio
import os
import time
from dataclasses import dataclass

from suisha import App, Retry, Snooze, current
from suisha._core import sqs

from . import notes, sabotage

LEASE, ATTEMPTS = 3, 3
QUEUES = {"jobs": "jobs-dead", "ordered.fifo": "ordered-dead.fifo", "events": "events-dead"}
_BACKOFF = 0.5
_SECONDS = {"quick": 0, "slow": LEASE * 1.5}

# So that delays of a few seconds arrive early and are sent on, as those past 900 seconds are.
sqs.MAX_DELAY = int(os.getenv("SOAK_MAX_DELAY", sqs.MAX_DELAY))
sabotage.apply(os.getenv("SOAK_SABOTAGE"))
app = App(retry=Retry(attempts=ATTEMPTS, delay=_BACKOFF, max_delay=_BACKOFF, jitter=0))
events = [app.queue(name, visibility=int(os.getenv("SOAK_LEASE", LEASE))) for name in QUEUES][-1]


@dataclass
class Event:
    number: int
    kind: str


def begin(number: int, kind: str) -> float:
    """Returns how long the job is to take."""
    if kind == "snoozing" and not current().scheduled_at:
        notes.write("snoozed", number, due=time.time() + 1)
        raise Snooze(1)
    notes.write("started", number)
    return _SECONDS.get(kind, 0.01)


def end(number: int, kind: str) -> None:
    if kind == "doomed" or (kind == "flaky" and current().attempt == 1):
        notes.write("failed", number, due=time.time() + _BACKOFF)
        raise ConnectionError(kind)
    notes.write("succeeded", number)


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
