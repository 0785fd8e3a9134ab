"""The searches that open tabs are following, and the counts that take too long to wait for."""

import asyncio
import time
from collections.abc import Collection
from typing import NamedTuple

from msgspec.structs import astuple, replace

from .._admin.following import ABANDONED_AFTER, QUICK, Following, Found
from .._admin.records import Records
from .._admin.searching import Selection
from .._admin.setup import Setup
from .._core import io
from .._core.records import Status
from ._reading import JobFilter

_MOST = 8
_PATIENCE = 0.04
_REST = 4
"""After a slow count, the store is left alone for this many times as long as it took."""


class _Counts(NamedTuple):
    counts: dict[Status, int]
    asked_at: float
    took: float


class Searches:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._open: dict[object, Following] = {}
        self._counting: dict[object, asyncio.Task[_Counts]] = {}
        self._counted: dict[object, _Counts] = {}

    async def find(self, wanted: JobFilter, statuses: Collection[str], limit: int) -> Found:
        """With no statuses, it lists them all."""
        now = self._setup.clock.now()
        records, selection = (
            Records(self._setup.storage("This"), self._setup.clock),
            wanted.selection(now),
        )
        key = astuple(replace(wanted, status=None, after=None, limit=1))
        if selection.matcher:
            await io.arun(selection.check_status(records))
            return await io.arun(
                self._following(key, records, selection).look(selection, statuses, limit)
            )
        each = [replace(wanted, status=s).selection(now) for s in statuses] or [selection]
        pages = await asyncio.gather(*[io.arun(one.search(records, limit)) for one in each])
        listed = [job for page in pages for job in page.jobs]
        cursors = [p.cursor for p in pages if p.cursor] + [job.cursor for job in listed[limit:]]
        counts, counted_at = await self._counts(key, records, selection)
        cursor = next(iter(cursors), None)
        return Found(jobs=listed[:limit], cursor=cursor, counts=counts, counted_at=counted_at)

    def forget(self) -> None:
        self._open.clear()
        self._counted.clear()

    def _following(self, key: object, records: Records, selection: Selection) -> Following:
        """All the statuses and pages of a search share one pass through the store."""
        earliest = time.monotonic() - ABANDONED_AFTER
        live = [
            (k, f) for k, f in self._open.items() if f.looked_at > earliest and not f.is_overgrown
        ]
        self._open = dict(sorted(live, key=lambda pair: pair[1].looked_at)[-_MOST:])
        if key not in self._open:
            self._open[key] = Following(records, selection, self._setup.clock)
        return self._open[key]

    async def _counts(
        self, key: object, records: Records, selection: Selection
    ) -> tuple[dict[Status, int] | None, float | None]:
        """Returns the counts, and if they are not of this moment, when they were asked for."""
        now = self._setup.clock.now
        totals = await io.arun(records.counts(selection.queue, selection.name))
        if not selection.has_times:
            return totals, None

        async def count() -> _Counts:
            asked_at = now()
            try:
                counts = await io.arun(selection.counts(records))
            finally:
                del self._counting[key]
            self._counted = dict(list(self._counted.items())[-_MOST:])
            self._counted[key] = found = _Counts(counts, asked_at, now() - asked_at)
            return found

        last = self._counted.get(key)
        is_slow = last and last.took > _PATIENCE and sum(totals.values()) > QUICK
        if not (last and is_slow and now() < last.asked_at + last.took * (1 + _REST)):
            task = self._counting[key] = self._counting.get(key) or asyncio.create_task(count())
            await asyncio.wait([task], timeout=_PATIENCE if sum(totals.values()) > QUICK else None)
            if task.done():
                return task.result().counts, None
        return (last.counts, last.asked_at) if last else (None, now())
