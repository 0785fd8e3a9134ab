"""What every contender's job does, and how its producer is timed. `SECONDS` is the job's length."""

import asyncio
import contextlib
import os
import sys
import time
from collections.abc import Iterator

SECONDS = float(os.environ.get("SECONDS", 0))
CONCURRENCY = int(os.environ.get("CONCURRENCY", 10))
TEMPLATE = "welcome-" + "x" * 96


def plain(user_id: int, template: str, urgent: bool) -> None:
    if SECONDS:
        time.sleep(SECONDS)


async def awaited(user_id: int, template: str, urgent: bool) -> None:
    if SECONDS:
        await asyncio.sleep(SECONDS)


@contextlib.contextmanager
def producing() -> Iterator[range]:
    """Gives the numbers to enqueue, and prints the pace. Connect first, by sending number 0."""
    count, began = int(sys.argv[1]), time.perf_counter()
    yield range(1, count)
    print((count - 1) / (time.perf_counter() - began))
