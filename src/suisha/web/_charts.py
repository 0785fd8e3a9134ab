"""The overview's charts, as shapes in a box that is 100 high and one wide for each point."""

import math
from collections.abc import Callable, Mapping, Sequence
from datetime import datetime
from typing import NamedTuple

from .._core.records import HistoryPoint
from ._formats import counted, duration, number, percent

RANGES = {"hour": (3600, 60), "day": (86_400, 3600), "week": (7 * 86_400, 3600)}
"""For each range, the seconds that it spans and the seconds of one point."""
_OUTCOMES = ("success", "retrying", "failed")


class Chart(NamedTuple):
    title: str
    summary: str
    top: str
    paths: Mapping[str, str]
    """The SVG paths, by CSS class."""
    readings: Sequence[tuple[datetime, str]]


def of(points: Sequence[HistoryPoint]) -> list[Chart]:
    failures, runs = sum(p.retrying + p.failed for p in points), sum(map(_runs, points))
    rates = [(p.retrying + p.failed) / _runs(p) if _runs(p) else None for p in points]
    waits, times = [p.waiting_time for p in points], [p.run_time for p in points]
    return [
        _throughput(points),
        _line("Failure rate", points, rates, failures / runs if runs else None, percent, "failed"),
        _line("Waiting time", points, waits, _mean(points, waits), duration, "plain"),
        _line("Run time", points, times, _mean(points, times), duration, "plain"),
    ]


def _mean(points: Sequence[HistoryPoint], values: Sequence[float | None]) -> float | None:
    """Return the mean of the values, weighted by each point's runs."""
    pairs = [(v, _runs(p) or 1) for p, v in zip(points, values, strict=True) if v is not None]
    return sum(v * runs for v, runs in pairs) / sum(runs for _, runs in pairs) if pairs else None


def columns(counts: Sequence[int]) -> str:
    """Return the path of a small bar chart. The smallest count is still high enough to see."""
    top = max(*counts, 1)
    heights = [(x, max(count / top * 100, 6)) for x, count in enumerate(counts) if count]
    return "".join(f"M{x + 0.1:g} 100v{-high:.0f}h.8v{high:.0f}z" for x, high in heights)


def _throughput(points: Sequence[HistoryPoint]) -> Chart:
    top, paths = _ceiling(max(*map(_runs, points), 2)), dict.fromkeys(_OUTCOMES, "")
    for x, point in enumerate(points):
        base = 100.0
        for outcome in _OUTCOMES:
            if height := getattr(point, outcome) / top * 100:
                paths[outcome] += f"M{x + 0.12:.2f} {base:.2f}v{-height:.2f}h.76v{height:.2f}z"
                base -= height
    readings = [
        (p.time, f"{p.success:,} succeeded, {p.retrying:,} retried, {p.failed:,} failed")
        for p in points
    ]
    bars = {f"bars {outcome}": path for outcome, path in paths.items()}
    return Chart("Throughput", counted(sum(map(_runs, points)), "run"), number(top), bars, readings)


def _line(
    title: str,
    points: Sequence[HistoryPoint],
    values: Sequence[float | None],
    overall: float | None,
    word: Callable[[float | None], str],
    colour: str,
) -> Chart:
    """Return a line chart, in which a point with no runs is a gap.

    A dot ends each stretch of line, so that a single point is visible too.
    """
    top, path, pen, dots = _ceiling(max(filter(None, values), default=0.01)), "", "M", ""
    for x, (value, following) in enumerate(zip(values, [*values[1:], None], strict=True)):
        if value is not None:
            place = f"{x + 0.5:g} {100 - value / top * 100:.2f}"
            path += pen + place
            dots += f"M{place}h0" * (following is None)
        pen = "M" if value is None else "L"
    readings = [(point.time, word(value)) for point, value in zip(points, values, strict=True)]
    paths = {f"line {colour}": path, f"line dots {colour}": dots}
    return Chart(title, word(overall), word(top), paths, readings)


def _runs(point: HistoryPoint) -> int:
    return point.success + point.retrying + point.failed


def _ceiling(value: float) -> float:
    """Return the smallest round number that is at least `value`."""
    unit = 10.0 ** math.floor(math.log10(value))
    return next(step * unit for step in (1, 2, 3, 4, 5, 6, 8, 10, 20) if step * unit >= value)
