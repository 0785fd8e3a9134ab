"""Says what retrying, cancelling or deleting would do to each of some jobs, and does none of it."""

import asyncio
from collections.abc import Sequence
from datetime import datetime
from typing import Literal

from msgspec import Struct

from ..._core.errors import StoreError, SuishaError
from ..._core.records import FINISHED, JobRecord
from ..._core.specs import HandlerSpec, Plan
from ..._stores.protocol import Stored
from ..._wire.envelope import moment
from ..._worker.services import Services
from ..._workflows import events
from ..._workflows.backend import backend_of
from .. import decoding, retrying
from ..records import Records, why_not_delete

Action = Literal["retry", "cancel", "delete"]

_AT_ONCE = 500
_RUNNING = {
    "batch": "Its batch has started, and is not stopped. It is not retried if it fails.",
    "task": "It is a Celery task that has started, and is not stopped. It is not retried.",
    "process": "It is told to stop. If it has not within 2 seconds, its process is killed.",
    "async": "It is interrupted at its next await.",
    "sync": "It is told to stop, but a thread cannot be interrupted. Unless it checks "
    "current().stopping, it runs to its end, and may succeed.",
}


class Preview(Struct, frozen=True, kw_only=True):
    """What an action would do to one job."""

    id: str
    name: str
    allowed: bool
    text: str
    """What would happen, or else why the action would be refused."""
    was_due: datetime | None = None
    """The time for which a cancelled job was waiting, if that is still to come."""
    is_plain: bool = False
    """It is the usual retry: of a failed job, from its record."""


class Previews:
    """Lives on the I/O thread."""

    def __init__(self, plan: Plan, services: Services) -> None:
        assert services.storage
        self._plan, self._services, self._storage = plan, services, services.storage
        self._records = Records(services.storage, services.clock)

    async def of(self, action: Action, ids: Sequence[str]) -> list[Preview]:
        previews = []
        for first in range(0, len(ids), _AT_ONCE):
            found = await self._records.read_many(ids[first : first + _AT_ONCE])
            stored = [(id, each) for id, each in found.items() if each]
            jobs = {job.id: job for job in await self._records.decoded(stored, ())}
            await self._storage.broadcasts.sync()
            previews += await asyncio.gather(
                *[self._one(action, id, jobs.get(id), each) for id, each in found.items()]
            )
        return previews

    async def _one(
        self, action: Action, id: str, job: JobRecord | None, stored: Stored | None
    ) -> Preview:
        if not (job and stored):
            return Preview(id=id, name="", allowed=False, text="The store has no record of it.")
        try:
            if action == "retry":
                text = await self._retry(job, stored)
            else:
                text = self._cancel(job, stored) if action == "cancel" else _delete(job)
        except StoreError:
            raise
        except SuishaError as refusal:
            text = str(refusal).replace(f"Job {id} ", "It ").replace(f" {id}", "").replace(id, "It")
            return Preview(id=id, name=job.name, allowed=False, text=text)
        due = decoding.detail_in(stored).was_due or 0
        was_due = moment(due) if action == "retry" and due > self._services.clock.now() else None
        is_plain = (
            action == "retry" and job.status == "failed" and not (job.is_workflow or job.parent)
        )
        is_plain = is_plain and retrying.is_whole(stored)
        return Preview(
            id=id, name=job.name, allowed=True, text=text, was_due=was_due, is_plain=is_plain
        )

    async def _retry(self, job: JobRecord, stored: Stored) -> str:
        if why := retrying.obstacle(job.id, stored):
            raise SuishaError(why)
        is_paused = job.queue in self._services.paused
        when = f'once queue "{job.queue}" is resumed' if is_paused else "at once"
        when = "once its cancelled run has stopped" if job.cancelling and not is_paused else when
        if (head := decoding.head_in(stored)).parent or head.is_workflow:
            return await self._retry_in_workflow(job, head.parent, when)
        has_letter = retrying.has_died(job.id, stored)
        if retrying.is_whole(stored):
            return (
                f"It runs again {when}, with the arguments in its record and its attempts reset."
                + " Any delay that it had does not apply." * (job.status == "cancelled")
                + " Its dead letter is deleted." * has_letter
            )
        if not has_letter:
            raise SuishaError(
                "Its record does not have the whole message, as when it is redacted or cut, and a "
                "cancelled job has no dead letter. Enqueue it again."
            )
        return (
            f"It runs again {when}, from its dead letter, since its record does not have the whole "
            "message, as when it is redacted or cut. If the letter is gone, nothing runs."
        )

    async def _retry_in_workflow(
        self, job: JobRecord, parent: tuple[str, str, int] | None, when: str
    ) -> str:
        ports, steps = backend_of(self._services), list[str]()
        try:
            if parent:
                await events.check_retry_child(ports, *parent[:2])
            elif ending := (await events.check_retry(ports, job.id)).ending:
                steps = [f'"{each.name}"' for each in ending.resets[:5]]
        except events.Busy:  # The retry waits for that.
            pass
        if parent:
            return (
                f'Its workflow runs it again, once the other jobs of step "{parent[1]}" have ended.'
            )
        place = f"step {', '.join(steps)}" if steps else "where it stopped"
        return f"It goes on {when}, from {place}. Steps and jobs that succeeded do not run again."

    def _cancel(self, job: JobRecord, stored: Stored) -> str:
        if job.cancelling:
            raise SuishaError("It is cancelled already, and has yet to stop.")
        if job.status in FINISHED and not decoding.is_purged(stored):
            raise SuishaError("It has finished already.")
        if job.is_workflow:
            return (
                "It starts no further step, and its unfinished jobs are cancelled. What its steps "
                "have done is not undone."
            )
        text = "It does not run. Its message is dropped when a worker next receives it."
        if job.status == "processing":
            text = _RUNNING[_way_of_running(self._handler_of(job))]
        return text + " Its workflow sees that as a failure." * bool(job.parent)

    def _handler_of(self, job: JobRecord) -> HandlerSpec | None:
        if job.is_job:
            return self._plan.by_any_name().get(job.name)
        return next((h for h in self._plan.handlers_on(job.queue) if h.name == job.name), None)


def _way_of_running(handler: HandlerSpec | None) -> str:
    """A handler that the app does not declare is taken for sync, which promises the least."""
    if handler and handler.consuming and handler.consuming.batch:
        return "batch"
    if handler and (handler.executor or handler.home):
        return "task" if handler.executor else "process"
    return "async" if handler and handler.is_async else "sync"


def _delete(job: JobRecord) -> str:
    if why := why_not_delete(job.id, job):
        raise SuishaError(why)
    after = {"failed": " Any dead letter stays in its queue.", "cancelled": " It stays cancelled."}
    return "Its record is deleted for good." + after.get(job.status, "")
