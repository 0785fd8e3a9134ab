"""Writes records in the background: in batches, in bounded memory, and through outages."""

import asyncio
import contextlib
import time
from bisect import bisect
from collections import deque
from itertools import accumulate, islice

from .._core.clock import Clock
from .._core.errors import StoreError
from .._core.outage import log
from . import entries, maintenance
from .entries import Keep
from .link import Link
from .protocol import Records, Update
from .statistics.history import Tally

_LINGER = 0.1
_BATCH = 500
_BATCH_BYTES = 1_000_000
_MAX_BYTES = 16_000_000
_OVERHEAD = 300
"""The bytes that an update takes in memory, apart from its texts."""
_MAINTENANCE_EVERY = 2
_MAINTENANCE_AFTER = 2000
"""Also trim after this many updates, so that a fast writer cannot outrun the cap."""


class Journal:
    """Buffers updates to records and writes them to the store. Use it only on the I/O thread."""

    def __init__(self, link: Link[Records], keep: Keep, clock: Clock) -> None:
        self.keep = keep
        self.tally = Tally()
        self._link = link
        self._now = clock.now
        self._pending: deque[Update] = deque()
        self._sizes: deque[int] = deque()
        self._bytes = self._skipped = self._since_maintenance = 0
        self._maintenance_at = 0.0
        self._timer: asyncio.TimerHandle | None = None
        self._writing: asyncio.Task[None] | None = None
        self._keeps_trying = True

    def has_room(self) -> bool:
        """Return whether another update fits. Ask first, so that an outage costs almost nothing."""
        if self._bytes < _MAX_BYTES:
            return True
        if not self._skipped:
            log.warning("The store is too far behind, so some statuses are not being recorded.")
        self._skipped += 1
        return False

    def add(self, update: Update) -> None:
        size = _OVERHEAD + len(update.head) + len(update.detail) + len(update.attempt)
        self._pending.append(update)
        self._sizes.append(size)
        self._bytes += size
        self._keeps_trying = True
        if not (self._timer or self._writing):
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._start)

    async def flush(self) -> None:
        """Write what is pending, unless the store is down."""
        for _ in ("the write that is under way", "what came after that began"):
            if self._pending and not self._link.is_down:
                self._start()
            if self._writing:
                await asyncio.wait([self._writing], timeout=_LINGER if self._link.failure else None)

    def stop_trying(self) -> None:
        """Stop retrying until the next update is added.

        A timer would keep a closed app alive, and reopen its connections.
        """
        self._keeps_trying = False
        self._cancel_timer()

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _start(self) -> None:
        self._cancel_timer()
        self._writing = self._writing or asyncio.create_task(self._write(len(self._pending)))

    async def _write(self, count: int) -> None:
        try:
            with contextlib.suppress(StoreError):
                while count > 0:
                    count -= await self._write_batch()
                    if (
                        self._since_maintenance > _MAINTENANCE_AFTER
                        or time.monotonic() > self._maintenance_at
                    ):
                        self._since_maintenance, self._maintenance_at = (
                            0,
                            time.monotonic() + _MAINTENANCE_EVERY,
                        )
                        now = entries.microseconds(self._now())
                        await maintenance.trim(self._link, self.keep, now)
                if self._skipped:
                    log.warning("%d statuses were not recorded.", self._skipped)
                    self._skipped = 0
        finally:
            self._writing = None
            if self._pending and self._keeps_trying:
                self._timer = asyncio.get_running_loop().call_later(_LINGER, self._start)

    async def _write_batch(self) -> int:
        if self._link.is_down:
            raise StoreError
        totals = list(accumulate(islice(self._sizes, _BATCH)))
        batch = list(islice(self._pending, min(bisect(totals, _BATCH_BYTES) + 1, _BATCH)))
        counts = self.tally.take()
        try:
            await self._link.ask(lambda store: store.write(batch, self.tally.rows(counts)))
        except StoreError:
            self.tally.put_back(counts)
            raise
        for _ in batch:
            self._pending.popleft()
            self._bytes -= self._sizes.popleft()
        self._since_maintenance += len(batch)
        return len(batch)
