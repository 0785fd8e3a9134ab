"""What the committers saw, written past Suisha: a line for each fact, never buffered."""

import time
from pathlib import Path
from typing import NamedTuple

LANES = 13
"""A lane runs one transaction at a time. Lane n has the numbers n, n + LANES, and so on."""


class Note(NamedTuple):
    what: str
    """`began`, and then `ended` (as planned) or `failed`; or the straggler's `taken` and `late`."""
    transaction: int
    time: float


def write(what: str, transaction: int) -> None:
    with open(f"notes-{transaction % LANES}", "ab", buffering=0) as file:
        file.write(f"{what},{transaction},{time.monotonic()}\n".encode())


def read(folder: Path, lane: int | str = "*") -> list[Note]:
    lines = (line for path in folder.glob(f"notes-{lane}") for line in path.read_text().split())
    cells = (line.split(",") for line in lines)
    return [Note(what, int(transaction), float(at)) for what, transaction, at in cells]


def count(folder: Path, what: str, lane: int | str = "*") -> int:
    return sum(path.read_text().count(what) for path in folder.glob(f"notes-{lane}"))


def next_in(lane: int) -> int:
    """A committer that replaces a killed one goes on after the last transaction that it began."""
    return max([note.transaction + LANES for note in read(Path(), lane)], default=lane)
