"""Works out the alerts at the top of the overview."""

from collections.abc import Container, Iterator, Sequence
from typing import NamedTuple

from .._admin.queues import QueueRecord
from .._core.records import WorkerRecord
from .._outbox.status import OutboxStatus
from .._telemetry.logs import span
from ._formats import counted, listed

_USUAL_OUTBOX_AGE = 10


class Alert(NamedTuple):
    level: str
    text: str
    path: str


def outbox_alerts(found: Sequence[OutboxStatus]) -> Iterator[Alert]:
    """A row is normally gone within a moment, so only an older one is worth an alert."""
    for each in found:
        name = f"The outbox of {each.database}"
        if each.error:
            yield Alert("failed", f"{name} cannot be read. {each.error}", "/")
        elif each.refused or (each.oldest_age or 0) > _USUAL_OUTBOX_AGE:
            rows, age = counted(each.waiting, "row"), span(each.oldest_age or 0)
            text = f"{name} has {rows}, the oldest for {age}."
            if each.refused:
                text += f" SQS refuses {each.refused:,}. Run: suisha outbox status"
            yield Alert("failed" if each.refused else "retrying", text, "/")


def alerts(
    queues: Sequence[QueueRecord],
    growing: Container[str],
    workers: Sequence[WorkerRecord] | None,
    active: Container[str],
) -> list[Alert]:
    """Return the alerts about these queues, the most serious first.

    `active` holds the queues that have finished runs lately. That covers Lambda, which registers no
    worker.
    """
    served = {name for worker in workers or () for name in worker.queues}

    def about(queue: QueueRecord) -> Iterator[Alert]:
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

    return sorted((alert for queue in queues for alert in about(queue)), key=lambda a: a.level)
