"""A search that goes on in the background, and keeps up with changes while someone looks at it."""

import asyncio
import heapq
import itertools
import math
import time
from collections import Counter, defaultdict
from collections.abc import Collection

from msgspec import Struct

from .._core.clock import Clock
from .._core.errors import StoreError
from .._core.records import JobRecord, Status
from .._stores import entries
from .._stores.entries import bucket_in
from .._stores.protocol import Stored
from .records import Records, by_status
from .searching import AT_ONCE, Selection, Walk, cursor_of

MOST_MATCHES = 10_000
"""For each status. The search of that status ends there."""
ABANDONED_AFTER = 30
_PATIENCE = 0.04
QUICK = 2000
"""A search through no more records than this is waited for."""
_REST, _LEAST_REST = 9, 3
_OVERLAP = 2_000_000
"""A record is written a moment after its time, so each update looks back this many microseconds."""


class Found(Struct, frozen=True, kw_only=True):
    jobs: list[JobRecord]
    cursor: str | None
    counts: dict[Status, int] | None
    counted_at: float | None = None
    """It is given if counting takes so long that the counts are from earlier, or missing."""
    unfinished: set[str] = set()
    """The statuses of which it has not seen every record, and so may find more."""
    is_searching: bool = False
    """It is still going through the statuses that were asked for."""
    is_cut: bool = False
    """It has stopped at `MOST_MATCHES` in one of those."""
    searched: int = 0
    total: int = 0


class Following:
    """Lives on the I/O thread. A record that changes moves to the top of its index, so the search
    stays true by reading the top again, and by checking that its matches are still there."""

    def __init__(self, records: Records, selection: Selection, clock: Clock) -> None:
        self.looked_at = time.monotonic()
        self._records, self._selection, self._now = records, selection, clock.now
        self._matches: dict[str, tuple[int, Status]] = {}
        """The time and the status of each, with the one that was checked longest ago first."""
        self._walks: dict[str, Walk] | None = None
        self._totals: dict[Status, int] = {}
        self._sizes: dict[str, int] = {}
        """Until they have been narrowed to the selection's times, which may take a while."""
        self._searched, self._taken = Counter[str](), Counter[str]()
        self._wanted: Collection[str] = ()
        self._top = 0
        self._update: Walk | None = None
        self._wants_update = False
        self._again: Walk | None = None
        self._pass_began, self._recheck_at = time.monotonic(), math.inf
        self._beginning = asyncio.Lock()
        self._task: asyncio.Task[StoreError | None] | None = None

    async def look(self, view: Selection, statuses: Collection[str], limit: int) -> Found:
        """`view` differs from the search's selection only in its status, page and start time."""
        self.looked_at, self._wanted = time.monotonic(), statuses
        async with self._beginning:
            self._wants_update = self._walks is not None
            if self._walks is None:
                await self._begin()
        if not self._task or self._task.done():
            self._task = asyncio.create_task(self._go_on())
        task, is_quick = self._task, sum(self._totals.values()) <= QUICK
        await asyncio.wait([task], timeout=None if is_quick else _PATIENCE)
        if task.done() and (failure := task.result()):
            raise failure
        return await self._found(view, statuses or list(by_status({}) | self._totals), limit)

    async def _begin(self) -> None:
        selection, self._top = self._selection, entries.microseconds(self._now())
        sizes = await self._records.sizes((None, selection.queue, selection.name))
        self._totals, self._sizes = by_status(sizes), sizes
        buckets = defaultdict[str, list[str]](list)
        for bucket in sizes:
            buckets[bucket_in(bucket).status].append(bucket)
        self._walks = {
            status: Walk(self._records, some, selection.since, (selection.until, ""))
            for status, some in buckets.items()
        }

    async def _go_on(self) -> StoreError | None:
        since, until = self._selection.since, self._selection.until
        try:
            if self._sizes:
                self._totals = by_status(await self._records.within(self._sizes, since, until))
                self._sizes = {}
            while time.monotonic() < self.looked_at + ABANDONED_AFTER:
                has_updated = await self._keep_up()
                if not await self._search_on() and not has_updated:
                    break
        except StoreError as error:
            self._recheck_at = 0  # Workers write what they have kept once the store is back.
            return error
        return None

    async def _search_on(self) -> bool:
        """Reads a page of the wanted status that is furthest behind, or else of another."""
        walks = {s: walk for s, walk in self._unfinished().items() if not self._is_full(s)}
        if not walks:
            return await self._recheck()
        status = max(walks, key=lambda s: (s in self._wanted, walks[s].before))
        page = await walks[status].next(AT_ONCE)
        self._searched[status] += len(page)
        self._taken[status] += sum(self._judge(id, stored) for id, stored in page)
        return True

    async def _recheck(self) -> bool:
        """Reads everything again now and then, since a record that is written late is not at the
        top. That takes a tenth of the time at most."""
        selection, now = self._selection, time.monotonic()
        if self._again and self._again.before:
            for id, stored in await self._again.next(AT_ONCE):
                self._judge(id, stored)
            return True
        if self._pass_began:
            rest = max(_REST * (now - self._pass_began), _LEAST_REST)
            self._recheck_at, self._pass_began = min(self._recheck_at, now + rest), 0
        if now < self._recheck_at or self._unfinished():
            return False
        self._pass_began, self._recheck_at = now, math.inf
        buckets = list(await self._records.sizes((None, selection.queue, selection.name)))
        self._again = Walk(self._records, buckets, selection.since, (selection.until, ""))
        return True

    async def _keep_up(self) -> bool:
        selection, records = self._selection, self._records
        if self._wants_update and not (self._update and self._update.before):
            since, top = max(self._top - _OVERLAP, selection.since), self._now()
            buckets = list(await records.sizes((None, selection.queue, selection.name)))
            self._update = Walk(records, buckets, since, (selection.until, ""))
            self._wants_update, self._top = False, entries.microseconds(top)
            oldest = list(itertools.islice(self._matches, AT_ONCE))
            for id, stored in (await records.read_many(oldest)).items():
                self._judge(id, stored)
        if not (self._update and self._update.before):
            return False
        for id, stored in await self._update.next(AT_ONCE):
            self._judge(id, stored)
        return True

    def _judge(self, id: str, stored: Stored | None) -> bool:
        self._matches.pop(id, None)
        if stored and self._selection.matcher.takes(id, stored):
            self._matches[id] = stored.time, bucket_in(stored.bucket).status
        return id in self._matches

    def _unfinished(self) -> dict[str, Walk]:
        return {status: walk for status, walk in (self._walks or {}).items() if walk.before}

    def _is_full(self, status: str) -> bool:
        return self._taken[status] >= MOST_MATCHES

    @property
    def is_overgrown(self) -> bool:
        """Whether new matches have piled up so that it had better begin again."""
        return len(self._matches) > self._taken.total() + 2 * MOST_MATCHES

    async def _found(self, view: Selection, statuses: Collection[str], limit: int) -> Found:
        inside = [
            (t, id, s) for id, (t, s) in self._matches.items() if view.since <= t < view.until
        ]
        listed = ((t, id) for t, id, s in inside if s in statuses and (t, id) < view.before)
        places, unfinished = heapq.nlargest(limit + 1, listed), set(self._unfinished())
        is_full = [self._is_full(status) for status in unfinished.intersection(statuses)]
        searched = sum(self._searched[status] for status in statuses)
        total = sum(size for status, size in self._totals.items() if status in statuses)
        return Found(
            jobs=await self._records.decoded(await self._records.at(places[:limit])),
            cursor=cursor_of(places[limit - 1]) if len(places) > limit else None,
            counts=by_status({}) | Counter(status for _, _, status in inside),
            unfinished=unfinished,
            is_searching=not all(is_full),
            is_cut=any(is_full),
            searched=searched,
            total=max(total, searched),
        )
