"""Does what an operator does. Its argument is `prepare`, `meddle` or `mend`."""

import contextlib
import random
import sys
import time
from collections.abc import Callable
from functools import partial

from sqlalchemy import text

from soak import notes
from suisha import SuishaError
from suisha._admin.dead_letters import scan

from ..terms import QUEUES, SCHEDULES
from . import jobs, lanes, workflows
from .app import app, engine, outbox

_LONGEST = 3600
_chance = random.Random()
scan._LEASE = 8  # The letters that a killed redrive has hidden come back sooner.


def prepare() -> None:
    outbox.create(engine)
    with engine.begin() as connection:
        connection.execute(text("CREATE TABLE truth (number bigint)"))
    for number in SCHEDULES[1:]:
        app.admin.schedule(f"schedule-{number}", jobs.tick.prepare(number), every=2)


def cancel_and_retry() -> None:
    """The work is owed only if the cancellation came too late, or the retry was accepted."""
    number = time.time_ns()
    if _chance.random() < 0.5:
        handle = workflows.order.enqueue(number, "nested", notes.now() + 2)
    else:
        kind = _chance.choice(["short", "slow"])
        handle = jobs.awaited.using(delay=_chance.choice([0, 2])).enqueue(number, kind)
    time.sleep(_chance.random())
    if handle.cancel():
        notes.write("cancelled", number, kind=handle.id)  # To find it in the logs.
        time.sleep(_chance.random())
        app.admin.retry(handle.id)
    notes.write("confirmed", number, kind="retried")


def pause() -> None:
    queue, schedule = _chance.choice(list(QUEUES)), f"schedule-{_chance.choice(SCHEDULES[1:])}"
    app.admin.pause(queue, duration=5)
    app.admin.pause_schedule(schedule)
    notes.write("paused", 0)
    time.sleep(1)
    app.admin.resume(queue)
    app.admin.resume_schedule(schedule)


def retry_failures() -> None:
    ids = [job.id for job in app.admin.jobs(status="failed", queue="jobs", limit=30)]
    notes.write("retried", len(ids) - len(app.admin.retry_many(ids)))


def redrive(queue: str = "jobs") -> None:
    notes.write("redriven", app.admin.dead(queue).redrive().count)


def meddle() -> None:
    def repeat(action: Callable[[], None], seconds: float) -> None:
        for _ in range(int(_LONGEST / seconds)):
            time.sleep(_chance.uniform(0, 2 * seconds))
            with contextlib.suppress(SuishaError):
                action()

    rhythm = {cancel_and_retry: 0.1, pause: 8, retry_failures: 4, redrive: 8}
    lanes.side_by_side(partial(repeat, *each) for each in rhythm.items())


def mend() -> None:
    """A redrive would put a FIFO message behind later ones, so those stay dead."""
    for number in SCHEDULES[1:]:
        app.admin.resume_schedule(f"schedule-{number}")
    for queue in QUEUES:
        app.admin.resume(queue)
        if not queue.endswith(".fifo"):
            redrive(queue)


if __name__ == "__main__":
    {"prepare": prepare, "meddle": meddle, "mend": mend}[sys.argv[1]]()
