"""Paces each kind of a producer's work on a thread, and goes on where a killed one ended."""

import os
import random
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import NamedTuple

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
        first, count = (place * 10 + position) * _APART, int(messages * lane.share)
        cursor = os.open(f"cursor-{first}", os.O_RDWR | os.O_CREAT)
        for done in range(int(os.read(cursor, 20) or 0), count, lane.size):
            time.sleep(max(began + seconds * done / count - time.time(), 0))
            os.pwrite(cursor, b"%20d" % (done + lane.size), 0)
            numbers = range(first + done, first + done + lane.size)
            lane.send(numbers, random.Random(f"{seed} {numbers}"))

    with ThreadPoolExecutor(len(lanes)) as threads:
        list(threads.map(follow, range(len(lanes)), lanes))
