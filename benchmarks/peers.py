"""Suisha beside what people would pick instead. docs/performance.md has the method.

Arguments narrow it to the contenders whose names hold one of them.
"""

import random
import sys
from collections.abc import Callable, Mapping, Sequence
from statistics import median
from typing import NamedTuple

from benchmarks import chart
from benchmarks.environments import ROOT, node, python
from benchmarks.measure import Result, produce, row, spread, suisha_worker, table, work_through

RUNS = 5
CLOSEST = "fanferro 0.5"
DOLLARS_PER_MILLION_REQUESTS = 0.40


class Contender(NamedTuple):
    producer: tuple[str, str]
    """Its environment and its program."""
    worker: Callable[[int], list[str]]
    """From the concurrency to the command."""
    counts: tuple[int, int, int]
    """Jobs to enqueue, for the no-op load and for the I/O load: a few seconds' worth of each."""
    concurrency: int = 10
    """For the no-op load."""
    handler: str = "sync"


def module(name: str, arguments: str) -> Callable[[int], list[str]]:
    return lambda concurrency: [python(name), *arguments.format(concurrency).split()]


def suisha(handler: str) -> Contender:
    return Contender(
        ("suisha", "suisha_jobs.py"),
        lambda concurrency: suisha_worker("suisha_jobs", concurrency),
        (30_000, 60_000, 30_000),
        handler=handler,
    )


CONTENDERS = {
    "Suisha, async job": suisha("async"),
    "Suisha, sync job": suisha("sync"),
    "fanferro 0.5": Contender(
        ("fanferro", "fanferro_jobs.py"),
        module("fanferro", "fanferro_jobs.py"),
        (30_000, 60_000, 30_000),
        200,
    ),
    "sqs-consumer 14": Contender(
        ("boto3", "boto3_loop.py"), lambda _: [node(), "sqs_consumer.cjs"], (1000, 30_000, 12_000)
    ),
    "boto3 loop": Contender(
        ("boto3", "boto3_loop.py"), module("boto3", "boto3_loop.py"), (1500, 12_000, 10_000)
    ),
    "Taskiq 0.13": Contender(
        ("taskiq", "taskiq_jobs.py"),
        module(
            "taskiq",
            "-m taskiq worker taskiq_jobs:broker --workers 1 --log-level WARNING "
            "--max-async-tasks {0} --max-prefetch {0}",
        ),
        (3000, 2000, 1500),
    ),
    "Dramatiq 2.2": Contender(
        ("dramatiq", "dramatiq_jobs.py"),
        module("dramatiq", "-m dramatiq dramatiq_jobs --processes 1 --threads {}"),
        (1000, 1500, 300),
    ),
    "Celery 5.7": Contender(
        ("celery", "celery_jobs.py"),
        module(
            "celery",
            "-m celery -A celery_jobs worker --pool threads --concurrency {} "
            "--without-gossip --without-mingle --without-heartbeat",
        ),
        (1000, 1500, 300),
    ),
}


class Round(NamedTuple):
    producing: tuple[float, float]
    """Jobs a second, and requests per job."""
    no_op: Result
    waiting: Result
    plain: Result | None
    """The no-op load without TLS, for Suisha and its closest peer."""


def measure(name: str) -> Round:
    contender = CONTENDERS[name]
    environment, program = contender.producer
    batch = produce([python(environment), program], contender.counts[0], tls=True)

    def work(count: int, concurrency: int, seconds: float, rtt_ms: float, tls: bool) -> Result:
        variables = {"HANDLER": contender.handler, "SECONDS": f"{seconds}"}
        variables["CONCURRENCY"] = f"{concurrency}"
        worker = contender.worker(concurrency)
        return work_through(batch.repeated(count), worker, variables, rtt_ms, tls=tls)

    no_op = contender.counts[1], contender.concurrency, 0, 0
    plain = work(*no_op, False) if name == CLOSEST or name.startswith("Suisha") else None
    return Round(
        batch[:2], work(*no_op, True), work(contender.counts[2], 200, 0.05, 10, True), plain
    )


def over_tls(rounds: Mapping[str, Sequence[Round]]) -> None:
    table(
        *("", "no-op jobs/s", "CPU µs per job (worst)", "I/O jobs/s"),
        *("worker requests per job", "enqueued/s", "MB", "$ per million jobs"),
    )
    bars = {}
    for name, own in rounds.items():
        sent, sends = max(each.producing for each in own)
        cpu, words = spread([each.no_op for each in own])
        waiting, sends_itself = max(each.waiting for each in own), name != "sqs-consumer 14"
        bars[name] = cpu, waiting.jobs_per_second
        row(
            name,
            f"{max(each.no_op.jobs_per_second for each in own):,.0f}",
            words,
            f"{waiting.jobs_per_second:,.0f}",
            f"{waiting.requests:.2f}",
            f"{sent:,.0f}" * sends_itself,
            f"{median(max(each.no_op.megabytes, each.waiting.megabytes) for each in own):.0f}",
            f"{(sends + waiting.requests) * DOLLARS_PER_MILLION_REQUESTS:.2f}" * sends_itself,
        )
    if len(rounds) == len(CONTENDERS):
        titles = "CPU µs per no-op job: less is better", "I/O jobs a second: the limit is 4,000"
        (ROOT / "docs" / "performance.svg").write_text(chart.panels(titles, bars), "utf-8")


def beside_the_closest(rounds: Mapping[str, Sequence[Round]]) -> None:
    cpus = {
        name: [spread([r.no_op for r in own]), spread([r.plain for r in own if r.plain])]
        for name, own in rounds.items()
        if own[0].plain
    }
    table("CPU µs per no-op job", "TLS (worst)", "of fanferro's", "plain (worst)", "of fanferro's")
    for name, own in cpus.items():
        pairs = zip(own, cpus[CLOSEST], strict=True)
        row(
            name,
            *(cell for (cpu, words), (least, _) in pairs for cell in (words, f"{cpu / least:.2f}")),
        )


def on_this_python() -> None:
    """The contenders need Python 3.12, and `make` may be running on 3.11."""
    jobs = produce([sys.executable, "suisha_jobs.py"], 30_000).entries
    worker = [sys.executable, *suisha_worker("suisha_jobs", 200)[1:]]
    table(f"Python {sys.version.split()[0]}", "I/O jobs/s")
    for handler in ("async", "sync"):
        variables = {"HANDLER": handler, "SECONDS": "0.05"}
        best = max(work_through(jobs, worker, variables, 10, tls=True) for _ in range(RUNS))
        row(f"Suisha, {handler} job", f"{best.jobs_per_second:,.0f}")


def main() -> None:
    names = [name for name in CONTENDERS if any(part in name for part in sys.argv[1:] or [""])]
    rounds: dict[str, list[Round]] = {name: [] for name in names}
    for seed in range(RUNS):
        for name in random.Random(seed).sample(names, len(names)):
            rounds[name].append(measure(name))
    over_tls(rounds)
    if CLOSEST in rounds:
        beside_the_closest(rounds)
    if not sys.argv[1:]:
        on_this_python()


if __name__ == "__main__":
    main()
