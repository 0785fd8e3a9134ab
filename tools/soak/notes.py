"""What producers and handlers saw, written past Suisha: a line for each fact, never buffered."""

import functools
import os
from pathlib import Path
from time import time as now  # The storm replaces `time.time` to skew a worker's clock.
from typing import NamedTuple


class Note(NamedTuple):
    time: float
    what: str
    """A producer's `confirmed` or `refused`; or `started`, `snoozed`, `succeeded` or `failed`."""
    number: int
    pid: int
    group: str
    due: float
    """Before which it must not start, or start again."""
    kind: str


def write(what: str, number: int, group: str = "", due: float = 0, kind: str = "") -> None:
    line = f"{now()},{what},{number},{os.getpid()},{group},{due},{kind}\n"
    os.write(_file(), line.encode())


def read(folder: Path) -> list[Note]:
    """In order of time. A kill may have cut a file's last line."""
    lines = (line for path in folder.glob("notes-*") for line in path.read_text().split("\n")[:-1])
    return sorted(
        Note(float(at), what, int(number), int(pid), group, float(due), kind)
        for at, what, number, pid, group, due, kind in (line.split(",") for line in lines)
    )


@functools.cache
def _file() -> int:
    return os.open(f"notes-{os.getpid()}", os.O_WRONLY | os.O_CREAT | os.O_APPEND)
