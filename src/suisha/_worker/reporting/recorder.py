"""Writes the records of a worker's messages to the store, and counts their runs."""

from functools import lru_cache, partial

from ..._core.clock import Clock
from ..._core.outcomes import DONE, DUPLICATE, Outcome
from ..._core.records import Status
from ..._stores import entries
from ..._stores.entries import AttemptEntry, Detail, Keep, cut, dump
from ..._stores.protocol import FINAL, Update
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
        self._place = lru_cache(1024)(partial(_place, storage.journal.keep))

    def note(
        self,
        held: InFlight,
        status: Status,
        outcome: Outcome | None = None,
        run: RunReport | None = None,
    ) -> None:
        """`run` is for a call that has not ended. Otherwise the message has its own report."""
        run, job, now, error = run or held.run, held.job, self._now(), ""
        id, name = (job.id, job.type) if job else (held.id, held.name)
        if outcome:
            error = outcome.reason and cut(held.scrub(outcome.reason), entries.MAX_ERROR)
            if status == "failed" or (run.began and run.duration is not None):
                self._count(held, status, run, error, now)
        if status == "cancelled" and id in self._storage.broadcasts.deleted:
            return
        if not self._journal.has_room() or len(id) > entries.MAX_ID:
            return
        bucket, life = self._place(status, held.queue, name)
        is_plain = outcome is DONE and run.result is None and not (run.no_result or run.progress)
        update = Update(
            id,
            bucket,
            FINAL if status == "success" else _rank(held, status),
            entries.microseconds(now),
            life,
            _head(held),
            "{}" if is_plain else _detail(held, status, outcome, run, error, now),
        )
        if outcome is DUPLICATE:
            update.rank = entries.DUPLICATE_RANK
        elif began := run.began:
            ended = None if run.duration is None else began + run.duration
            trace = run.trace and cut(held.scrub(run.trace), entries.MAX_TRACEBACK)
            number, worker = held.wake or held.attempt, self.heartbeat.id
            attempt = AttemptEntry(number, began, worker, ended, status, error, trace)
            update.attempt, update.attempt_began = dump(attempt), entries.microseconds(began)
            update.attempt_is_open = status == "processing"
        self._journal.add(update)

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
        ready_at, job = held.delivery.sent_at, held.job
        if job and job.suisha and job.suisha.due:
            ready_at = max(ready_at, job.suisha.due.timestamp())
        waited = run.began - ready_at if run.began and run.began > ready_at else 0.0
        name = held.handler.name if held.handler else ""  # Senders' names could be countless.
        self._journal.tally.add(now, held.queue, status, waited, run.duration)
        self._statistics.add_run(now, name, status, waited, run.duration)
        if error and status in ("retrying", "failed"):
            self._statistics.add_error(now, name, held.id, error)


def _place(keep: Keep, status: Status, queue: str, name: str) -> tuple[str, int]:
    """Returns a record's bucket, and the seconds for which it is kept there."""
    return entries.bucket(status, queue, name), keep.life(status, name)


def _rank(held: InFlight, status: Status) -> int:
    return entries.rank(status, held.job.extras.generation if held.job else 0, held.rank)


def _detail(
    held: InFlight, status: Status, outcome: Outcome | None, run: RunReport, error: str, now: float
) -> str:
    job = held.job
    detail = Detail(None, None, run.result, run.no_result, error, run.result_notes)
    detail.waiting_for = run.waiting_for
    if outcome:
        detail.due, detail.cause = now + outcome.delay if outcome.delay else None, outcome.cause
    if run.progress:
        fraction, words = run.progress
        detail.progress = fraction, cut(held.scrub(words), entries.MAX_NOTE)
    if status == "cancelled" and job and job.extras.due:
        detail.was_due = job.extras.due.timestamp()
    if job and job.is_foreign and status != "success":
        detail.message = _message_to_keep(held, status, outcome)
        detail.is_deleted = held.is_deleted and status == "processing"
    return dump(detail)


def _message_to_keep(held: InFlight, status: Status, outcome: Outcome | None) -> str:
    has_letter = status == "failed" and outcome and not outcome.is_handled
    body = held.open().body
    return "" if has_letter or len(body) > entries.MAX_MESSAGE else body


def _head(held: InFlight) -> str:
    """Returns the part of a record that never changes. If no handler is known, nothing says what
    must be redacted, so the arguments are left out."""
    job, delivery, handler = held.job, held.delivery, held.handler
    head = entries.Head(delivery.sent_at, None, False, job is not None)
    head.group, extras = delivery.group, job and job.suisha
    if job:
        if isinstance(job.caller, str):
            head.caller = cut(job.caller, entries.MAX_NOTE)
        if job.is_foreign or (delivery.attributes and delivery.attributes != NEEDS_ATTRIBUTES):
            head.altered = True
        if handler and handler.driver:
            head.altered = head.is_workflow = True
    if extras:
        head.unique, head.headers, head.exact = extras.unique, extras.headers, extras.exact
    if handler:
        head.show(held.arguments, handler.redact)
    if extras and extras.needs:
        head.note_needs(extras)
    return dump(head)
