"""The app under test. A job's `kind` tells it how to behave."""

import asyncio
import os
import time
from dataclasses import dataclass

from suisha import App, Retry, Snooze, current

from . import notes, sabotage

LEASE, ATTEMPTS = 3, 3
QUEUES = {"jobs": "jobs-dead", "ordered.fifo": "ordered-dead.fifo", "events": "events-dead"}
_SECONDS = {"quick": 0, "slow": LEASE * 1.5}

sabotage.apply(os.getenv("SOAK_SABOTAGE"))
app = App(retry=Retry(attempts=ATTEMPTS, delay=0.5, max_delay=0.5))
events = [app.queue(name, visibility=LEASE) for name in QUEUES][-1]


@dataclass
class Event:
    number: int
    kind: str


def begin(number: int, kind: str) -> float:
    """Returns how long the job is to take."""
    if kind == "snoozing" and not current().scheduled_at:
        raise Snooze(1)
    notes.write("started", number)
    return _SECONDS.get(kind, 0.01)


def end(number: int, kind: str) -> None:
    if kind == "doomed" or (kind == "flaky" and current().attempt == 1):
        notes.write("failed", number)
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
