"""Cancellations and pauses, copied into each process so that checking one costs no request.

A store can lose them: Redis restarts empty, a replica that lagged takes over, or a file is deleted.
The copy and the store are then made to agree again. A process that has followed the broadcasts
without a gap puts back what was lost. Any other process may have missed a resume, so it accepts
what the store says.
"""

import asyncio
import contextlib
import math
import os
import time
from functools import partial

from .._core import io
from .._core.clock import Clock
from .._core.errors import StoreError
from .._core.outage import log
from .link import Link
from .loss_detection import MARKER, Change, LossDetector
from .protocol import BROADCAST_MEMORY, Coordination

CANCEL, PAUSE, SUPERSEDED, DELETED = "cancel:", "pause:", "superseded:", "deleted:"

_AT_ONCE = 5000
_PRUNE_EVERY = 3600
_FOLLOW_EVERY = 0.25
_LONGEST_GAP = 5
"""The longest gap between two tries at reading, for a process to count as having missed nothing."""
_MARKER_LIFE = 7 * 86_400
UNTIL_WORKERS_HAVE_HEARD = 1
"""Seconds after a cancellation is lifted. A worker that had not heard would drop the new copy."""


class Broadcasts:
    """This process's copy of the broadcasts. The I/O thread updates it; any thread may read it."""

    def __init__(self, link: Link[Coordination], clock: Clock) -> None:
        self._now = clock.monotonic
        self.cancelled: dict[str, float] = {}
        self.superseded: dict[str, float] = {}
        """The copies of jobs that a retry by hand has replaced, as `GENERATION:ID`."""
        self.deleted: dict[str, float] = {}
        """The cancelled jobs whose records are deleted, and are not to be written again."""
        self.paused: dict[str, float] = {}
        """The paused queues. Each of these dicts gives the time at which an entry ends."""
        self.serial = 0
        self.losses = 0
        """How often this process has found that the store had lost what it held."""
        self._link = link
        self._kinds = {CANCEL: self.cancelled, PAUSE: self.paused, SUPERSEDED: self.superseded}
        self._kinds[DELETED] = self.deleted
        self._detector = LossDetector()
        self._syncing = asyncio.Lock()
        self._followers = 0
        self._is_current = self._is_lost = False
        self._tried_at = -math.inf
        self._read_at = time.monotonic()
        self._prune_at = time.monotonic() + _PRUNE_EVERY

    async def follow(self) -> None:
        """Keep the copy up to date until cancelled, as a worker does."""
        self._followers += 1
        try:
            while True:
                await io.sleep(_FOLLOW_EVERY)
                await self.sync()
        finally:
            self._followers -= 1

    async def sync(self) -> None:
        """Bring the copy up to date. While the store is down, the copy stays as it is."""
        async with self._syncing:
            self._is_current &= time.monotonic() < self._tried_at + _LONGEST_GAP
            with contextlib.suppress(StoreError):
                await self._catch_up()
            self._tried_at = time.monotonic()
            if self.paused:
                await self._end_timed_pauses()
        if time.monotonic() > self._prune_at:
            self._prune_at, now = time.monotonic() + _PRUNE_EVERY, self._now()
            for known in (self.cancelled, self.superseded, self.deleted):
                for key in [key for key, ends in known.items() if ends < now]:
                    del known[key]

    async def _end_timed_pauses(self) -> None:
        """It also withdraws them, since a worker of the first release ends a pause only then."""
        now = self._now()
        if ended := [queue for queue, ends in self.paused.items() if ends <= now]:
            for queue in ended:
                del self.paused[queue]
            with contextlib.suppress(StoreError):
                await self._link.ask(partial(_post, [(PAUSE + q, 0) for q in ended], self.serial))

    async def _catch_up(self) -> None:
        if time.monotonic() > self._read_at + BROADCAST_MEMORY / 2:
            await self._read_afresh()  # The store may have dropped entries that have ended.
        while not self._is_lost and await self._read_more():
            pass
        if self._is_lost:
            if self._followers and self._is_current:
                await self._restore()
            else:
                await self._read_afresh()
        self._is_current, self._read_at = True, time.monotonic()
        if self._followers and not self._detector.has_marker and not self._link.is_down:
            marker = MARKER + os.urandom(8).hex(), _MARKER_LIFE
            await self._link.ask(lambda store: store.post([marker]))
            await self._read_more()

    async def _read_more(self) -> bool:
        """Read one page of changes, and return whether there may be more.

        The page begins with the last change already read. If that is still there, nothing was lost.
        """
        changes = await self._link.ask(partial(_changes, self.serial - 1))
        is_intact = bool(changes) and changes[0][0] == self.serial
        if not is_intact and await self._detector.finds_loss(self._link, changes):
            self.losses += 1
            self._is_lost = True
            return False
        self._apply(changes[1:] if is_intact else changes)
        return len(changes) == _AT_ONCE

    def _apply(self, changes: list[Change]) -> None:
        now = self._now()
        for self.serial, entry, left in changes:
            known, key = self._place(entry)
            if known is not None and left:
                known[key] = now + left
            elif known:
                known.pop(key, None)
        self._detector.note(changes)

    def _place(self, entry: str) -> tuple[dict[str, float] | None, str]:
        kind, colon, key = entry.partition(":")
        return self._kinds.get(kind + colon), key

    async def _read_all(self) -> list[Change]:
        found: list[Change] = []
        while True:
            page = await self._link.ask(partial(_changes, found[-1][0] if found else 0))
            found += page
            if len(page) < _AT_ONCE:
                return found

    async def _read_afresh(self) -> None:
        """Replace the copy with the store's. It is never emptied, since other threads read it."""
        changes = await self._read_all()
        self.serial, self._detector, self._is_lost = 0, LossDetector(), False
        self._apply(changes)
        there = {entry for _, entry, _ in changes}
        for kind, known in self._kinds.items():
            for key in [key for key in known if kind + key not in there]:
                del known[key]

    async def _restore(self) -> None:
        """Put back what the store lost. Entries posted since the loss win over this copy."""
        if self._link.is_down:
            raise StoreError
        there = {entry: (serial, left) for serial, entry, left in await self._read_all()}
        now = self._now()
        lives = {
            kind + key: ends - now
            for kind, known in self._kinds.items()
            for key, ends in known.items()
            if ends > now
        }
        for entry, (serial, left) in there.items():
            known, key = self._place(entry)
            if serial > self.serial or (left and entry in lives):
                lives.pop(entry, None)
            elif left and known is not None and key not in known:
                lives[entry] = 0  # It was withdrawn, and the store has lost that change.
        lost = list(lives.items())
        for start in range(0, len(lost), _AT_ONCE):
            await self._link.ask(partial(_post, lost[start : start + _AT_ONCE], self.serial))
        await self._read_afresh()
        log.warning(
            "The store has lost data, as after a restart or a failover. This worker put back %d "
            "pauses, cancellations and retries by hand. Lost records and claims cannot be put "
            "back, so a duplicate of a once or unique job may run.",
            len(lost),
        )


async def _changes(after: int, store: Coordination) -> list[Change]:
    return await store.changes(after, _AT_ONCE)


async def _post(entries: list[tuple[str, float]], unless_after: int, store: Coordination) -> None:
    await store.post(entries, unless_after)
