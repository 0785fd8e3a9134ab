"""Works out the alerts at the top of the overview."""

from collections.abc import Container, Iterator, Sequence
from datetime import datetime
from typing import NamedTuple

from .._admin.queues import QueueRecord
from .._admin.schedules import ScheduleRecord
from .._admin.serving import LATELY
from .._core.records import ErrorGroup, WorkerRecord
from .._outbox.status import OutboxStatus
from .._telemetry.logs import span
from ._formats import clip, counted, listed

_USUAL_OUTBOX_AGE = 10
_USUAL_WAIT = 15
_MOST_ERRORS = 2
_LOST_LATELY = 3600


class Alert(NamedTuple):
    level: str
    text: str
    path: str
    time: datetime | None = None
    """It ends the text's last sentence."""


def of_errors(groups: Sequence[ErrorGroup]) -> Iterator[Alert]:
    for each in groups[:_MOST_ERRORS]:
        jobs = listed([name or "a message" for name in each.jobs][:3])
        text = f"{clip(each.error, 90)}: {counted(each.count, 'failure')} of {jobs} in the last "
        yield Alert("failed", f"{text}{span(LATELY)}. First seen", "/errors", each.first_seen)


def of_lost(workers: Sequence[WorkerRecord], now: float) -> Iterator[Alert]:
    if lost := [w for w in workers if w.seen_at and w.seen_at.timestamp() > now - _LOST_LATELY]:
        text = f"{counted(len(lost), 'worker')} lost in the last hour, the last"
        yield Alert("retrying", text, "/workers", lost[0].seen_at)


def of_schedules(schedules: Sequence[ScheduleRecord]) -> Iterator[Alert]:
    for each in schedules:
        if each.missed_at:
            yield Alert("failed", f"{each.name} missed its tick", "/schedules", each.missed_at)


def of_outbox(found: Sequence[OutboxStatus]) -> Iterator[Alert]:
    """A row is normally gone within a moment, so only an older one is worth an alert."""
    for each in found:
        name = f"The outbox of {each.database}"
        if each.error:
            yield Alert("failed", f"{name} cannot be read. {each.error}", "/outbox")
        elif each.refused or (each.oldest_age or 0) > _USUAL_OUTBOX_AGE:
            rows, age = counted(each.waiting, "row"), span(each.oldest_age or 0)
            text = f"{name} has {rows}, the oldest for {age}."
            if each.refused:
                text += f" SQS refuses {each.refused:,}."
            yield Alert("failed" if each.refused else "retrying", text, "/outbox")


def of_queues(
    queues: Sequence[QueueRecord],
    growing: Container[str],
    workers: Sequence[WorkerRecord] | None,
    active: Container[str],
) -> Iterator[Alert]:
    """`active` holds the queues that have finished runs lately. That covers Lambda, which registers
    no worker."""
    served = {name for worker in workers or () for name in worker.queues}
    for queue in queues:
        name, waiting = queue.name, counted(queue.ready, "message")
        if queue.error:
            yield Alert("failed", f"{name} cannot be read. {queue.error}", "/queues")
        if queue.dead:
            dead = counted(queue.dead, "dead letter")
            if others := queue.shares_dead_with:
                yield Alert("failed", f"{listed([name, *others])} share {dead}.", "/dead")
            else:
                yield Alert("failed", f"{name} has {dead}.", f"/dead/{name}")
        if queue.paused:
            yield Alert("retrying", f"{name} is paused, with {waiting} waiting.", "/queues")
        elif queue.ready and not (queue.in_flight or name in served or name in active):
            if name in growing:
                yield Alert("failed", f"{name} is growing with no worker: {waiting}.", "/workers")
            elif queue.unserved:
                yield Alert("retrying", f"{name} has {waiting} and no worker.", "/workers")
        for cause in queue.causes:
            is_long = not queue.unserved and (queue.oldest_wait or 0) > _USUAL_WAIT
            if cause.kind in ("breaker", "store") or (
                cause.kind == "unserved" and is_long and name in active
            ):
                yield Alert("retrying", cause.text, "/queues")
