"""Takes `calls RATE SECONDS` or `schedules COUNT LATE`, and prints how many it made a second."""

import asyncio
import sys
import time

from suisha import App
from suisha._core.clock import Clock

app = App()
_DAY, _AT_ONCE = 86_400, 1000


@app.job
def reindex(edit: int) -> None:
    pass


@app.job(queue="reports")
def report(customer: int) -> None:
    pass


async def calls(rate: int, seconds: int) -> int:
    debounced, began = reindex.using(unique="key", debounce=1, debounce_max=5), time.monotonic()
    async with asyncio.TaskGroup() as group:
        for edit in range(rate * seconds):
            await asyncio.sleep(began + edit / rate - time.monotonic())
            group.create_task(debounced.aenqueue(edit))
    return rate * seconds


async def schedules(count: int, late: int) -> int:
    """If `late`, they are made by a clock that is a day behind, and so are all due at once."""
    app._wiring.clock = Clock(lambda: time.time() - late * _DAY, time.monotonic)
    for first in range(0, count, _AT_ONCE):
        numbers = range(first, min(first + _AT_ONCE, count))
        await asyncio.gather(
            *[app.admin.aschedule(f"report-{n}", report.prepare(n), every=_DAY) for n in numbers]
        )
    return count


if __name__ == "__main__":
    work, began = {"calls": calls, "schedules": schedules}[sys.argv[1]], time.monotonic()
    print(asyncio.run(work(*map(int, sys.argv[2:]))) / (time.monotonic() - began))
