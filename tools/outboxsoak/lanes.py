"""A committer's loop: one transaction after another at a steady pace, until the campaign ends."""

import contextlib
import itertools
import os
import time
import traceback
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor

from . import notes
from .plans import Scope, plan

STOP = "stop"
"""The file that tells the committers to finish."""
_AFTER_FAILURE = 0.2


def numbers(lane: int) -> Iterator[int]:
    """They also end if the campaign's own process does."""
    campaign = int(os.environ["SOAK_PID"])
    for number in itertools.count(notes.next_in(lane), notes.LANES):
        if os.path.exists(STOP) or os.getppid() != campaign:
            return
        yield number


class Turn:
    """One transaction of a lane."""

    def __init__(self, number: int) -> None:
        self.number = number
        self._next = time.monotonic() + float(os.environ["SOAK_INTERVAL"])

    @property
    def plan(self) -> Scope:
        return plan(int(os.environ["SOAK_SEED"]), self.number, float(os.environ["SOAK_PAUSE"]))

    @property
    def rest(self) -> float:
        return max(self._next - time.monotonic(), 0)

    @contextlib.contextmanager
    def noted(self) -> Iterator[None]:
        notes.write("began", self.number)
        try:
            yield
        except Exception as error:
            print(self.number, *traceback.format_exception_only(error), end="", flush=True)
            notes.write("failed", self.number)
            self._next = time.monotonic() + _AFTER_FAILURE
        else:
            notes.write("ended", self.number)


def on_threads(transact: Callable[[Turn], None], lanes: list[str]) -> None:
    def run(lane: str) -> None:
        for turn in map(Turn, numbers(int(lane))):
            with turn.noted():
                transact(turn)
            time.sleep(turn.rest)

    with ThreadPoolExecutor(len(lanes)) as pool:
        list(pool.map(run, lanes))
