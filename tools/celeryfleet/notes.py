"""What each process did, written past both workers: a line for each fact, never buffered."""

from pathlib import Path
from typing import NamedTuple

from .flows import Step

_FILE = "notes"


class Note(NamedTuple):
    who: str
    what: str
    """`sending`; `ran`, when a step's work is done; or `failed`, which is of a whole task."""
    step: Step


def write(who: str, what: str, step: Step) -> None:
    with open(_FILE, "ab", buffering=0) as file:
        file.write(f"{who},{what},{step.id},{step.retry}\n".encode())


def read(folder: Path) -> list[Note]:
    """In the order in which they were written."""
    lines = (line.split(",") for line in (folder / _FILE).read_text().splitlines())
    return [Note(who, what, Step(name, int(retry))) for who, what, name, retry in lines]
