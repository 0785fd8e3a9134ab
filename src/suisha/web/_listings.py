"""The dead letters that were last read, so that looking at them again receives no message.

A page's address says how recent a listing it needs. A process that has none as recent, such as
another behind the same load balancer, reads its own.
"""

import asyncio
import random
from collections.abc import Callable
from typing import NamedTuple

from .._admin.admin import Admin
from .._admin.dead_letters.letters import DeadListing
from .._core import io, sqs

USUAL_LIMIT = 1000
_TRIES = 3


class Listed(NamedTuple):
    listing: DeadListing
    began: float
    ended: float
    asked_for: float
    """By the clock of the process that made the address, which may be ahead."""


class Listings:
    def __init__(self, admin: Admin, now: Callable[[], float]) -> None:
        self._admin, self._now = admin, now
        self._kept: dict[str, Listed] = {}
        self._locks: dict[str, asyncio.Lock] = {}

    def kept(self, queue: str, since: float) -> Listed | None:
        found = self._kept.get(queue)
        return found if found and (since <= found.began or since == found.asked_for) else None

    async def since(self, queue: str, since: float) -> Listed:
        """Those who ask at the same time share one reading."""
        async with self._locks.setdefault(queue, asyncio.Lock()):
            if not (found := self.kept(queue, since)):
                began = self._now()
                found = Listed(await self.read(queue, USUAL_LIMIT), began, self._now(), since)
                self._kept[queue] = found
            return found

    async def read(self, queue: str, limit: int) -> DeadListing:
        """Each letter has its redacted arguments in place of its body.

        With no store, two processes that read at once hide letters from each other. So a reading
        that falls short is repeated, after a random pause.
        """
        dead = self._admin.dead(queue)
        for left in reversed(range(_TRIES)):
            listing = await io.arun(dead._list_in_brief(limit))
            is_short = listing.seen < min(listing.depth, limit)
            if not (left and is_short) or sqs.is_fifo(dead._queue.address):
                break
            await asyncio.sleep(random.uniform(0.1, 1.5))
        return listing

    def forget(self) -> None:
        self._kept.clear()
