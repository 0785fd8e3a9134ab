"""Finds out from the store why queues and jobs are waiting."""

import asyncio
from collections.abc import Mapping, Sequence
from datetime import datetime

from msgspec.structs import replace

from ..._core import sqs
from ..._core.records import FINISHED, Cause, JobRecord, WorkerRecord
from ..._core.specs import Plan
from ..._stores.entries import bucket_in
from ..._stores.protocol import FOR_EVER, NEVER
from ..._telemetry.logs import span
from ..._wire.envelope import moment
from ..._worker.services import Services
from ..._workflows import reading
from ..._workflows.backend import backend_of
from .. import decoding, serving
from ..queues import QueueRecord
from ..records import Records
from . import backlog, causes

_MOST_AHEAD = 500
_MOST_GROUPS = 3
_COUNTS_LAG = 120


class Waiting:
    """Lives on the I/O thread. Its methods raise `StoreError`."""

    def __init__(self, plan: Plan, services: Services) -> None:
        assert services.storage
        self._plan, self._services, self._storage = plan, services, services.storage
        self._records, self._now = Records(services.storage, services.clock), services.clock.now

    async def of_queues(self, queues: Sequence[QueueRecord]) -> list[QueueRecord]:
        """Adds what the store knows to what the broker has counted."""
        workers, sizes = await self._survey()
        waiting = [queue.name for queue in queues if queue.ready and not queue.in_flight]
        unserved = await serving.unserved(waiting, self._plan, self._services)
        return await asyncio.gather(
            *[self._queue(each, each.name in unserved, workers, sizes) for each in queues]
        )

    async def of_job(self, id: str, queue: QueueRecord | None) -> list[Cause]:
        """`queue` is the job's own, as the broker has counted it."""
        stored = await self._records.read(id)
        job = stored and decoding.record(id, stored)
        if not (stored and job) or job.status in (*FINISHED, "processing"):
            return []
        workers, sizes = await self._survey()
        own = await self._own_causes(job, decoding.detail_in(stored).cause, workers)
        pauses = self._pauses(job.queue)
        if own and not (job.due_at and job.due_at.timestamp() < self._now()):
            return own + pauses
        found = pauses + causes.holds(job.queue, workers, job.name)
        if job.group and self._is_fifo(job.queue):
            ahead = await self._begun(job.queue, sizes, "processing", "retrying", "scheduled")
            first = [a for a in ahead if a.group == job.group and a.created_at < job.created_at]
            found += [causes.behind(each, is_job=True) for each in first[:1]]
        if queue and not queue.error:
            [queue] = await self.of_queues([queue])
            found += [each for each in queue.causes if each.kind in ("unserved", "busy")]
            found += self._in_line(job, queue, has_cause=bool(found))
        return found

    async def _survey(self) -> tuple[list[WorkerRecord], dict[str, int]]:
        workers = await self._records.workers()  # Unlike `sync`, it raises if the store is down.
        await self._storage.broadcasts.sync()
        return workers, await self._records.sizes((None, None, None))

    async def _queue(
        self,
        queue: QueueRecord,
        is_unserved: bool,
        workers: Sequence[WorkerRecord],
        sizes: Mapping[str, int],
    ) -> QueueRecord:
        name, pauses = queue.name, self._pauses(queue.name)
        found, is_empty = list(pauses), not (queue.ready or queue.in_flight or queue.delayed)
        if is_unserved:
            found.append(causes.unserved(name))
        elif queue.ready and not (queue.in_flight or pauses) and self._plan.handlers_on(name):
            found += causes.unlisted(name, workers)
        found += [c for c in causes.holds(name, workers) if c.kind == "breaker" or not is_empty]
        if (queue.ready or queue.in_flight) and self._is_fifo(name):
            stuck = await self._begun(name, sizes, "retrying")
            found += [causes.behind(each, is_job=False) for each in stuck[:_MOST_GROUPS]]
        queue = replace(queue, paused=bool(pauses), unserved=is_unserved, causes=found)
        holds = [h for worker in workers for h in worker.holding if h.queue == name]
        limited = {hold.job for hold in holds if hold.kind == "limit"}
        # What a limit turns away waits as a delayed message, and moves at that job's own pace.
        if not (size := queue.ready + queue.delayed * bool(limited)):
            return queue
        parts = {key: bucket_in(key) for key in sizes}
        own = [
            k for k, b in parts.items() if b.queue == name and (queue.ready or b.name in limited)
        ]
        measured = await backlog.measure(self._storage.records, own, self._now())
        is_stopped = any(each.kind in ("paused", "unserved", "breaker") for each in found)
        gain = 0 if is_stopped else (measured.pace or 0) - measured.arrivals
        return replace(
            queue,
            causes=found + causes.busy(name, workers) * (not pauses),
            oldest_wait=measured.oldest_wait,
            pace=measured.pace,
            drain_time=size / gain if gain > 0 else None,
        )

    async def _own_causes(
        self, job: JobRecord, cause: tuple[str, str] | None, workers: Sequence[WorkerRecord]
    ) -> list[Cause]:
        """Returns what the job waits for before it needs a worker."""
        ports = backend_of(self._services)
        if job.is_workflow and (view := await reading.view(ports, job.id)):
            state = view.state
            until = moment(state.until) if state.until else None
            if view.status == "scheduled":
                kind = "signal" if state.signal else "children" if state.round else "sleep"
                what = {
                    "signal": f'waits for the signal "{state.signal}"',
                    "children": "waits for its jobs",
                    "sleep": "sleeps",
                }
                found = [Cause(kind=kind, text=f'Step "{state.step}" {what[kind]}.', until=until)]
                if state.round and (child := await reading.first_child(ports, job.id, state.round)):
                    found += self._pauses(child.queue) * (child.queue != job.queue)
                    found += causes.unlisted(child.queue, workers)
                    found += causes.holds(child.queue, workers, child.name)
                return found
            if view.status == "queued":
                return []
        if cause:
            return [causes.held(*cause, "it", job.due_at)]
        if job.status == "retrying":
            return [
                Cause(kind="backoff", text="It has failed, and will be retried.", until=job.due_at)
            ]
        if job.due_at:
            return [Cause(kind="delay", text="It is not due yet.", until=job.due_at)]
        return []

    def _in_line(self, job: JobRecord, queue: QueueRecord, *, has_cause: bool) -> list[Cause]:
        if queue.ready:
            text = f"Messages that are ready in its queue: about {queue.ready:,}."
            if queue.pace and all(each.kind in ("busy", "limit") for each in queue.causes):
                text += f" At the present pace those start within {span(queue.ready / queue.pace)}."
            return [Cause(kind="backlog", text=text)]
        is_old = (job.due_at or job.updated_at).timestamp() < self._now() - _COUNTS_LAG
        if has_cause or queue.in_flight or queue.delayed or not is_old:
            return []
        text = (
            "Its queue is empty, so its message is gone. It may have been deleted, moved by a "
            "redrive policy, or run by a worker that has no store."
        )
        return [Cause(kind="missing", text=text)]

    async def _begun(self, queue: str, sizes: Mapping[str, int], *statuses: str) -> list[JobRecord]:
        """Returns the queue's jobs that may hold a FIFO group up, oldest first."""
        buckets = [
            b for b in sizes if bucket_in(b).queue == queue and bucket_in(b).status in statuses
        ]
        found, _ = await self._records.stored_page(buckets, 0, (NEVER, ""), _MOST_AHEAD)
        return sorted((decoding.record(*each) for each in found), key=lambda job: job.created_at)

    def _pauses(self, queue: str) -> list[Cause]:
        if (ends := self._storage.broadcasts.paused.get(queue)) is None:
            return []
        left = ends - self._services.clock.monotonic()
        until: datetime | None = moment(self._now() + left) if left < FOR_EVER / 2 else None
        return [causes.paused(queue, until)]

    def _is_fifo(self, queue: str) -> bool:
        addresses = {each.name: each.address for each in self._plan.queues}
        return sqs.is_fifo(addresses.get(queue, queue))
