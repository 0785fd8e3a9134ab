"""The pages of errors, and of figures by job name."""

import asyncio
import math
from collections.abc import Callable
from typing import NamedTuple

from msgspec import Struct
from starlette.responses import Response

from ..._core.records import JobFigures
from ..._stores.statistics import errors as stored_errors
from ..._stores.statistics import periods
from ..._wire.envelope import moment
from .. import _charts, _reading
from .._view import View

RANGES = {"15m": 900, "hour": 3600, "day": 86_400}
_SINCE_RESTART = "restart"
_NOISE = 0.005
"""Times below this count as equal, so that a job which went from 1 ms to 3 does not come first."""


class ErrorFilter(Struct, forbid_unknown_fields=True):
    range: str = "hour"


class _FigureFilter(Struct):
    range: str = "hour"
    sort: str = "slower"


class Row(NamedTuple):
    now: JobFigures
    before: JobFigures | None

    def growth(self, figure: str) -> float | None:
        """Returns the figure as a multiple of what it was."""
        new, old = getattr(self.now, figure), getattr(self.before, figure, None)
        return None if new is None or old is None else max(new, _NOISE) / max(old, _NOISE)


def _by(figure: str) -> Callable[[Row], float]:
    return lambda row: -(getattr(row.now, figure) or 0)


_FIGURES = ("runs", "failure_rate", "waiting_median", "waiting_p95", "run_median", "run_p95")
_ORDERS: dict[str, Callable[[Row], float]] = {
    "name": lambda _: 0,
    **{figure: _by(figure) for figure in _FIGURES},
    "slower": lambda row: -(row.growth("run_p95") or 1),
}


async def errors(view: View) -> Response:
    wanted = view.query(ErrorFilter)
    last, _ = _reading.one_of(_charts.RANGES, wanted.range)
    return view.show(
        "errors",
        wanted=wanted,
        ranges=_charts.RANGES,
        groups=await view.stored(view.admin.aerrors(last=last)),
        limits=stored_errors,
    )


async def figures(view: View) -> Response:
    wanted, now = view.query(_FigureFilter), view.service.now()
    order = _reading.one_of(_ORDERS, wanted.sort)
    span = _reading.one_of(RANGES | {_SINCE_RESTART: 0}, wanted.range)
    workers = await view.stored(view.admin.aworkers())
    restart = min((each.started_at.timestamp() for each in workers or ()), default=None)
    start = end_before = periods.floor(now - span, now)
    if not span and restart:  # The period in which they started has runs of both versions.
        end_before = periods.floor(restart, now)
        start = end_before + periods.step_at(restart, now)
    span = span or periods.HOUR * math.ceil(max(now - start, 1) / periods.HOUR)
    start_before = periods.floor(end_before - span, now)
    recent, earlier = await asyncio.gather(
        view.stored(view.admin.afigures(since=moment(start))),
        view.stored(view.admin.afigures(since=moment(start_before), until=moment(end_before))),
    )
    before = {each.name: each for each in earlier or ()}
    rows = [Row(each, before.get(each.name)) for each in recent or ()]
    return view.show(
        "figures",
        wanted=wanted,
        restart=restart and moment(restart),
        rows=None if recent is None else sorted(rows, key=order),
        times=[moment(each) for each in (start_before, end_before, start)],
    )
