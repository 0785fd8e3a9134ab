"""One app's use of its store, in one process."""

import asyncio
import hashlib
from collections.abc import Awaitable, Callable, Sequence

from .._core.clock import Clock
from .._core.errors import StoreError
from .._core.records import Status
from . import entries
from .broadcasts import Broadcasts
from .documents import Document, Put, new_version
from .entries import Keep
from .journal import Journal
from .link import Link, Pooled
from .protocol import Answer, Coordination, Need, Records, Update
from .statistics.writer import Statistics
from .workflows import Store

UNIQUE_LIFE = 15 * 86_400
"""How long a unique key is held past its job's due time. SQS keeps no message that long."""


class Storage:
    """An app's access to its store. Use it only on the I/O thread. Calls raise `StoreError`."""

    def __init__(self, store: Store, keep: Keep, clock: Clock) -> None:
        self.link = link = Link(store)
        """For the store's health, and for work that needs several roles."""
        self.records: Link[Records] = link
        self.coordination: Link[Coordination] = link
        self.journal = Journal(link, keep, clock)
        self.statistics = Statistics(link, max(keep.failed, 1))
        self._now = clock.now
        self.broadcasts = Broadcasts(link, clock)
        self.acquire = Pooled[tuple[str, Sequence[Need]], Answer](link, lambda s, x: s.acquire(x))
        self.renew = Pooled[tuple[str, str, float], None](link, lambda s, x: s.renew(x))
        self.release = Pooled[tuple[str, str, float], None](link, lambda s, x: s.release(x))
        self.advance = Pooled[tuple[str, float, float, float], float](
            link, lambda s, x: s.advance(x)
        )
        self.post = Pooled[tuple[str, float], None](link, lambda s, x: s.post(x))
        self.document = Pooled[tuple[str, str], Document | None](
            link, lambda s, x: s.read_documents(x)
        )
        self.put = Pooled[Put, bool](link, lambda s, x: s.put_documents(x))

    async def update(
        self, kind: str, key: str, change: Callable[[str], tuple[str, float, int] | None]
    ) -> None:
        """Replace a document, and start again if someone else has meanwhile.

        `change` is given its value, or "". It returns the new value, due time and life, or None.
        """
        while True:
            old = await self.document((kind, key))
            if not (new := change(old.value if old else "")):
                return
            if await self.put(Put(kind, key, old.version if old else "", new_version(), *new)):
                return

    def enqueued(
        self, id: str, status: Status, queue: str, name: str, head: str, wait: float
    ) -> None:
        if self.journal.has_room():
            now, life = self._now(), self.journal.keep.life(status, name)
            detail = entries.dump(entries.Detail(due=now + wait)) if wait else ""
            bucket, time = entries.bucket(status, queue, name), entries.microseconds(now)
            self.journal.add(Update(id, bucket, 0, time, life, head, detail))

    def requeued(self, id: str, generation: int, queue: str, name: str) -> None:
        if self.journal.has_room() and len(id) <= entries.MAX_ID:
            bucket, rank = entries.bucket("queued", queue, name), entries.rank("queued", generation)
            time, life = entries.microseconds(self._now()), self.journal.keep.life("queued")
            self.journal.add(Update(id, bucket, rank, time, life))

    async def keep_unique(self, id: str, unique: str | None, delay: float) -> None:
        """Extend a delayed job's claim on its unique key by the length of the delay."""
        if unique and delay:
            await succeeds(self.renew((unique, id, delay + UNIQUE_LIFE)))

    async def flush(self) -> None:
        """Write the records and the statistics that are pending, unless the store is down."""
        await asyncio.gather(self.journal.flush(), self.statistics.flush())

    async def close(self) -> None:
        self.journal.stop_trying()
        self.statistics.stop_trying()
        await self.link.store.close()


async def succeeds(*calls: Awaitable[object]) -> bool:
    """Await the calls, and return False if any raised `StoreError`."""
    results = await asyncio.gather(*calls, return_exceptions=True)
    return not any(isinstance(result, StoreError) for result in results)


def key_of(kind: str, *parts: object) -> str:
    """Return a key that is a digest, so that it is short and reveals none of the arguments."""
    return f"{kind}:{hashlib.sha256(entries.dump(parts).encode()).hexdigest()[:32]}"
