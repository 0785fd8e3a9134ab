"""Reads job records from the store, and writes cancellations and pauses to it."""

import heapq
import itertools
import time
import typing
from collections import Counter
from collections.abc import Awaitable, Callable, Container, Mapping, Sequence
from operator import methodcaller
from typing import TypeVar

from msgspec.structs import replace

from .._core import io
from .._core.clock import Clock
from .._core.errors import JobCancelled, JobFailed, ResultTimeout, SuishaError
from .._core.records import FINISHED, JobRecord, Status, WorkerRecord
from .._producer import coalescing
from .._stores import entries, maintenance
from .._stores.broadcasts import CANCEL, DELETED, PAUSE
from .._stores.entries import Detail, bucket_in
from .._stores.protocol import FOR_EVER, NEVER, Stored, Update
from .._stores.storage import UNIQUE_LIFE, Storage
from .._stores.workflows import Store
from .._wire.envelope import moment
from . import decoding
from .decoding import detail_in, head_in

T = TypeVar("T")

Wanted = tuple[str | None, str | None, str | None]
"""A status, a queue and a name to select by. None matches any value."""
Place = tuple[int, str]

WRITING_LAG = 0.3
"""Seconds within which another process has written what it knows, if the store keeps up."""
HEARING_LAG = 0.25 + WRITING_LAG
"""Seconds within which a worker has heard a broadcast, and has recorded what it did before."""
_LARGE_BUCKET = 2000
_RAN_TO_ITS_END = ("success", "failed")


class Records:
    """Lives on the I/O thread. It writes this process's pending updates before each read."""

    def __init__(self, storage: Storage, clock: Clock) -> None:
        self._storage = storage
        self._now = clock.now

    async def job(self, id: str) -> JobRecord | None:
        if not (stored := await self.read(id)):
            return None
        [record] = await self.decoded([(id, stored)], ("cancelled", "success"))
        return record

    async def decoded(
        self, found: Sequence[tuple[str, Stored]], dated: Container[str] = ("cancelled",)
    ) -> list[JobRecord]:
        """Adds what a record cannot say of its own cancellation. For the statuses in `dated`, that
        includes when it was asked for."""
        records = {id: decoding.record(id, stored) for id, stored in found}
        for id, asked_at in await self._cancellations(
            [r for r in records.values() if r.status in dated]
        ):
            records[id] = replace(records[id], cancelled_at=moment(asked_at))
        for id, is_running in (await self._unended(found)).items():
            *earlier, last = records[id].attempts
            records[id] = (
                replace(records[id], status="processing", cancelling=True)
                if is_running
                else replace(records[id], attempts=[*earlier, replace(last, outcome="lost")])
            )
        return list(records.values())

    async def jobs(self, ids: Sequence[str]) -> list[JobRecord]:
        """Returns the records that there are, in that order."""
        found = await self.read_many(ids)
        return await self.decoded([(id, stored) for id, stored in found.items() if stored])

    async def status(self, id: str) -> Status | None:
        stored = await self.read(id)
        return await self._status_of(id, stored) if stored else None

    async def stored_page(
        self, buckets: Sequence[str], since: int, before: Place, size: int
    ) -> tuple[list[tuple[str, Stored]], Place | None]:
        places = heapq.nlargest(size, await self.places(buckets, since, before, size))
        return await self.at(places), places[-1] if len(places) == size else None

    async def places(
        self, buckets: Sequence[str], since: int, before: Place, most: int
    ) -> list[Place]:
        """Returns the newest `most` of each bucket, in no order."""
        return await self._ask(lambda store: store.page(buckets, before, since, most))

    async def at(self, places: Sequence[Place]) -> list[tuple[str, Stored]]:
        """A record that has changed since it was listed is left out, as it stands further up."""
        stored = await self._ask(lambda store: store.read([id for _, id in places], self._time()))
        pairs = zip(places, stored, strict=True)
        return [(id, each) for (time, id), each in pairs if each and each.time == time]

    async def kinds(self) -> set[tuple[str, str]]:
        """Returns each pair of a queue and a name that has records."""
        return {bucket_in(bucket)[1:] for bucket in await self.sizes((None, None, None))}

    async def counts(
        self, queue: str | None, name: str | None, since: int = 0, before: int = NEVER
    ) -> dict[Status, int]:
        sizes = await self.sizes((None, queue, name))
        return by_status(await self.within(sizes, since, before))

    async def within(self, sizes: Mapping[str, int], since: int, before: int) -> Mapping[str, int]:
        """Narrows the sizes of buckets to a range of times.

        SQL takes time for each record that it counts, so a large bucket has a call of its own.
        """
        if not since and before == NEVER:
            return sizes
        small = [bucket for bucket, size in sizes.items() if size < _LARGE_BUCKET]
        counts: dict[str, int] = {}
        for some in (small, *([bucket] for bucket in sizes.keys() - small)):
            found = await self._ask(methodcaller("count", some, since, before))
            counts |= zip(some, found, strict=True)
            await io.sleep(0)
        return counts

    async def workers(self) -> list[WorkerRecord]:
        found = sorted(await self._ask(lambda store: store.workers()))
        return [decoding.worker(id, text) for id, text, alive in found if alive]

    async def result(self, id: str, timeout: float | None, hint: str = "") -> Detail:
        """Waits until the job has succeeded, and returns the detail that holds its result."""
        began, nap = time.monotonic(), 0.02
        while True:
            status, detail = await self._ending(id, began)
            if detail:
                return _result(id, status, detail)
            left = nap if timeout is None else began + timeout - time.monotonic()
            if left <= 0:
                state = f"is {status}" if status else "has no record"
                raise ResultTimeout(f"Job {id} {state} after {timeout:g} s.{hint}")
            await io.sleep(min(nap, left))
            nap = min(nap * 1.5, 0.25)

    async def cancel(self, id: str, queue: str = "", name: str = "") -> bool:
        """Workers obey the broadcast and not the record, so the cap on records cannot undo this."""
        stored, status, wait = await self.read(id), None, 0.0
        if stored:
            if has_finished(stored):
                return await self._status_of(id, stored) == "processing"
            status = bucket_in(stored.bucket).status
            wait = min(max((detail_in(stored).due or 0) - self._now(), 0), FOR_EVER)
        await self._ask(lambda store: store.post([(CANCEL + id, wait + UNIQUE_LIFE)]))
        await self._record_cancellation(id, stored, queue, name)
        await self._storage.broadcasts.sync()
        if status == "processing":  # It may have ended, with its worker yet to write that.
            await io.sleep(WRITING_LAG)
        if (after := await self.read(id)) and bucket_in(after.bucket).status in _RAN_TO_ITS_END:
            await self._ask(lambda store: store.post([(CANCEL + id, 0)]))
            return False
        return True

    async def _record_cancellation(
        self, id: str, stored: Stored | None, queue: str, name: str
    ) -> None:
        """It also frees the job's unique key."""
        if stored:
            _, queue, name = bucket_in(stored.bucket)
            if unique := head_in(stored).unique:
                await self._ask(lambda store: store.release([(unique, id, 0)]))
            if key := head_in(stored).coalesced:
                await coalescing.revise(
                    self._storage, key, self._now(), lambda calls: calls.without(id)
                )
        if queue:
            bucket = entries.bucket("cancelled", queue, name)
            update = self.cancellation(id, bucket, stored.rank if stored else 0)
            if stored and (old := detail_in(stored)) and (old.message or old.due):
                update.detail = entries.dump(Detail(message=old.message, was_due=old.due))
            await self._ask(lambda store: store.write([update], []))

    def cancellation(self, id: str, bucket: str, rank: int) -> Update:
        """Returns the update that marks a record of that bucket and rank as cancelled."""
        return Update(
            id,
            entries.bucket("cancelled", *bucket_in(bucket)[1:]),
            entries.rank("cancelled", entries.generation_in(rank)),
            self._time(),
            self._storage.journal.keep.life("cancelled"),
        )

    async def delete(self, id: str) -> bool:
        if not await self.read(id):
            return False
        for refusal in (await self.delete_many([id])).values():
            raise SuishaError(refusal)
        return True

    async def delete_many(self, ids: Sequence[str]) -> dict[str, str]:
        """Returns, by id, the reason for each record that was not deleted.

        A cancelled job's message may still be waiting. So workers are told not to record that they
        have dropped it, and a record that one writes before it has heard is deleted again.
        """
        found = {id: stored for id, stored in (await self.read_many(ids)).items() if stored}
        records = {each.id: each for each in await self.decoded(list(found.items()), ())}
        refusals = {id: why for id in ids if (why := why_not_delete(id, records.get(id)))}
        gone = [id for id in ids if id not in refusals]
        if cancelled := [id for id in gone if decoding.is_cancelled_by_hand(found[id])]:
            await self._ask(lambda s: s.post([(DELETED + id, UNIQUE_LIFE) for id in cancelled]))
        await self._remove(gone)
        if cancelled:
            await io.sleep(HEARING_LAG)
            back = await self.jobs(cancelled)
            await self._remove([each.id for each in back if each.status == "cancelled"])
        return refusals

    async def _remove(self, ids: Sequence[str]) -> None:
        for id in ids:
            await self._ask(methodcaller("remove", id))

    async def pause(self, queue: str, seconds: float) -> None:
        """With 0, it resumes the queue."""
        await self._ask(lambda store: store.post([(PAUSE + queue, seconds)]))
        await self._storage.broadcasts.sync()

    async def is_paused(self, queue: str) -> bool:
        return (await self._ask(lambda store: store.posted([PAUSE + queue])))[0]

    async def _ending(self, id: str, asked_at: float) -> tuple[Status | None, Detail | None]:
        """Returns the job's status, and its detail if it has finished."""
        if not (stored := await self.read(id)):
            return None, None
        status = await self._status_of(id, stored)
        has_ended = status in FINISHED and not self._may_be_overtaken(stored, asked_at)
        return status, detail_in(stored) if has_ended else None

    async def _status_of(self, id: str, stored: Stored) -> Status:
        is_running = (await self._unended([(id, stored)])).get(id)
        return "processing" if is_running else bucket_in(stored.bucket).status

    async def _unended(self, found: Sequence[tuple[str, Stored]]) -> dict[str, bool]:
        """Of the cancelled jobs whose last run has not ended, says whether its worker is alive."""
        runs = {
            id: run
            for id, stored in found
            if decoding.is_cancelled_by_hand(stored) and (run := decoding.open_attempt(stored))
        }
        alive = {worker.id for worker in await self.workers()} if runs else ()
        return {id: run.worker in alive for id, run in runs.items()}

    async def _cancellations(self, records: Sequence[JobRecord]) -> list[tuple[str, float]]:
        """A broadcast's serial number is the time at which it was posted."""
        if not (notices := [CANCEL + each.id for each in records]):
            return []
        posted = await self._ask(lambda store: store.posted(notices))
        live = list(itertools.compress(notices, posted))
        serials = await self._ask(lambda store: store.serials(live)) if live else []
        return [(n.removeprefix(CANCEL), s / 1e6) for n, s in zip(live, serials, strict=True)]

    def _may_be_overtaken(self, stored: Stored, asked_at: float) -> bool:
        """A duplicate's record can arrive just ahead of that of the run which did the work."""
        is_new = self._time() < stored.time + 1_000_000 and time.monotonic() < asked_at + 1
        return stored.rank == entries.DUPLICATE_RANK and is_new

    async def read(self, id: str) -> Stored | None:
        return (await self.read_many([id]))[id]

    async def read_many(self, ids: Sequence[str]) -> dict[str, Stored | None]:
        await self._storage.journal.flush()
        found = await self._ask(lambda store: store.read(ids, self._time()))
        if any(stored and bucket_in(stored.bucket).status == "processing" for stored in found):
            await self._reap()
            found = await self._ask(lambda store: store.read(ids, self._time()))
        return dict(zip(ids, found, strict=True))

    async def sizes(self, wanted: Wanted) -> dict[str, int]:
        """Returns the number of records in each bucket that matches."""
        await self._storage.journal.flush()
        await self._reap()
        return {
            bucket: size
            for bucket, size in (await self._ask(lambda store: store.buckets(self._time()))).items()
            if all(w in (None, part) for w, part in zip(wanted, bucket_in(bucket), strict=True))
        }

    async def _reap(self) -> None:
        """Corrects the records of dead workers. Live workers do this too, but there may be none."""
        storage = self._storage
        await maintenance.reap(storage.link, storage.journal.keep, self._now(), insist=True)

    async def _ask(self, call: Callable[[Store], Awaitable[T]]) -> T:
        return await self._storage.link.ask(call, insist=True)

    def _time(self) -> int:
        return entries.microseconds(self._now())


def by_status(sizes: Mapping[str, int]) -> dict[Status, int]:
    counts = Counter[Status](dict.fromkeys(typing.get_args(Status), 0))
    for bucket, size in sizes.items():
        counts[bucket_in(bucket).status] += size
    return dict(counts)


def why_not_delete(id: str, record: JobRecord | None) -> str | None:
    if not record:
        return f"The store has no record of {id!r:.100}."
    if record.cancelling:
        return f"Job {id} is cancelled, but still running. Delete its record once it has stopped."
    if record.status not in FINISHED:
        return f"Job {id} is {record.status}. Cancel it before deleting its record."
    return None


def has_finished(stored: Stored) -> bool:
    """A job that only a purge has marked may yet run."""
    return bucket_in(stored.bucket).status in FINISHED and not decoding.is_purged(stored)


def _result(id: str, status: Status | None, detail: Detail) -> Detail:
    if status == "failed":
        raise JobFailed(f"Job {id} failed: {detail.error}")
    if status == "cancelled":
        raise JobCancelled(f"Job {id} was cancelled.")
    if detail.no_result:
        raise SuishaError(f"Job {id} succeeded, but its result was not kept. {detail.no_result}")
    return detail
