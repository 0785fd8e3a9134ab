"""The embedded broker and its store, beside Huey on SQLite. docs/performance.md has the method."""

import contextlib
import os
import sqlite3
import tempfile
import time
from collections.abc import Sequence
from statistics import median

from benchmarks.environments import python
from benchmarks.measure import pace_of, row, running, suisha_worker, table

JOBS, RUNS = 20_000, 3


def paces(
    producer: Sequence[str], worker: Sequence[str], file: str, rows: str
) -> tuple[float, float]:
    """Jobs a second in and out. The latter runs from the first row's going to the last one's."""
    with tempfile.TemporaryDirectory() as folder:
        variables = {"FOLDER": folder, "SUISHA_BROKER": f"local:{folder}", "PATH": os.defpath}
        enqueued = pace_of(producer, variables)
        database = sqlite3.connect(os.path.join(folder, file), timeout=30)

        def moment_when_fewer_than(count: int) -> tuple[float, int]:
            deadline, query = time.monotonic() + 120, f"SELECT count(*) FROM {rows}"
            while (left := database.execute(query).fetchone()[0]) >= count:
                if time.monotonic() > deadline:
                    raise SystemExit(f"{' '.join(worker)} did not finish.")
                time.sleep(0.02)
            return time.monotonic(), left

        with contextlib.closing(database), running(worker, variables):
            (began, left), (ended, _) = moment_when_fewer_than(JOBS), moment_when_fewer_than(1)
    return enqueued, left / (ended - began)


def main() -> None:
    ours = [python("suisha"), "suisha_jobs.py", str(JOBS)]
    worker = suisha_worker("suisha_jobs", 10), "broker.sqlite3", "messages"
    huey = [python("huey"), "-m", "huey.bin.huey_consumer", "huey_jobs.huey", "--quiet"]
    theirs, unsynced = [python("huey"), "huey_jobs.py", str(JOBS)], ["env", "UNSYNCED=1"]
    cases = {
        "Suisha, `enqueue_many`": (ours, *worker),
        "Suisha, `enqueue`": ([*ours, "singly"], *worker),
        "Huey 3.5": (theirs, huey, "huey.sqlite3", "task"),
        "Huey 3.5, `fsync=False`": (
            [*unsynced, *theirs],
            [*unsynced, *huey],
            "huey.sqlite3",
            "task",
        ),
    }
    rounds = [[paces(*case) for case in cases.values()] for _ in range(RUNS)]
    table("", "enqueued/s", "no-op jobs/s")
    for name, results in zip(cases, zip(*rounds, strict=True), strict=True):
        row(name, *(f"{median(each):,.0f}" for each in zip(*results, strict=True)))


if __name__ == "__main__":
    main()
