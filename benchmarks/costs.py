"""The requests that AWS would bill, and memory. docs/performance.md has the method."""

import time

from benchmarks.environments import python
from benchmarks.measure import (
    environment,
    pace_of,
    produce,
    row,
    running,
    suisha_worker,
    table,
    work_through,
)
from sqslab import Lab

JOBS = 40_000
STREAM = "import suisha\nwith suisha.App().stream('default') as stream: next(stream)"


def from_enqueue_to_delete() -> float:
    """The worker is running while the jobs are sent."""
    with Lab() as lab:
        lab.create("default", dead_letters="default-dead")
        lab.set(rtt_ms=10)
        with running(suisha_worker("suisha_jobs", 10), environment(lab)):
            pace_of([python("suisha"), "suisha_jobs.py", str(JOBS)], environment(lab))
            if not lab.wait_empty("default", 120):
                raise SystemExit("The worker did not finish.")
            return sum(lab.requests().values()) / lab.ledger("default")["deleted"]


def idle_minute(command: list[str], settling: float) -> int:
    with Lab() as lab:
        lab.create("default", dead_letters="default-dead")
        with running(command, environment(lab)):
            time.sleep(settling)
            lab.requests(reset=True)
            time.sleep(60)
            return sum(lab.requests().values())


def main() -> None:
    jobs = produce([python("suisha"), "suisha_jobs.py"], 1000)
    slow = work_through(
        jobs.repeated(2000), suisha_worker("suisha_jobs", 4), {"SECONDS": "0.02"}, 10
    )
    table("case", "requests")
    row("a job, from enqueue to delete, under load", f"{from_enqueue_to_delete():.3f}")
    row("a 20 ms job, in a worker at concurrency 4", f"{slow.requests:.3f}")
    row("an idle worker, in a minute", f"{idle_minute(suisha_worker('suisha_jobs', 100), 10)}")
    row("an idle stream, in a minute", f"{idle_minute([python('suisha'), '-c', STREAM], 50)}")
    table("no-op jobs", "MB")
    for count in (JOBS, JOBS * 10):
        result = work_through(jobs.repeated(count), suisha_worker("suisha_jobs", 10), {}, 0)
        row(f"{count:,}", f"{result.megabytes:.1f}")


if __name__ == "__main__":
    main()
