"""Writes the records of a worker's messages to the store, and counts their runs."""

from ..._core.clock import Clock
from ..._core.outcomes import DUPLICATE, Outcome
from ..._core.records import Status
from ..._stores import entries
from ..._stores.entries import AttemptEntry, Detail, cut
from ..._stores.protocol import Update
from ..._stores.storage import Storage
from ..._wire.envelope import NEEDS_ATTRIBUTES
from ..call import Activity, Call
from ..inflight import InFlight, Progress, RunReport
from .heartbeat import Heartbeat


class Recorder:
    """Lives on the I/O thread.

    A run is recorded as processing only if a tick finds it running, so a quick one costs one write.
    """

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self.heartbeat = Heartbeat(storage, clock)
        self._storage = storage
        self._journal = storage.journal
        self._statistics = storage.statistics
        self._now = clock.now
        self._recorded: dict[Call, Progress | None] = {}
        self._lapses = 0, 0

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
        error = ""
        if outcome:
            error = outcome.reason and cut(held.scrub(outcome.reason), entries.MAX_ERROR)
            if status == "failed" or (run.began and run.duration is not None):
                self._count(held, status, run, error, now)
        if status == "cancelled" and held.id in self._storage.broadcasts.deleted:
            return
        if not journal.has_room() or len(held.id) > entries.MAX_ID:
            return
        detail = Detail(None, run.progress, run.result, run.no_result, exact=run.result_notes)
        detail.waiting_for, trace = run.waiting_for, run.trace
        if outcome:
            detail.error, detail.cause = error, outcome.cause
            detail.due = now + outcome.delay if outcome.delay else None
            trace = trace and cut(held.scrub(trace), entries.MAX_TRACEBACK)
        if run.progress:
            fraction, words = run.progress
            detail.progress = fraction, cut(held.scrub(words), entries.MAX_NOTE)
        if status == "cancelled" and job and job.extras.due:
            detail.was_due = job.extras.due.timestamp()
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
                    self.heartbeat.id,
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
        self.heartbeat.running = running
        if not self.heartbeat.is_known or self._storage.link.failure:
            return
        recorded, lapses = self._recorded, (self._storage.broadcasts.losses, self.heartbeat.misses)
        if self._lapses != lapses:  # The store has lost data, or took this worker for dead.
            recorded, self._lapses = {}, lapses
        self._recorded = {each.call: each.progress for each in running}
        for each in running:
            if (is_new := each.call not in recorded) or recorded[each.call] != each.progress:
                run = RunReport(each.began, progress=each.progress)
                for message in each.call.inputs if is_new else each.call.inputs[:1]:
                    self.note(message.held, "processing", run=run)

    async def sign_off(self) -> None:
        """Takes the worker off the store's list. Its last records are written first, because no
        other worker corrects the records of one that is not listed."""
        await self._storage.flush()
        await self.heartbeat.sign_off()

    def _count(
        self, held: InFlight, status: Status, run: RunReport, error: str, now: float
    ) -> None:
        waited, job = 0.0, held.job
        if run.began:
            waited = max(run.began - held.delivery.sent_at, 0)
            if job and job.suisha and job.suisha.due:
                waited = min(waited, max(run.began - job.suisha.due.timestamp(), 0))
        name = held.handler.name if held.handler else ""  # Senders' names could be countless.
        self._journal.tally.add(now, held.queue, status, waited, run.duration)
        self._statistics.add_run(now, name, status, waited, run.duration)
        if error and status in ("retrying", "failed"):
            self._statistics.add_error(now, name, held.id, error)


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
