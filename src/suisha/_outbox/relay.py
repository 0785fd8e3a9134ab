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
from .._core.outage import pause
from .._producer.producer import Producer
from .._producer.submission import Submission
from .batches import MOST_ROWS, Batch
from .deadlines import Unanswered
from .dialects import NAME
from .sources import Source, explained
from .table import LEASE, Table, Waiting

log = logging.getLogger("suisha")

T = TypeVar("T")

_SWEEP_EVERY = 0.5
_GATHER_FOR = 0.035
"""Commits that come closer together than this share a batch. A lone one does not wait."""
_AFTER_A_MISS = 0.01
"""A sweep may find only rows that another sender is just leasing, and must not spin on them."""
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
    table_oid: int | None = None


class Relay:
    """Any thread may call its methods. The work is done by whichever thread calls `run`."""

    def __init__(
        self, table: Table, source: Source, producer: Producer, now: Callable[[], float]
    ) -> None:
        self.sent = 0
        self.busy_at = -math.inf
        """When it last had rows to send, by `time.monotonic`. It is infinite while it has."""
        self._table = table
        self._source = source
        self._producer = producer
        self._now = now
        self._wake = threading.Event()
        self._hints: deque[Written] = deque(maxlen=_MOST_HINTS)
        self._calls: deque[Callable[[], object]] = deque()
        self._flushes: deque[Future[None]] = deque()
        self._own: list[Batch] = []
        """The batches in hand that are of this process's own commits."""
        self._swept: list[Batch] = []
        self._handles: dict[int, Any] = {}
        self._sweepers: set[object] = set()
        self._table_oids: set[int | None] = {None}
        self._gather_until = self._sweep_at = self._renew_at = self._used_at = 0.0
        self._failures = 0
        self._is_taking = self._is_closing = self._has_reconnected = False

    def hint(self, written: Iterable[Written]) -> None:
        """Those rows may have been committed."""
        was_waiting = bool(self._hints)
        self._hints.extend(written)
        self.busy_at = math.inf
        if not was_waiting or time.monotonic() >= self._gather_until:
            self._wake.set()

    def sweep_until(self, stopped: Future[None]) -> None:
        """Has it look for every row of the app, until that future is done."""
        self._sweepers.add(stopped)
        self._sweep_at, self.busy_at = 0, math.inf
        stopped.add_done_callback(self._sweepers.discard)
        self._wake.set()

    def call(self, work: Callable[[Table], T]) -> Future[T]:
        future: Future[T] = io.promise()
        self._calls.append(lambda: io.fulfil(future, lambda: self._reconnecting(work)))
        self._wake.set()
        return future

    def flushed(self) -> Future[None]:
        """The future is done once this process's commits are sent, or are left to a relay."""
        if self._is_flushed():
            return io.kept()
        self._flushes.append(future := io.promise())
        self._wake.set()
        return future

    def close(self) -> None:
        """`run` returns once nothing is in hand."""
        self._is_closing = True
        self._wake.set()

    def run(self) -> None:
        while True:
            self._wake.clear()
            while self._calls:
                self._calls.popleft()()
            flushes = len(self._flushes)
            try:
                wait = self._step(hurries=bool(flushes) or self._is_closing)
            except Exception as error:
                wait = self._failed(error)
            if self._failures or self._is_flushed():
                for _ in range(flushes):
                    self._flushes.popleft().set_result(None)
                if self._is_closing and not (self._calls or self._flushes):
                    return self._disconnect()
            self._wake.wait(wait)

    def _is_flushed(self) -> bool:
        """While it sweeps, others' rows keep coming, so those do not count."""
        is_sending = self._hints or self._is_taking or self._own
        return not (is_sending or (self._swept and not self._sweepers))

    def _step(self, hurries: bool) -> float:
        """Returns how long to wait, unless it is woken."""
        is_used = bool(self._own or self._swept)
        self._settle()
        now = time.monotonic()
        is_gathered = hurries or now >= self._gather_until or len(self._hints) >= MOST_ROWS
        if self._hints and is_gathered and _has_room(self._own):
            self._gather_until, is_used = now + _GATHER_FOR, True
            self._take_hinted()
        if self._sweepers and now >= self._sweep_at and _has_room(self._swept):
            found, is_used = self._table.available(MOST_ROWS), True
            self._take(_within_bytes(found), self._swept)
            self._sweep_at = now + (0 if found else _SWEEP_EVERY)
        if is_used:
            self._used_at = now
            self._recovered()
        elif now > self._used_at + _REST_AFTER:
            self._table.database.rest()
        is_sweeping = self._sweepers and self._sweep_at <= now
        is_busy = self._hints or self._own or self._swept or is_sweeping
        self.busy_at = math.inf if is_busy else min(self.busy_at, time.monotonic())
        return self._next_turn() - time.monotonic()

    def _next_turn(self) -> float:
        turns = [time.monotonic() + (_SWEEP_EVERY if self._own or self._swept else _REST_AFTER)]
        if self._hints and _has_room(self._own):
            turns.append(self._gather_until if len(self._hints) < MOST_ROWS else 0)
        if self._sweepers and _has_room(self._swept):
            turns.append(self._sweep_at)
        return min(turns)

    def _take_hinted(self) -> None:
        """Hints that meet an error are put back, since there may be no other relay."""
        self._is_taking = True
        hints = [self._hints.popleft() for _ in range(min(len(self._hints), MOST_ROWS))]
        ids = _within_bytes([Waiting(each.id, each.size) for each in hints])
        hints, left = hints[: len(ids)], hints[len(ids) :]
        self._handles |= {each.id: each.handle for each in hints if each.handle}
        try:
            self._check_table({each.table_oid for each in hints})
            self._take(ids, self._own)
        except Exception:
            left = hints + left
            raise
        finally:
            self._hints.extendleft(reversed(left))
            self._is_taking = False

    def _check_table(self, oids: set[int | None]) -> None:
        if (new := oids - self._table_oids) and new != {self._table.oid()}:
            log.error(
                "Messages were written to another schema's %s, where no relay of %s looks, so they "
                "will not be sent. Keep that table in one schema, whatever the search_path.",
                *(NAME, self._source.name),
            )
        self._table_oids |= oids

    def _take(self, ids: list[int], batches: list[Batch]) -> None:
        if not ids:
            return
        batch = Batch(self._table, ids)
        self._follow(batch.freed, batches)
        if batch.unsettled:
            if not (self._own or self._swept):
                self._renew_at = time.monotonic() + LEASE / 3
            batch.send(self._producer, self._now(), self._exists, self._wake.set)
            batches.append(batch)
        elif batches is self._swept:
            time.sleep(_AFTER_A_MISS)

    def _exists(self, id: int, submission: Submission) -> None:
        if handle := self._handles.get(id):
            handle.id = submission.job_id

    def _follow(self, rows: list[Waiting], batches: list[Batch]) -> None:
        """Those rows are now next in their FIFO groups, and available to any sweep."""
        if rows and batches is self._own:
            self._hints.extend(Written(*each) for each in rows)
            self._gather_until = 0
        elif rows:
            self._sweep_at = 0

    def _settle(self) -> None:
        for batches in (self._own, self._swept):
            for batch in list(batches):
                if batch.answers:
                    sent, following = batch.settle()
                    self.sent += sent
                    self._follow(following, batches)
                if not batch.unsettled:
                    batches.remove(batch)
        if self._handles:
            in_hand = {id for batch in self._own for id in batch.unsettled}
            self._handles = {id: each for id, each in self._handles.items() if id in in_hand}
        if (batches := self._own + self._swept) and time.monotonic() > self._renew_at:
            self._table.renew({id: owner for each in batches for id, owner in each.owners.items()})
            self._renew_at = time.monotonic() + LEASE / 3

    def _reconnecting(self, work: Callable[[Table], T]) -> T:
        try:
            return work(self._table)
        except Unanswered:
            raise
        except Exception:  # The server may have dropped the connection since its last use.
            self._disconnect()
            return work(self._table)

    def _failed(self, error: Exception) -> float:
        """The first error is often only a dropped connection, so it is retried in silence."""
        self._disconnect()
        if not (self._has_reconnected or isinstance(error, Unanswered)):
            self._has_reconnected = True
            return 0
        if not self._failures:
            log.warning(
                "The outbox of %s cannot be read or written, so its rows wait. %s",
                *(self._source.name, explained(error, self._source)),
            )
        self._failures += 1
        self.busy_at = min(self.busy_at, time.monotonic())
        return pause(self._failures)

    def _disconnect(self) -> None:
        with contextlib.suppress(Exception):
            self._table.database.close()

    def _recovered(self) -> None:
        if self._failures:
            log.info("The outbox of %s works again.", self._source.name)
        self._failures, self._has_reconnected = 0, False


def _has_room(batches: list[Batch]) -> bool:
    has_rows = sum([len(each.unsettled) for each in batches]) + MOST_ROWS <= _MOST_IN_HAND
    return has_rows and sum([each.size for each in batches]) < _MOST_BYTES


def _within_bytes(rows: list[Waiting]) -> list[int]:
    """Returns the ids of the first rows, up to a size that is safe to hold in memory."""
    ids, total = [], 0
    for id, size in rows:
        ids.append(id)
        if (total := total + size) > _MOST_BYTES:
            break
    return ids
