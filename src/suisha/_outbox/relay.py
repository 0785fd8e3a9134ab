"""Sends the committed rows of one database: those of this process at once, and others by sweeping.

A commit is only a hint to look. What is sent is always what the database shows, so a row that was
rolled back, in whatever way, is never sent.
"""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable
from concurrent.futures import Future
from typing import Any, NamedTuple, TypeVar

from .._core import io
from .._core.errors import describe
from .._core.outage import pause
from .._producer.producer import Producer
from .._producer.submission import Submission
from .._telemetry.logs import one_line
from .batches import MOST_ROWS, Batch
from .table import LEASE, Table, Waiting

log = logging.getLogger("suisha")

T = TypeVar("T")

_SWEEP_EVERY = 0.5
_GATHER_FOR = 0.025
"""Commits that come closer together than this share a batch. A lone one does not wait."""
_MOST_IN_HAND = 3 * MOST_ROWS
_MOST_BYTES = 16 * 2**20
_MOST_HINTS = 100_000
_REST_AFTER = 3


class Written(NamedTuple):
    """A row that this process has inserted."""

    id: int
    size: int
    handle: Any = None
    """With `unique`, the job's handle. It gets the id of another job that has the key."""


class Relay:
    """Any thread may call its methods. The work is done by whichever thread calls `run`."""

    def __init__(
        self, table: Table, name: str, producer: Producer, now: Callable[[], float]
    ) -> None:
        self.sent = 0
        self.busy_at = -math.inf
        """When it last had rows to send, by `time.monotonic`. It is infinite while it has."""
        self.error: Exception | None = None
        self._table = table
        self._name = name
        self._producer = producer
        self._now = now
        self._wake = threading.Event()
        self._hints: deque[Written] = deque(maxlen=_MOST_HINTS)
        self._calls: deque[Callable[[], object]] = deque()
        self._flushes: deque[Future[None]] = deque()
        self._batches: dict[Batch, bool] = {}
        """Each batch in hand, and whether it is of this process's own commits."""
        self._handles: dict[int, Any] = {}
        self._sweepers: set[object] = set()
        self._gather_until = self._sweep_at = self._renew_at = self._used_at = 0.0
        self._failures = 0
        self._is_closing = False

    def hint(self, written: Iterable[Written]) -> None:
        """Those rows may have been committed."""
        self._hints.extend(written)
        self.busy_at = math.inf
        if time.monotonic() >= self._gather_until:
            self._wake.set()

    def sweep_until(self, stopped: Future[None]) -> None:
        """Has it look for every row of the app, until that future is done."""
        self._sweepers.add(stopped)
        self._sweep_at, self.busy_at = 0, math.inf
        stopped.add_done_callback(self._sweepers.discard)
        self._wake.set()

    def call(self, work: Callable[[Table], T]) -> Future[T]:
        future: Future[T] = io.promise()
        self._calls.append(lambda: io.fulfil(future, lambda: self._twice(work)))
        self._wake.set()
        return future

    def flushed(self) -> Future[None]:
        """The future is done once this process's commits are sent, or are left to a relay."""
        self._flushes.append(future := io.promise())
        self._wake.set()
        return future

    def close(self) -> None:
        """`run` returns once nothing is in hand."""
        self._is_closing = True
        self._wake.set()

    def run(self) -> None:
        try:
            self._work()
        finally:
            self._disconnect()

    def _work(self) -> None:
        while True:
            self._wake.clear()
            while self._calls:
                self._calls.popleft()()
            flushes = len(self._flushes)
            try:
                wait = self._step(hurries=bool(flushes) or self._is_closing)
            except Exception as error:
                wait = self._failed(error)
            is_idle = self._failures or not (self._hints or self._batches)
            if is_idle or (self._sweepers and not (self._hints or any(self._batches.values()))):
                for _ in range(flushes):
                    self._flushes.popleft().set_result(None)
            if is_idle and self._is_closing and not (self._calls or self._flushes):
                return
            self._wake.wait(wait)

    def _twice(self, work: Callable[[Table], T]) -> T:
        """The server may have dropped the connection since it was last used."""
        with contextlib.suppress(Exception):
            return work(self._table)
        self._disconnect()
        return work(self._table)

    def _step(self, hurries: bool) -> float:
        """Returns how long to wait, unless it is woken."""
        has_worked = bool(self._batches)
        self._settle()
        now = time.monotonic()
        if self._hints and self._has_room() and (hurries or now >= self._gather_until):
            self._gather_until, has_worked = now + _GATHER_FOR, True
            self._take_hinted()
        if self._sweepers and self._has_room() and now >= self._sweep_at:
            found = self._table.available(MOST_ROWS)
            self._take(_within_bytes(found), is_own=False)
            self._used_at, self._sweep_at = now, now + (0 if found else _SWEEP_EVERY)
        if has_worked or self._used_at == now:
            self._used_at = now
            self._recovered()
        elif now > self._used_at + _REST_AFTER:
            self._table.database.rest()
        is_sweeping = bool(self._sweepers) and self._sweep_at <= now
        is_busy = self._hints or self._batches or is_sweeping
        self.busy_at = math.inf if is_busy else min(self.busy_at, time.monotonic())
        return min(_REST_AFTER, self._next_turn() - time.monotonic())

    def _next_turn(self) -> float:
        now, turns = time.monotonic(), [math.inf]
        if self._batches:
            turns.append(now + _SWEEP_EVERY)
        if self._has_room():
            if len(self._hints) >= MOST_ROWS:
                self._gather_until = now
            if self._hints or self._gather_until > now:
                turns.append(self._gather_until)
            if self._sweepers:
                turns.append(self._sweep_at)
        return min(turns)

    def _has_room(self) -> bool:
        batches = self._batches
        has_rows = sum([len(each.unsettled) for each in batches]) + MOST_ROWS <= _MOST_IN_HAND
        return has_rows and sum([each.size for each in batches]) < _MOST_BYTES

    def _take_hinted(self) -> None:
        """Hints that meet an error are put back, since there may be no other relay."""
        hints = [self._hints.popleft() for _ in range(min(len(self._hints), MOST_ROWS))]
        count = len(_within_bytes([Waiting(each.id, each.size) for each in hints]))
        self._hints.extendleft(reversed(hints[count:]))
        self._handles |= {each.id: each.handle for each in hints[:count] if each.handle}
        try:
            self._take([each.id for each in hints[:count]], is_own=True)
        except Exception:
            self._hints.extendleft(reversed(hints[:count]))
            raise

    def _take(self, ids: list[int], *, is_own: bool) -> None:
        if ids and (batch := Batch(self._table, ids)).unsettled:
            if not self._batches:
                self._renew_at = time.monotonic() + LEASE / 3
            batch.send(self._producer, self._now(), self._exists, self._wake.set)
            self._batches[batch] = is_own

    def _exists(self, id: int, submission: Submission) -> None:
        if handle := self._handles.get(id):
            handle.id = submission.job_id

    def _settle(self) -> None:
        for batch in list(self._batches):
            if batch.answers:
                sent, following = batch.settle()
                self.sent += sent
                if self._sweepers or self._batches[batch]:
                    self._hints.extend(Written(*each) for each in following)
                    self._gather_until = 0 if following else self._gather_until
            if not batch.unsettled:
                del self._batches[batch]
        if self._handles:
            in_hand = {id for batch in self._batches for id in batch.unsettled}
            self._handles = {id: each for id, each in self._handles.items() if id in in_hand}
        if self._batches and time.monotonic() > self._renew_at:
            self._table.renew({id: o for batch in self._batches for id, o in batch.owners.items()})
            self._renew_at = time.monotonic() + LEASE / 3

    def _failed(self, error: Exception) -> float:
        """The first failure is often a connection that the server has dropped, so it is retried
        at once and in silence."""
        self._failures += 1
        self._disconnect()
        if self._failures == 1 and not self.error:
            self._failures, self.error = 0, error
            return 0
        if self._failures == 1:
            log.warning(
                "The outbox of %s cannot be read or written. Its rows wait. %s",
                *(self._name, one_line(describe(error))),
            )
        self.error, self.busy_at = error, min(self.busy_at, time.monotonic())
        return pause(self._failures)

    def _disconnect(self) -> None:
        with contextlib.suppress(Exception):
            self._table.database.close()

    def _recovered(self) -> None:
        if self._failures:
            log.info("The outbox of %s works again.", self._name)
        self._failures, self.error = 0, None


def _within_bytes(rows: list[Waiting]) -> list[int]:
    """Returns the ids of the first rows, up to a size that is safe to hold in memory."""
    ids, total = [], 0
    for id, size in rows:
        ids.append(id)
        if (total := total + size) > _MOST_BYTES:
            break
    return ids
