"""Runs by job name, with histograms of how long they waited and ran."""

from bisect import bisect
from collections import defaultdict
from collections.abc import Iterator, Sequence

from ..._core.records import JobFigures
from .. import entries
from ..link import Link
from ..protocol import Count, Records
from . import periods

_SUBJECT = "figures"
_BOUNDS = [0.001 * 2 ** (n / 4) for n in range(124)]
"""The upper ends of the bins, in seconds. They are 19% apart, from a millisecond to 21 days."""
_BINS = len(_BOUNDS) + 1
_OUTCOMES = {"success": 0, "retrying": 1, "failed": 2}
_WAITS, _TIMES = len(_OUTCOMES), len(_OUTCOMES) + _BINS
_MEASURES = [*_OUTCOMES, *(f"{letter}{n}" for letter in "wr" for n in range(_BINS))]
_POSITIONS = {measure: position for position, measure in enumerate(_MEASURES)}


class Tally:
    """The runs that have not been written to the store yet, by minute and name."""

    def __init__(self) -> None:
        self._sums = defaultdict[tuple[float, str], list[int]](_blank)

    def add(self, now: float, name: str, status: str, waited: float, ran: float | None) -> None:
        sums = self._sums[now // 60, name]
        if status in _OUTCOMES:
            sums[_OUTCOMES[status]] += 1
        if ran is not None:
            sums[_WAITS + bisect(_BOUNDS, waited)] += 1
            sums[_TIMES + bisect(_BOUNDS, ran)] += 1

    def take(self) -> Iterator[Count]:
        while self._sums:
            (minute, name), sums = self._sums.popitem()
            name = entries.cut(name, entries.MAX_ID)
            fields = [(f"{m} {name}", n) for m, n in zip(_MEASURES, sums, strict=True) if n]
            for step in periods.STEPS:
                counter, life = periods.counter(_SUBJECT, step, minute * 60), periods.life_of(step)
                yield from ((counter, field, amount, life) for field, amount in fields)


async def read(
    link: Link[Records], since: float, until: float | None, now: float
) -> list[JobFigures]:
    """Returns the figures of each name that has had a run in that range, by name."""
    keys = [periods.counter(_SUBJECT, *each) for each in periods.covering(since, until, now)]
    totals = defaultdict[str, int](int)
    for counter in await link.ask(lambda store: store.counters(keys), insist=True):
        for field, amount in counter.items():
            totals[field] += amount
    by_name = defaultdict[str, list[int]](_blank)
    for field, amount in totals.items():
        measure, _, name = field.partition(" ")
        if measure in _POSITIONS:  # A later version may add one.
            by_name[name][_POSITIONS[measure]] = amount
    return [_figures(name, sums) for name, sums in sorted(by_name.items())]


def _blank() -> list[int]:
    return [0] * len(_MEASURES)


def _figures(name: str, sums: Sequence[int]) -> JobFigures:
    success, retrying, failed = sums[:_WAITS]
    waits, times = sums[_WAITS:_TIMES], sums[_TIMES:]
    runs = max(success + retrying + failed, sum(times))  # A run may also snooze, or be cancelled.
    return JobFigures(
        name=name,
        runs=runs,
        retrying=retrying,
        failed=failed,
        failure_rate=(retrying + failed) / runs if runs else 0,
        waiting_median=_percentile(waits, 0.5),
        waiting_p95=_percentile(waits, 0.95),
        run_median=_percentile(times, 0.5),
        run_p95=_percentile(times, 0.95),
    )


def _percentile(bins: Sequence[int], share: float) -> float | None:
    """Returns the middle of the bin that has it, which is within 9% of the true value."""
    left = sum(bins) * share
    for position, count in enumerate(bins):
        if count and (left := left - count) <= 0:
            return _BOUNDS[position - 1] * 2 ** (1 / 8) if position else 0
    return None
