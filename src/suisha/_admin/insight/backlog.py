"""How long a queue's oldest job has waited, and how fast the queue is moving. SQS tells neither, so
both come from the times of records."""

import heapq
from collections.abc import Sequence

from msgspec import Struct

from ..._stores import entries
from ..._stores.entries import bucket_in
from ..._stores.link import Link
from ..._stores.protocol import NEVER, Records
from .. import decoding

_MOMENT = 10
_LONGEST_LOOK = 900
_SAMPLE, _FEWEST = 50, 5


class Backlog(Struct, frozen=True):
    oldest_wait: float | None
    pace: float | None
    """Messages that have ended, for each second. It is None if too few have to tell."""
    arrivals: float


async def measure(link: Link[Records], own: Sequence[str], now: float) -> Backlog:
    """`own` has the queue's buckets."""

    def buckets(*statuses: str) -> list[str]:
        return [bucket for bucket in own if bucket_in(bucket).status in statuses]

    began = await _longest_waiting(link, buckets("queued"), buckets("scheduled", "retrying"), now)
    wait = None if began is None else max(now - began, 0)
    pace = await _pace(link, buckets("success", "failed"), now, wait)
    # In the later half of the wait nearly all that arrived is still queued, and so can be counted.
    span = min((wait or 0) / 2, 6 * _MOMENT)
    arrivals = await _count(link, buckets("queued"), now - span) / span if span >= 1 else 0
    return Backlog(wait, pace, arrivals)


async def _longest_waiting(
    link: Link[Records], queued: list[str], delayed: list[str], now: float
) -> float | None:
    """A delayed job waits from when it is due. Only the first few of those are looked at."""
    times = [time / 1e6 for time, _ in await link.ask(lambda s: s.oldest(queued, 1), insist=True)]
    if delayed:
        places = await link.ask(lambda store: store.oldest(delayed, _SAMPLE), insist=True)
        ids, at = [id for _, id in heapq.nsmallest(_SAMPLE, places)], entries.microseconds(now)
        found = filter(None, await link.ask(lambda store: store.read(ids, at), insist=True))
        times += [due for each in found if (due := decoding.detail_in(each).due) and due < now]
    return min(times, default=None)


async def _pace(
    link: Link[Records], ended: list[str], now: float, wait: float | None
) -> float | None:
    """It goes by the last moment, or if little ended in that, by as far back as it takes."""
    if (count := await _count(link, ended, now - _MOMENT)) >= _SAMPLE:
        return count / _MOMENT
    span = min(max(wait or _LONGEST_LOOK, _MOMENT), _LONGEST_LOOK)
    since = entries.microseconds(now - span)
    found = await link.ask(
        lambda store: store.page(ended, (NEVER, ""), since, _SAMPLE), insist=True
    )
    newest = heapq.nlargest(_SAMPLE, found)
    if wait is None and 0 < len(newest) < _FEWEST:  # The queue may have been idle in between.
        return None
    if len(newest) == _SAMPLE or (newest and wait is None):
        span = max(now - newest[-1][0] / 1e6, _MOMENT)
    return len(newest) / span


async def _count(link: Link[Records], buckets: list[str], since: float) -> int:
    start = entries.microseconds(since)
    return sum(await link.ask(lambda store: store.count(buckets, start, NEVER), insist=True))
