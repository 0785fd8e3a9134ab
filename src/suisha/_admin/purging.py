"""Deletes a queue's messages, and marks the records of its waiting jobs as cancelled.

A purge never tells workers to drop a job. The store knows only a queue's name, so it cannot tell
which jobs' messages were really deleted: some may be dead letters, or on another broker.
"""

import time
from functools import partial

from msgspec import Struct

from .._core import io
from .._core.errors import StoreError
from .._core.specs import QueueSpec
from .._producer import coalescing
from .._stores import entries
from .._stores.protocol import Stored, Update
from .._stores.storage import Storage
from .._worker.services import Services
from . import decoding
from .records import WRITING_LAG, Place, Records

_WAITING = ("queued", "scheduled", "retrying")
_REASON = "Its queue was purged."
_AT_ONCE = 500


class Purged(Struct, frozen=True):
    cancelled: int = 0
    trouble: str | None = None
    """Why the store could not be brought up to date. The messages are gone even so."""


async def purge(queue: QueueSpec, services: Services) -> Purged:
    """The messages are deleted first, so that no record changes if the broker refuses."""
    await services.broker.purge(queue.address)
    if not services.storage:
        return Purged()
    cancelling = _Cancelling(queue.name, services.storage, services)
    try:
        await cancelling.run()
    except StoreError as error:
        return Purged(
            cancelling.count,
            f'Queue "{queue.name}" is purged, but the store could not be told, so its jobs still '
            "show as waiting and keep their unique keys. Once the store is back, cancel those "
            f"jobs or purge again. {error}",
        )
    return Purged(cancelling.count)


class _Cancelling:
    """Ends the records that were waiting when the broker confirmed the purge, a page at a time."""

    def __init__(self, queue: str, storage: Storage, services: Services) -> None:
        self.count = 0
        self._queue = queue
        self._storage = storage
        self._records = Records(storage, services.clock)
        self._purged_at = entries.microseconds(services.clock.now())
        self._began = time.monotonic()

    async def run(self) -> None:
        """The second pass finds the records that other processes had not written yet."""
        await self._pass()
        await io.sleep(self._began + WRITING_LAG - time.monotonic())
        await self._pass()

    async def _pass(self) -> None:
        for bucket in await self._records.sizes((None, self._queue, None)):
            before: Place | None = (self._purged_at + 1, "")
            while before and entries.bucket_in(bucket).status in _WAITING:
                before = await self._cancel_page(bucket, before)

    async def _cancel_page(self, bucket: str, before: Place) -> Place | None:
        """The records change last, so that a purge which is cut short can be repeated."""
        ask = partial(self._storage.link.ask, insist=True)
        found, following = await self._records.stored_page([bucket], 0, before, _AT_ONCE)
        if jobs := [(id, s) for id, s in found if s.bucket == bucket and not _has_begun(s)]:
            updates = [self._ended(id, stored) for id, stored in jobs]
            keys = [(key, id, 0.0) for id, s in jobs if (key := decoding.head_in(s).unique)]
            await ask(lambda store: store.release(keys))
            for id, stored in jobs:
                if key := decoding.head_in(stored).coalesced:  # The next call sends its job again.
                    await coalescing.revise(
                        self._storage, key, self._purged_at / 1e6, partial(_unsent, id)
                    )
            await ask(lambda store: store.write(updates, []))
            self.count += len(jobs)
        return following

    def _ended(self, id: str, stored: Stored) -> Update:
        """It keeps the record's rank, so that any later run of the job replaces it."""
        update = self._records.cancellation(id, stored.bucket, stored.rank)
        update.rank, update.time = stored.rank, max(update.time, stored.time + 1)
        update.detail = entries.dump(entries.Detail(error=_REASON))
        return update


def _unsent(id: str, calls: coalescing.Calls) -> coalescing.Calls:
    return calls.expecting(id, 0)


def _has_begun(stored: Stored) -> bool:
    """A workflow that has run lives in the store, so it outlives its messages."""
    return bool(stored.attempts) and decoding.head_in(stored).is_workflow
