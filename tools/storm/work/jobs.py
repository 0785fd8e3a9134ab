"""The part of the app that the first release can run too."""

import asyncio
import time

from soak import notes
from soak.kinds import LEASE, RETRY, Event, begin, end
from suisha import App, Limit, Reject, current
from suisha._core import sqs

from ..terms import KEPT, LIMIT, TICKS, tenant_of

sqs.MAX_DELAY = 3  # So that a delay of some seconds is sent on, as one past 900 seconds is.
app = App(retry=RETRY, keep_success=KEPT, max_records=5000)
events = app.queue("events", visibility=LEASE)
for name in ("jobs", "limited", "ordered.fifo", TICKS):
    app.queue(name, visibility=LEASE)


@app.job(queue="jobs")
def plain(number: int, kind: str) -> None:
    time.sleep(begin(number, kind))
    end(number, kind)


@app.job(queue="jobs")
async def awaited(number: int, kind: str) -> None:
    await asyncio.sleep(begin(number, kind))
    end(number, kind)


@app.job(queue="jobs", once=True, once_for=KEPT)
def guarded(number: int, kind: str) -> None:
    plain(number, kind)


@app.job(queue="jobs")
def broken(number: int, until: float) -> None:
    """Before that time it is dead-lettered, and so only the operator can make it succeed."""
    if notes.now() < until:
        raise Reject("It is not mended yet.")
    plain(number, "quick")


@app.job(queue="ordered.fifo")
def ordered(number: int, kind: str) -> None:
    plain(number, kind)


@app.job(queue="limited", limit=Limit(concurrency=LIMIT, per=tenant_of))
def limited(number: int) -> None:
    plain(number, "short")


@app.job(queue="jobs")
def reindex(number: int, key: str) -> None:
    notes.write("reindexed", number, key)


@app.job(queue=TICKS, cron="*/2 * * * * *")
def tick(schedule: int = 0) -> None:
    notes.write("ticked", schedule, due=current().scheduled_at.timestamp())


@app.consumer("events")
async def on_event(event: Event) -> None:
    await awaited(event.number, event.kind)
