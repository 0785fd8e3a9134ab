"""One Celery app on Celery's worker and on Suisha's. docs/performance.md has the method."""

import argparse
from collections.abc import Callable
from statistics import median
from typing import NamedTuple

from benchmarks.environments import python
from benchmarks.measure import Batch, Result, produce, row, table, work_through

ENVIRONMENT = "suisha-celery"
"""Both workers run in it, so they have the same Celery, kombu and boto3."""


class Load(NamedTuple):
    app: str
    pool: str
    concurrency: int
    counts: tuple[int, int]
    """Tasks for Celery's worker and for Suisha's: a few seconds' worth of each."""
    seconds: float = 0
    rtt_ms: float = 0
    rounds: int = 3


class Pair(NamedTuple):
    celery: float
    suisha: float

    @property
    def ratio(self) -> float:
        return self.suisha / self.celery


class Target(NamedTuple):
    text: str
    is_met: Callable[[float, float], bool]
    """From Suisha's figure and its ratio to Celery's."""


class Case(NamedTuple):
    title: str
    load: Load
    figure: str
    """A field of `Result`."""
    target: Target | None


def ratio_at_most(limit: float) -> Target:
    return Target(f"a ratio of at most {limit}", lambda _, ratio: ratio <= limit)


def ratio_at_least(limit: float) -> Target:
    return Target(f"a ratio of at least {limit}", lambda _, ratio: ratio >= limit)


def at_most(limit: float) -> Target:
    return Target(f"at most {limit}", lambda figure, _: figure <= limit)


THREADS = Load("celery_jobs", "threads", 10, (1500, 20_000))
PROCESSES = Load("celery_jobs", "processes", 10, (1500, 10_000))
WAITING = Load("celery_jobs", "threads", 200, (300, 15_000), seconds=0.05, rtt_ms=10)

CASES = {
    "threads": Case(
        "no-op on threads, CPU µs per task", THREADS, "cpu_microseconds", ratio_at_most(0.2)
    ),
    "processes": Case(
        "no-op on processes, tasks/s", PROCESSES, "jobs_per_second", ratio_at_least(3)
    ),
    "io": Case("I/O on 200 threads, tasks/s", WAITING, "jobs_per_second", ratio_at_least(20)),
    "late": Case(
        "I/O on 200 threads with `acks_late`, requests per task", WAITING, "requests", at_most(0.21)
    ),
    "early-threads": Case(
        "I/O on 200 threads without `acks_late`, requests per task",
        WAITING._replace(app="celery_early_ack", rounds=1),
        "requests",
        at_most(0.3),
    ),
    "early-processes": Case(
        "no-op on processes without `acks_late`, requests per task",
        PROCESSES._replace(app="celery_early_ack", rounds=1),
        "requests",
        None,
    ),
}


def commands(load: Load) -> tuple[str, str]:
    """The arguments to Python that start Celery's worker, and those that start Suisha's."""
    flags = f"--pool {load.pool} --concurrency {load.concurrency}"
    quiet = "--without-gossip --without-mingle --without-heartbeat"
    return (
        f"-m celery -A {load.app} worker {flags} {quiet}",
        f"-m suisha worker {load.app}:app {flags}",
    )


def take_turns(load: Load, tasks: Batch, scale: float) -> list[tuple[Result, Result]]:
    """Celery's result and Suisha's, for each round."""

    def work(arguments: str, count: int) -> Result:
        backlog = tasks.repeated(max(1, round(count * scale)))
        command = [python(ENVIRONMENT), *arguments.split()]
        return work_through(backlog, command, {"SECONDS": f"{load.seconds}"}, load.rtt_ms)

    celery, suisha = zip(commands(load), load.counts, strict=True)
    return [(work(*celery), work(*suisha)) for _ in range(load.rounds)]


def report(case: Case, rounds: list[tuple[Result, Result]]) -> None:
    pairs = [Pair(*(getattr(result, case.figure) for result in each)) for each in rounds]
    celery, suisha = map(median, zip(*pairs, strict=True))
    ratio = median(pair.ratio for pair in pairs)
    verdict = "none"
    if case.target:
        verdict = f"{case.target.text}: {'met' if case.target.is_met(suisha, ratio) else 'missed'}"
    style = ".3f" if case.figure == "requests" else ",.0f"
    row(case.title, f"{celery:{style}}", f"{suisha:{style}}", f"{ratio:.2f}", verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", help=f"any of {', '.join(CASES)}. The default is all")
    parser.add_argument("--scale", type=float, default=1, help="multiplies the number of tasks")
    options = parser.parse_args()
    if unknown := [name for name in options.rows if name not in CASES]:
        parser.error(f'There is no row "{unknown[0]}". The rows are {", ".join(CASES)}.')
    tasks = produce([python(ENVIRONMENT), "celery_jobs.py"], 500)
    table("case", "`celery worker`", "`suisha worker`", "ratio", "target")
    measured = {}
    for case in (CASES[name] for name in options.rows or CASES):
        if case.load not in measured:
            measured[case.load] = take_turns(case.load, tasks, options.scale)
        report(case, measured[case.load])


if __name__ == "__main__":
    main()
