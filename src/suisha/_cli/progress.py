"""Progress, on standard error, where that is a terminal."""

import time
from collections.abc import Iterable, Sequence
from contextlib import AbstractContextManager, nullcontext
from typing import TypeVar

from msgspec.structs import asdict
from rich.console import Console
from rich.live import Live
from rich.progress import track
from rich.progress_bar import ProgressBar
from rich.table import Table

from .._admin.dead import DeadLetters
from .._worker.drain import Drain
from .._worker.report import Report, tally

T = TypeVar("T")

_ENDINGS = {
    "empty": "The queues are empty",
    "budget": "The time is up",
    "stopped": "Stopped",
    "limit": "The limit is reached",
}


def shown(drain: Drain) -> AbstractContextManager[object]:
    """On a terminal, one live line below the log."""
    console, began, budget = Console(stderr=True), time.monotonic(), drain.horizon.seconds

    def line() -> Table:
        spent, row = time.monotonic() - began, Table.grid(padding=(0, 2))
        bar = ProgressBar(total=budget, completed=spent, width=20)
        row.add_row(bar, f"{spent:.0f} of {budget:g} s", tally(asdict(drain.report)))
        return row

    if not console.is_terminal:
        return nullcontext()
    piped = not Console().is_terminal  # What jobs print must still go down the pipe.
    return Live(console=console, get_renderable=line, transient=True, redirect_stdout=not piped)


def of_scan(dead: DeadLetters) -> AbstractContextManager[object]:
    def line() -> Table:
        seen, depth = (dead._scan.seen, dead._scan.depth) if dead._scan else (0, 0)
        row = Table.grid(padding=(0, 2))
        row.add_row(ProgressBar(total=depth, completed=seen, width=20), f"{seen:,} of {depth:,}")
        return row

    console = Console(stderr=True)
    if not console.is_terminal:
        return nullcontext()
    return Live(console=console, get_renderable=line, transient=True, redirect_stdout=False)


def over(items: Sequence[T]) -> Iterable[T]:
    console = Console(stderr=True)
    return track(items, "Sending", console=console, transient=True, disable=not console.is_terminal)


def ending(report: Report) -> str:
    return f"{_ENDINGS[report.reason]}: {tally(asdict(report))}."
