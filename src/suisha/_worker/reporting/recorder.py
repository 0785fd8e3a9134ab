"""Writes the records of a worker's messages to the store, and the worker's own heartbeat."""

import os
import socket

from ..._core import io
from ..._core.clock import Clock
from ..._core.errors import StoreError
from ..._core.outcomes import DUPLICATE, Outcome
from ..._core.records import RunningJob, Status, WorkerRecord
from ..._stores import entries, maintenance
from ..._stores.entries import AttemptEntry, Detail, cut
from ..._stores.protocol import Update
from ..._stores.storage import Storage
from ..._wire.envelope import NEEDS_ATTRIBUTES, moment
from ..call import Activity, Call
from ..inflight import InFlight, Progress, RunReport

_BEAT_EVERY = 2
_BEAT_LIFE = 10
_MOST_SHOWN = 100


class Recorder:
    """Lives on the I/O thread.

    A run is recorded as processing only if a tick finds it running, so a quick one costs one write.
    """

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self._storage = storage
        self._journal = storage.journal
        self._now = clock.now
        self._started_at = moment(clock.now())
        self._running: list[Activity] = []
        self._recorded: dict[Call, Progress | None] = {}
        self._losses = storage.broadcasts.losses
        self._is_known = False
        """The store lists this worker, and so could tell if it died."""

    def note(
        self,
        held: InFlight,
        status: Status,
        outcome: Outcome | None = None,
        run: RunReport | None = None,
    ) -> None:
        """`run` is for a call that has not ended. Otherwise the message has its own report."""
        run = run or held.run
        journal, now, job = self._journal, self._now(), held.job
        if outcome and run.began and run.duration is not None:
            waited = max(run.began - held.delivery.sent_at, 0)
            if job and job.suisha and job.suisha.due:
                waited = min(waited, max(run.began - job.suisha.due.timestamp(), 0))
            journal.tally.add(now, held.queue, status, waited, run.duration)
        elif status == "failed":
            journal.tally.add(now, held.queue, status, 0, None)
        if not journal.has_room() or len(held.id) > entries.MAX_ID:
            return
        detail = Detail(None, run.progress, run.result, run.no_result, exact=run.result_notes)
        detail.waiting_for, trace = run.waiting_for, run.trace
        if outcome:
            detail.error = outcome.reason and cut(held.scrub(outcome.reason), entries.MAX_ERROR)
            detail.due = now + outcome.delay if outcome.delay else None
            trace = trace and cut(held.scrub(trace), entries.MAX_TRACEBACK)
        if run.progress:
            fraction, words = run.progress
            detail.progress = fraction, cut(held.scrub(words), entries.MAX_NOTE)
        if job and job.is_foreign and status != "success":
            detail.message = _message_to_keep(held, status, outcome)
            detail.is_deleted = held.is_deleted and status == "processing"
        update = Update(
            held.id,
            entries.bucket(status, held.queue, held.name),
            entries.rank(status, job.extras.generation if job else 0, held.rank),
            entries.microseconds(now),
            journal.keep.life(status, held.name),
            _head(held),
            entries.dump(detail),
        )
        if outcome is DUPLICATE:
            update.rank = entries.DUPLICATE_RANK
        elif run.began:
            ended = None if run.duration is None else run.began + run.duration
            update.attempt = entries.dump(
                AttemptEntry(
                    held.wake or held.attempt,
                    run.began,
                    self.id,
                    ended,
                    status,
                    detail.error,
                    trace,
                )
            )
            update.attempt_began = entries.microseconds(run.began)
            update.attempt_is_open = status == "processing"
        journal.add(update)

    def tick(self, running: list[Activity]) -> None:
        """Records each running call as processing, and again whenever its progress has changed."""
        self._running = running
        if not self._is_known or self._storage.link.failure:
            return
        recorded, losses = self._recorded, self._storage.broadcasts.losses
        if self._losses != losses:  # The store has forgotten what is running.
            recorded, self._losses = {}, losses
        self._recorded = {each.call: each.progress for each in running}
        for each in running:
            if (is_new := each.call not in recorded) or recorded[each.call] != each.progress:
                run = RunReport(each.began, progress=each.progress)
                for message in each.call.inputs if is_new else each.call.inputs[:1]:
                    self.note(message.held, "processing", run=run)

    async def keep_alive(self, queues: list[str], concurrency: int) -> None:
        link = self._storage.link
        while True:
            description = self._describe(queues, concurrency)
            try:
                await link.ask(lambda s, text=description: s.beat(self.id, text, _BEAT_LIFE))  # type: ignore[misc]
                self._is_known = True
                await maintenance.reap(link, self._journal.keep, self._now(), insist=False)
            except StoreError:
                self._recorded = {}  # Others may have taken this worker for dead.
            await io.sleep(_BEAT_EVERY)

    async def sign_off(self) -> None:
        """Takes the worker off the store's list. Its last records are written first, because no
        other worker corrects the records of one that is not listed."""
        await self._journal.flush()
        if self._is_known and not self._storage.link.failure:
            await self._storage.records.ask(lambda store: store.beat(self.id, "", 0))

    def _describe(self, queues: list[str], concurrency: int) -> str:
        running = [
            RunningJob(
                id=cut(each.call.first.id, entries.MAX_ID),
                name=each.call.first.name,
                queue=each.call.first.queue,
                started_at=moment(each.began),
            )
            for each in self._running[:_MOST_SHOWN]
        ]
        return entries.dump(
            WorkerRecord(
                id=self.id,
                host=socket.gethostname(),
                pid=os.getpid(),
                queues=queues,
                concurrency=concurrency,
                started_at=self._started_at,
                busy=len(self._running),
                running=running,
            )
        )


def _message_to_keep(held: InFlight, status: Status, outcome: Outcome | None) -> str:
    has_letter = status == "failed" and outcome and not outcome.is_handled
    body = held.open().body
    return "" if has_letter or len(body) > entries.MAX_MESSAGE else body


def _head(held: InFlight) -> str:
    """Returns the part of a record that never changes. If no handler is known, nothing says what
    must be redacted, so the arguments are left out."""
    job, delivery = held.job, held.delivery
    head = entries.Head(delivery.sent_at, is_job=job is not None, group=delivery.group)
    if job:
        head.caller = cut(job.caller, entries.MAX_NOTE) if isinstance(job.caller, str) else ""
        head.unique, head.headers = job.extras.unique, job.extras.headers
        head.exact = job.extras.exact
        head.is_workflow = bool(held.handler and held.handler.driver)
        has_attributes = delivery.attributes and delivery.attributes != NEEDS_ATTRIBUTES
        head.altered = job.is_foreign or head.is_workflow or bool(has_attributes)
    if held.handler:
        head.show(held.arguments, held.handler.redact)
    if job and job.suisha and job.suisha.needs:
        head.note_needs(job.suisha)
    return entries.dump(head)
