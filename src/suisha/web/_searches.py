"""The searches that open tabs are following."""

import time
from collections.abc import Collection

from msgspec.structs import astuple, replace

from .._admin.following import ABANDONED_AFTER, Following, Found
from .._admin.records import Records
from .._admin.setup import Setup
from .._core import io
from ._reading import JobFilter

_MOST = 8


class Searches:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._open: dict[object, Following] = {}

    async def look(self, wanted: JobFilter, statuses: Collection[str], limit: int) -> Found:
        """All the statuses and pages of a search share one pass through the store."""
        clock, key = self._setup.clock, astuple(replace(wanted, status=None, after=None, limit=1))
        records, selection = (
            Records(self._setup.storage("This"), clock),
            wanted.selection(clock.now()),
        )
        await io.arun(selection.check_status(records))
        earliest = time.monotonic() - ABANDONED_AFTER
        live = [
            (k, f) for k, f in self._open.items() if f.looked_at > earliest and not f.is_overgrown
        ]
        self._open = dict(sorted(live, key=lambda pair: pair[1].looked_at)[-_MOST:])
        if key not in self._open:
            self._open[key] = Following(records, selection, clock)
        return await io.arun(self._open[key].look(selection, statuses, limit))

    def forget(self) -> None:
        self._open.clear()
