"""When each cron job last fell due, and next will."""

import math
from datetime import datetime

from msgspec import Struct

from .._core.specs import HandlerSpec, Plan
from .._stores.storage import Storage
from .._wire.envelope import moment
from .._worker.cron.marks import MARK_LIFE, mark_of
from .._worker.cron.schedules import id_of_tick


class ScheduleRecord(Struct, frozen=True, kw_only=True):
    """A cron schedule, with its last and next ticks."""

    name: str
    queue: str
    cron: str
    timezone: str
    last_at: datetime | None
    last_id: str | None
    """The id of the job that was enqueued at `last_at`."""
    next_at: datetime | None


async def read(plan: Plan, storage: Storage, now: float) -> list[ScheduleRecord]:
    jobs = [job for job in plan.jobs.values() if job.cron]
    unmoved = [(mark_of(job), 0.0, 0.0, float(MARK_LIFE)) for job in jobs]
    marks = await storage.coordination.ask(lambda store: store.advance(unmoved), insist=True)
    addresses = {queue.name: queue.address for queue in plan.queues}
    return [
        _record(job, addresses[job.queue], mark, now) for job, mark in zip(jobs, marks, strict=True)
    ]


def _record(job: HandlerSpec, address: str, mark: float, now: float) -> ScheduleRecord:
    """Until its first tick, the mark is only the moment that a worker first saw the schedule."""
    assert job.cron
    has_run, upcoming = mark and job.cron.is_tick(mark), job.cron.next(now)
    return ScheduleRecord(
        name=job.name,
        queue=job.queue,
        cron=job.cron.expression,
        timezone=str(job.cron.zone),
        last_at=moment(mark) if has_run else None,
        last_id=id_of_tick(job, address, mark) if has_run else None,
        next_at=moment(upcoming) if upcoming < math.inf else None,
    )
