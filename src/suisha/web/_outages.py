"""What the dashboard cannot reach, and since when. A page does not wait for a part that is down."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from typing import Generic, NamedTuple, TypeVar

from .._core.errors import BrokerError, StoreError

T = TypeVar("T")

_FRESH_FOR = 5
_PATIENCE = 1
"""How long a page waits for a slow reading when there is an older one to show."""
_SILENCE = 3
"""A reading that takes longer than this counts as an outage."""
_GLANCE = 0.2
"""How long a page waits to see whether an outage is over."""
_SAME_OUTAGE = 120


class Outage(NamedTuple):
    since: float
    cause: str
    seen_at: float


class Health:
    def __init__(self, now: Callable[[], float]) -> None:
        self.outage: Outage | None = None
        self._now = now

    def failed(self, cause: object, asked_at: float) -> None:
        """If no one has looked for a while, the part may have worked in between."""
        old, now = self.outage, self._now()
        since = old.since if old and now < old.seen_at + _SAME_OUTAGE else asked_at
        self.outage = Outage(since, str(cause), now)


class StoreHealth(Health):
    def __init__(self, probe: Callable[[], Awaitable[object]], now: Callable[[], float]) -> None:
        super().__init__(now)
        self._probe = probe
        self._probing: asyncio.Task[None] | None = None

    async def is_up(self) -> bool:
        if self.outage:
            if not self._probing or self._probing.done():
                self._probing = asyncio.create_task(self._try())
            await asyncio.wait([self._probing], timeout=_GLANCE)
        return not self.outage

    async def _try(self) -> None:
        asked_at = self._now()
        try:
            await self._probe()
            self.outage = None
        except StoreError as error:
            self.failed(error, asked_at)


class Shared(Health, Generic[T]):
    """A reading that all open tabs share, since it is billed or loads the user's own database."""

    def __init__(self, read: Callable[[], Awaitable[T]], now: Callable[[], float]) -> None:
        super().__init__(now)
        self.read_at: float | None = None
        self._read = read
        self._latest: T | None = None
        self._reading: asyncio.Task[None] | None = None
        self._asked_at = self._stale_at = 0.0

    async def settled(self) -> None:
        """Waits until it is known whether there is an outage."""
        await self.get(_SILENCE)

    async def get(self, patience: float | None = None) -> T | None:
        """Returns the latest reading, which is old, or None, during an outage."""
        if time.monotonic() < self._stale_at:
            return self._latest
        if not self._reading or self._reading.done():
            self._asked_at, self._reading = self._now(), asyncio.create_task(self._renew())
        reading, has_recent = self._reading, self._stale_at and self._latest is not None
        patience = _GLANCE if self.outage else patience or (_PATIENCE if has_recent else _SILENCE)
        began = time.monotonic() - (self._now() - self._asked_at)
        await asyncio.wait([reading], timeout=patience)
        if reading.done():
            reading.result()
        elif time.monotonic() >= began + _SILENCE - _GLANCE:
            self.failed(self.outage.cause if self.outage else "It does not answer.", self._asked_at)
        return self._latest

    def expire(self) -> None:
        """Something has been changed, so a reading that is under way is out of date too."""
        self._stale_at, self._reading = 0, None

    async def _renew(self) -> None:
        asked_at = self._now()
        try:
            found = await self._read()
        except BrokerError as error:
            self.failed(error, asked_at)
            return
        if asked_at >= (self.read_at or 0):
            self._latest, self.read_at, self.outage = found, asked_at, None
        if self._reading is asyncio.current_task():
            self._stale_at = time.monotonic() + _FRESH_FOR
