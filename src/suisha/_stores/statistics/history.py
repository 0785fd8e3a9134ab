"""Runs counted by the minute and by the hour, for each queue."""

from collections import defaultdict
from datetime import UTC, datetime

from ..._core.records import HistoryPoint
from ..link import Link
from ..protocol import Records

STEPS = (60, 3600)
_POINTS_IN_A_COUNTER = 60
_MEASURES = ("success", "retrying", "failed", "runs", "waiting", "running")
"""The last two are sums of milliseconds over `runs`."""
_POSITIONS = {measure: position for position, measure in enumerate(_MEASURES)}

Counts = defaultdict[tuple[float, str], list[float]]
"""By the number of the minute, and the queue."""


class Tally:
    """The counts that have not been written to the store yet, by minute and queue."""

    def __init__(self) -> None:
        self._counts = Counts(lambda: [0] * len(_MEASURES))

    def add(self, now: float, queue: str, status: str, waited: float, ran: float | None) -> None:
        sums = self._counts[now // 60, queue]
        if status in _POSITIONS:
            sums[_POSITIONS[status]] += 1
        if ran is not None:
            sums[3] += 1
            sums[4] += waited * 1000
            sums[5] += ran * 1000

    def take(self) -> Counts:
        counts, self._counts = self._counts, Counts(self._counts.default_factory)
        return counts

    def put_back(self, counts: Counts) -> None:
        for key, amounts in counts.items():
            self._counts[key] = [sum(pair) for pair in zip(self._counts[key], amounts, strict=True)]

    @staticmethod
    def rows(counts: Counts) -> list[tuple[str, str, int]]:
        return [
            (_counter(step, time), f"{time // step * step} {measure} {queue}", round(amount))
            for (minute, queue), amounts in counts.items()
            for time in [int(minute) * 60]
            for measure, amount in zip(_MEASURES, amounts, strict=True)
            for step in STEPS
            if amount
        ]


async def read(
    link: Link[Records], since: float, until: float, step: int, queue: str | None
) -> list[HistoryPoint]:
    """Return a point for every step from `since` to `until`, oldest first."""
    times = _times(since, until, step)
    sums = defaultdict[int, list[int]](_blank)
    for time, its_queue, position, amount in await _fields(link, times):
        if queue in (None, its_queue):
            sums[time][position] += amount
    return [_point(time, *sums[time]) for time in times]


async def by_queue(link: Link[Records], since: float, until: float) -> dict[str, HistoryPoint]:
    """Return one point for all those minutes, for each queue in which anything has ended."""
    times = _times(since, until, 60)
    sums = defaultdict[str, list[int]](_blank)
    for time, queue, position, amount in await _fields(link, times):
        if time in times:
            sums[queue][position] += amount
    return {queue: _point(times.start, *each) for queue, each in sums.items()}


def _times(since: float, until: float, step: int) -> range:
    return range(int(since // step) * step, int(until) + 1, step)


def _blank() -> list[int]:
    return [0] * len(_MEASURES)


async def _fields(link: Link[Records], times: range) -> list[tuple[int, str, int, int]]:
    keys, found = list(dict.fromkeys(_counter(times.step, time) for time in times)), []
    for counter in await link.ask(lambda store: store.counters(keys), insist=True):
        for field, amount in counter.items():
            time, measure, queue = field.split(" ", 2)
            if measure in _POSITIONS:  # A later version may add one.
                found.append((int(time), queue, _POSITIONS[measure], amount))
    return found


def _counter(step: int, time: int) -> str:
    return f"{step}:{time // (step * _POINTS_IN_A_COUNTER)}"


def _point(
    time: int, success: int, retrying: int, failed: int, runs: int, waiting: int, running: int
) -> HistoryPoint:
    return HistoryPoint(
        time=datetime.fromtimestamp(time, UTC),
        success=success,
        retrying=retrying,
        failed=failed,
        waiting_time=waiting / runs / 1000 if runs else None,
        run_time=running / runs / 1000 if runs else None,
    )
