"""Paces each kind of a producer's work on a thread, and goes on where a killed one ended."""

import os
import random
import sys
import threading
import time
import traceback
from collections.abc import Callable, Iterable, Sequence
from functools import partial
from typing import NamedTuple

from ..terms import HOLD

_APART = 10**7
"""Each lane has this many numbers to itself."""


class Lane(NamedTuple):
    send: Callable[[range, random.Random], None]
    share: float
    """Of the campaign's messages."""
    size: int
    """How many it sends in one call."""


def run(lanes: Sequence[Lane]) -> None:
    """The program's arguments give its place among the producers, and the campaign's terms."""
    place, seed, messages, seconds, began = map(int, sys.argv[1:])

    def follow(position: int, lane: Lane) -> None:
        first, count = (place * 100 + position) * _APART, int(messages * lane.share)
        cursor = os.open(f"cursor-{first}", os.O_RDWR | os.O_CREAT)
        for done in range(int(os.read(cursor, 20) or 0), count, lane.size):
            time.sleep(max(began + seconds * done / count - time.time(), 0))
            while os.path.exists(HOLD):
                time.sleep(0.2)
            os.pwrite(cursor, b"%20d" % (done + lane.size), 0)
            numbers = range(first + done, first + min(done + lane.size, count))
            lane.send(numbers, random.Random(f"{seed} {numbers}"))

    side_by_side(partial(follow, *each) for each in enumerate(lanes))


def side_by_side(calls: Iterable[Callable[[], None]]) -> None:
    """An error in any of them ends the process at once, so that the campaign hears of it."""

    def crash(failure: threading.ExceptHookArgs) -> None:
        traceback.print_exception(failure.exc_value)
        os._exit(1)

    threading.excepthook = crash
    threads = [threading.Thread(target=call) for call in calls]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
