"""What a drain shows."""

import time
from contextlib import AbstractContextManager, nullcontext

from msgspec.structs import asdict
from rich.console import Console
from rich.live import Live
from rich.progress_bar import ProgressBar
from rich.table import Table

from .._worker.drain import Drain
from .._worker.report import Report, tally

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


def ending(report: Report) -> str:
    return f"{_ENDINGS[report.reason]}: {tally(asdict(report))}."
