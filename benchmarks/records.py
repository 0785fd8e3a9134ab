"""A store that holds many records and a day of figures, written as workers would write them."""

import random
import time

from suisha import App
from suisha._core import io
from suisha._stores import entries
from suisha._stores.protocol import Update

RECORDS = 1_000_000
NAMES = [f"job_{n}" for n in range(20)]
_SPAN = 7200
_STATUSES = ("success", "success", "failed", "queued")


def id_of(number: int) -> str:
    return f"{number:036}"


def add_records(app: App) -> None:
    """They are spread evenly over two hours. Half have succeeded, and a quarter have failed."""
    store, began = app._wiring.storage("").link.store, time.time() - _SPAN

    def update(number: int) -> Update:
        status, now = _STATUSES[number // len(NAMES) % 4], began + number * _SPAN / RECORDS
        error = f"ValueError: order {number + 1000} has no address" * (status == "failed")
        attempt = entries.AttemptEntry(1, now, "host:1:000000", now, status, error)
        return Update(
            id_of(number),
            entries.bucket(status, "default", NAMES[number % len(NAMES)]),
            entries.rank(status),
            entries.microseconds(now),
            86_400,
            entries.dump(entries.Head(now, f'{{"order":{number},"template":"welcome"}}')),
            entries.dump(entries.Detail(error=error)),
            entries.dump(attempt) * (status != "queued"),
            entries.microseconds(now),
        )

    for start in range(0, RECORDS, 1000):
        io.run(store.write(list(map(update, range(start, start + 1000))), []))


def add_figures(app: App) -> None:
    """For two days, each job runs 200 times a minute or an hour. Its times vary tenfold and more,
    and one run in twenty fails with one of thirty kinds of error."""
    statistics, now, chance = app._wiring.storage("").statistics, time.time(), random.Random(0)

    async def add(moment: float) -> None:
        for name in NAMES:
            for run in range(200):
                waited, ran = chance.lognormvariate(-2, 1.5), chance.lognormvariate(-2, 0.7)
                statistics.add_run(moment, name, "success" if run % 20 else "failed", waited, ran)
                if not run % 20:
                    statistics.add_error(moment, name, "", f"Error: code {chance.randrange(30)}")
        await statistics.flush()

    for seconds in [*range(2 * 86_400, _SPAN, -3600), *range(_SPAN, 0, -60)]:
        io.run(add(now - seconds))
