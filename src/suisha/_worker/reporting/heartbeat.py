"""Tells the store that a worker is alive, and what it is doing.

The report goes to two places. The list of workers shows who is alive, and any release clears the
dead out of it. A document stays until the worker signs off, and so shows one that was lost.
"""

import contextlib
import os
import socket
from collections.abc import Callable
from functools import partial

from ..._core import io
from ..._core.clock import Clock
from ..._core.errors import StoreError
from ..._core.records import Hold, RunningJob, WorkerRecord
from ..._stores import entries, maintenance
from ..._stores.documents import Put, new_version
from ..._stores.storage import Storage
from ..._stores.workflows import Store
from ..._wire.envelope import moment
from ..call import Activity

KIND = "worker"
BEAT_EVERY = 2
BEAT_LIFE = 10
LOST_LIFE = 86_400
_MOST_SHOWN = 100


class Heartbeat:
    """Lives on the I/O thread."""

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self.id = f"{socket.gethostname()}:{os.getpid()}:{os.urandom(3).hex()}"
        self.running: list[Activity] = []
        self.is_known = False
        """The store lists this worker, and so could tell if it died."""
        self.misses = 0
        self._storage = storage
        self._now = clock.now
        self._started_at = moment(clock.now())
        self._version = ""

    async def keep_alive(
        self, queues: list[str], concurrency: int, holding: Callable[[], list[Hold]]
    ) -> None:
        storage, link = self._storage, self._storage.link
        while True:
            description = self._describe(queues, concurrency, holding())
            try:
                await link.ask(partial(self._beat, description))
                self.is_known = True
                await maintenance.reap(link, storage.journal.keep, self._now(), insist=False)
            except StoreError:
                self.misses += 1
            else:
                with contextlib.suppress(StoreError):
                    await link.ask(partial(self._save, description))
            await io.sleep(BEAT_EVERY)

    async def sign_off(self) -> None:
        if self.is_known and not self._storage.link.failure:
            await self._storage.link.ask(partial(self._save, ""))
            await self._storage.link.ask(partial(self._beat, ""))

    async def _beat(self, description: str, store: Store) -> None:
        await store.beat(self.id, description, BEAT_LIFE)

    async def _save(self, description: str, store: Store) -> None:
        """The first save also deletes the documents of workers that were lost too long ago."""
        now, is_first = self._now(), not self._version
        for _ in ("with the version that was written last", "with the one that is there"):
            put = Put(KIND, self.id, self._version, new_version(), description, now + LOST_LIFE)
            if await store.put_documents([put]) == [True]:
                self._version = put.version
                break
            [found] = await store.read_documents([(KIND, self.id)])
            self._version = found.version if found else ""
        if is_first and (old := await store.claim_documents(KIND, now, now + 60, _MOST_SHOWN)):
            await store.put_documents([Put(KIND, d.key, d.version, "", "") for d in old])

    def _describe(self, queues: list[str], concurrency: int, holding: list[Hold]) -> str:
        running = [
            RunningJob(
                id=entries.cut(each.call.first.id, entries.MAX_ID),
                name=each.call.first.name,
                queue=each.call.first.queue,
                started_at=moment(each.began),
            )
            for each in self.running[:_MOST_SHOWN]
        ]
        return entries.dump(
            WorkerRecord(
                id=self.id,
                host=socket.gethostname(),
                pid=os.getpid(),
                queues=queues,
                concurrency=concurrency,
                started_at=self._started_at,
                busy=len(self.running),
                running=running,
                seen_at=moment(self._now()),
                holding=holding[:_MOST_SHOWN],
            )
        )
