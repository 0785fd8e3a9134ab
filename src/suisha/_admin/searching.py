"""Selects records by the store's indexes, and searches through those, newest first."""

import heapq
import math
import typing
from collections.abc import Sequence
from datetime import datetime
from typing import TypedDict

from msgspec import Struct

from .._core import checks, io
from .._core.errors import ConfigError
from .._core.records import JobRecord, Status
from .._stores import entries
from .._stores.entries import bucket_in
from .._stores.protocol import NEVER, Stored
from .matching import Matcher
from .records import Place, Records, by_status

MOST_SEARCHED = 5000
AT_ONCE = 500


class JobSearch(Struct, frozen=True, kw_only=True):
    """One page of a search through job records."""

    jobs: list[JobRecord]
    searched: int
    """How many records were looked at."""
    cursor: str | None
    """Pass it as `after` to continue. It is None if no older records remain."""


class Narrowing(TypedDict, total=False):
    since: datetime | None
    until: datetime | None
    error: str | None
    parent: str | None


class Which(Narrowing, total=False):
    status: Status | None
    queue: str | None
    name: str | None
    after: str | None


class Walk:
    """Reads some buckets from the newest record to the oldest.

    The store gives a page of each bucket, most of which would be thrown away. So after the first
    page it asks only for a span of time, which it fits to hold about one page in all.
    """

    def __init__(self, records: Records, buckets: Sequence[str], since: int, before: Place) -> None:
        self.before: Place | None = before if buckets else None
        """Where it has got to. It is None at the end."""
        self._records, self._buckets, self._since = records, buckets, since
        self._span = NEVER

    async def next(self, size: int) -> list[tuple[str, Stored]]:
        assert self.before
        if self._span < NEVER:  # SQLite answers without waiting, so nothing else would get a turn.
            await io.sleep(0.001)
        start = max(self.before[0] - self._span, self._since)
        found = await self._records.places(self._buckets, start, self.before, size)
        places = heapq.nlargest(size, found)
        page = await self._records.at(places)
        if len(places) == size:
            self.before, self._span = places[-1], int((places[0][0] - places[-1][0]) * 0.9) + 1
        else:
            self.before = (start, "") if start > self._since else None
            growth = min(0.9 * size / len(places), 30) if places else 30
            self._span = min(int(self._span * growth) + 1, NEVER - 1)
        return page


class Selection:
    def __init__(
        self,
        text: str = "",
        status: Status | None = None,
        queue: str | None = None,
        name: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        error: str | None = None,
        parent: str | None = None,
    ) -> None:
        self.status, self.queue, self.name = status, queue, name
        self.matcher = Matcher(text, error, parent)
        self.since = entries.microseconds(checks.moment("since", since)) if since else 0
        self.until = entries.microseconds(checks.moment("until", until)) if until else NEVER
        self.before: Place = min((self.until, ""), (NEVER, "") if after is None else _place(after))

    @property
    def has_times(self) -> bool:
        return bool(self.since) or self.until < NEVER

    async def search(self, records: Records, limit: int, *, whole: bool = False) -> JobSearch:
        limit = checks.count("limit", limit, most=MOST_SEARCHED)
        await self.check_status(records)
        buckets = list(await records.sizes((self.status, self.queue, self.name)))
        walk, most = Walk(records, buckets, self.since, self.before), MOST_SEARCHED
        found: list[tuple[str, Stored]] = []
        searched, following = 0, None
        while walk.before and not following and searched < (math.inf if whole else most):
            size = min(AT_ONCE, most - searched % most if self.matcher else limit - len(found) + 1)
            for id, stored in await walk.next(size):
                if len(found) == limit:
                    following = found[-1][1].time, found[-1][0]
                    break
                searched += 1
                if self.matcher.takes(id, stored):
                    found.append((id, stored))
        cursor = cursor_of(following or walk.before)
        return JobSearch(jobs=await records.decoded(found), searched=searched, cursor=cursor)

    async def counts(self, records: Records) -> dict[Status, int]:
        """With a matcher, it reads every record that the other filters select."""
        if not self.matcher:
            return await records.counts(self.queue, self.name, self.since, self.until)
        sizes = dict.fromkeys(await records.sizes((None, self.queue, self.name)), 0)
        walk = Walk(records, list(sizes), self.since, (self.until, ""))
        while walk.before:
            for id, stored in await walk.next(AT_ONCE):
                sizes[stored.bucket] = sizes.get(stored.bucket, 0) + self.matcher.takes(id, stored)
        return by_status(sizes)

    async def check_status(self, records: Records) -> None:
        """A status that only a later version knows can be asked for while some record has it."""
        if self.status is None or self.status in typing.get_args(Status):
            return
        stored = (bucket_in(bucket).status for bucket in await records.sizes((None, None, None)))
        if self.status not in (known := dict.fromkeys([*typing.get_args(Status), *stored])):
            raise ConfigError(f"No status {self.status!r:.100}. There are: {', '.join(known)}.")


def cursor_of(place: Place | None) -> str | None:
    return place and "{}:{}".format(*place)


def _place(cursor: str) -> Place:
    time, _, id = str(cursor).partition(":")
    if not (time.isascii() and time.isdecimal() and len(time) <= 16):
        raise ConfigError(f"after={cursor!r:.100} is not the cursor of a record.")
    return int(time), id
