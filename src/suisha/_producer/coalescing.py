"""`debounce` and `unique_until="start"`: the calls of one key join a job that has not started.

The store has a document for each key. A call either finds a job that is yet to start and leaves its
arguments there, or makes such a job. Starting takes the job out in one write. So every call is
followed by a run that starts after it.
"""

import asyncio
import contextlib
from collections.abc import Callable

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .._core import sqs
from .._core.background import Background
from .._core.errors import BrokerError, StoreError, describe
from .._core.records import Status
from .._stores import entries
from .._stores.storage import UNIQUE_LIFE, Storage
from .._wire import envelope
from .._wire.envelope import Coalesced
from .sender import Result, Sender, log_unexpected
from .submission import Submission

KIND = "calls"
OVERDUE_AFTER = 30
"""If a job's message is this many seconds late, a call sends another, in case it has vanished."""


class Pending(Struct, frozen=True, omit_defaults=True):
    id: str
    body: str
    """The message of the latest call."""
    first: float
    due: float
    expected: float = 0
    """When a worker should next receive its message. 0 means that none is known to exist."""


class Started(Struct, frozen=True, omit_defaults=True):
    id: str
    generation: int
    body: str
    """The message whose arguments it took. It is empty once the job has ended."""
    called: float
    """When the call was made whose arguments it took."""
    owner: str = ""
    lease: float = 0


class Calls(Struct, frozen=True, omit_defaults=True):
    pending: Pending | None = None
    started: Started | None = None

    def joined(self, id: str, body: str, due: float, terms: Coalesced, now: float) -> "Calls":
        if not (old := self.pending):
            return replace(self, pending=Pending(id, body, now, due))
        if terms.debounce:
            due = min(due, old.first + terms.debounce_max) if terms.debounce_max else due
        return replace(
            self, pending=replace(old, body=body, due=due if terms.debounce else old.due)
        )

    def expecting(self, id: str, time: float) -> "Calls":
        if self.pending and self.pending.id == id:
            return replace(self, pending=replace(self.pending, expected=time))
        return self

    def without(self, id: str) -> "Calls":
        """The job will not run, so later calls must not join it."""
        return replace(self, pending=None) if self.pending and self.pending.id == id else self


def calls_in(value: str) -> Calls:
    return msgspec.json.decode(value or "{}", type=Calls)


async def revise(storage: Storage, key: str, now: float, change: Callable[[Calls], Calls]) -> Calls:
    """Returns the document as the change left it. It outlives any retry that it may supersede."""
    after = Calls()

    def rewrite(value: str) -> tuple[str, float, int] | None:
        nonlocal after
        after = change(before := calls_in(value))
        wait = max(after.pending.due - now, 0) if after.pending else 0
        return None if after == before else (entries.dump(after), 0, int(wait + UNIQUE_LIFE))

    await storage.update(KIND, key, rewrite)
    return after


class Coalescer:
    """Lives on the I/O thread. Calls of one key that come together share one write."""

    def __init__(self, storage: Storage, sender: Sender, now: Callable[[], float]) -> None:
        self._storage, self._sender, self._now = storage, sender, now
        self._background = Background(log_unexpected)
        self._waiting: dict[str, list[tuple[Submission, asyncio.Future[Result]]]] = {}

    def call(self, submission: Submission) -> asyncio.Future[Result]:
        """It does any sending itself. The submission gets the id of the job that it joined."""
        terms = envelope.read(submission.message.body).extras.coalesced
        assert terms
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        if terms.key not in self._waiting:
            self._background.spawn("coalesce", self._serve(terms.key))
        self._waiting.setdefault(terms.key, []).append((submission, future))
        return future

    async def _serve(self, key: str) -> None:
        while batch := self._waiting[key]:
            self._waiting[key] = []
            result: Result
            try:
                result = await self._join([submission for submission, _ in batch])
            except StoreError as error:
                why = f"Its unique key could not be checked. {error}"
                result = BrokerError(why, transient=True, maybe_applied=True)
            except Exception as error:
                log_unexpected(error)
                result = BrokerError(describe(error), maybe_applied=True)
            for _, future in batch:
                if not future.cancelled():
                    future.set_result(result)
        del self._waiting[key]

    async def _join(self, submissions: list[Submission]) -> Result:
        last, now = submissions[-1], self._now()
        body, due = last.message.body, now + last.wait
        job = envelope.read(body)
        assert job.extras.coalesced
        terms = job.extras.coalesced
        calls = await revise(
            self._storage, terms.key, now, lambda c: c.joined(job.id, body, due, terms, now)
        )
        assert calls.pending
        id, due = calls.pending.id, calls.pending.due
        expected = calls.pending.expected
        is_too_late = terms.debounce and expected > due + OVERDUE_AFTER  # After a longer debounce.
        if is_too_late or expected + OVERDUE_AFTER < now:
            body = envelope.rewrite(body, now, {"id": id}, due=envelope.moment(due))
            message = replace(last.message, body=body, delay=sqs.delay_until(due, now))
            if isinstance(result := await self._sender.send(last.address, message), BrokerError):
                return result
            with contextlib.suppress(StoreError):  # The next call then sends one more.
                await revise(
                    self._storage, terms.key, now, lambda c: c.expecting(id, max(due, now))
                )
        for each in submissions:
            each.exists, each.job_id = each.job_id != id, id
        if last.exists and last.head:  # The record is to show the arguments that will run.
            status: Status = "scheduled" if due > now else "queued"
            self._storage.enqueued(
                id, status, last.queue, last.job_name, last.head, max(due - now, 0)
            )
        return id
