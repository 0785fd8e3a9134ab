"""Workflows, beside their peers and at scale. docs/performance.md has the method.

Name some of `peers`, `requests` and `scale` to run only those. Temporal takes part if its command,
`temporal`, is on the PATH. conda-forge has it as `temporalio-cli`.
"""

import contextlib
import random
import shutil
import subprocess
import sys
import time
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from statistics import median
from typing import NamedTuple

import psutil

from benchmarks.environments import python
from benchmarks.measure import WORKERS, environment, row, running, suisha_worker, table
from benchmarks.outbox import verdict, wait_until
from loopback import free_port
from postgreslab import Postgres
from redislab import Redis
from sqslab import Lab

ROUNDS, CONCURRENCY, DBOS_CONCURRENCY = 3, 50, 50
LOADS = {
    "one workflow of 200 steps": ("chain", 1, 200),
    "300 workflows of 5 steps": ("chain", 300, 5),
    "a map of 2,000 children": ("fan", 1, 2000),
}
SIZES = {"chain": (10, 1000, 10_000), "fan": (10, 10_000, 100_000)}
UNITS = {"chain": "steps", "fan": "children"}
SLEEPERS, IDLE_SECONDS = 100_000, 20
LINEAR = 15
"""The most that ten times the work may cost, as a multiple."""
TEMPORAL_SETTINGS = (
    "frontend.enableServerVersionCheck=false",
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=10000",  # The default of 20 paces a chain of steps.
    "limit.numPendingActivities.error=10000",
)
_PATIENCE = 600


class Contender(NamedTuple):
    """A running worker, and its client's command."""

    worker: psutil.Popen
    client: Sequence[str]
    variables: Mapping[str, str]
    lab: Lab | None = None
    redis: Redis | None = None

    def run(self, *arguments: object) -> list[float]:
        command = [*self.client, *map(str, arguments)]
        said = subprocess.check_output(command, cwd=WORKERS, env=self.variables, timeout=_PATIENCE)
        return list(map(float, said.split()))

    def cpu(self) -> float:
        return sum(self.worker.cpu_times()[:2])


class Cost(NamedTuple):
    """Of a workflow that works, waits, and is woken once."""

    seconds: float
    cpu: float
    megabytes: float
    wake: float


@contextlib.contextmanager
def sqs_and_redis() -> Iterator[tuple[Lab, Redis]]:
    with Lab() as lab, Redis(options=["--appendonly", "yes"]) as redis:
        lab.create("default", dead_letters="default-dead")
        yield lab, redis


@contextlib.contextmanager
def suisha(database: Postgres | None = None) -> Iterator[Contender]:
    """Its store is Redis, unless there is a database."""
    if database:
        database.ask("DROP SCHEMA IF EXISTS suisha_store CASCADE")
    with sqs_and_redis() as (lab, redis):
        variables = environment(lab) | {"SUISHA_STORE": (database or redis).url}
        with running(suisha_worker("suisha_flows", CONCURRENCY), variables) as worker:
            wait_until(lambda: lab.requests().get("ReceiveMessage"), "Suisha's worker")
            yield Contender(worker, [python("suisha"), "suisha_flows.py"], variables, lab, redis)


@contextlib.contextmanager
def dbos(database: Postgres) -> Iterator[Contender]:
    database.ask("DROP SCHEMA IF EXISTS dbos CASCADE")
    program = [python("dbos"), "dbos_flows.py"]
    variables = {"DATABASE": database.url, "CONCURRENCY": str(DBOS_CONCURRENCY)}
    with running([*program, "work"], variables) as worker:
        wait_until(lambda: database.ask("SELECT to_regclass('dbos.queues')")[0][0], "DBOS's tables")
        wait_until(lambda: database.ask("SELECT 1 FROM dbos.queues"), "DBOS's queue")
        yield Contender(worker, program, variables)


@contextlib.contextmanager
def temporal(command: str, *, local: bool = False) -> Iterator[Contender]:
    port, program = free_port(), [python("temporal"), "temporal_flows.py"]
    variables = {
        "TEMPORAL": f"127.0.0.1:{port}",
        "TEMPORAL_VERSION_CHECK_DISABLED": "1",
        "LOCAL": "1" * local,
    }
    options = ["--disable-config-file", "--log-level", "never"]
    server = [command, *f"server start-dev --headless --ip 127.0.0.1 --port {port}".split()]
    server += [f"--dynamic-config-value={setting}" for setting in TEMPORAL_SETTINGS]
    probe = [command, "workflow", "count", "--address", variables["TEMPORAL"], *options]
    ask = partial(subprocess.run, probe, env=variables, capture_output=True, timeout=_PATIENCE)
    with running([*server, *options], variables):
        wait_until(lambda: ask().returncode == 0, "Temporal's server")
        with running([*program, "work"], variables) as worker:
            yield Contender(worker, program, variables)


@contextlib.contextmanager
def celery() -> Iterator[Contender]:
    interpreter = python("celery-redis")
    work = "-m celery -A celery_flows worker --pool solo --without-mingle --without-gossip"
    with sqs_and_redis() as (lab, redis):
        variables = environment(lab) | {"REDIS": redis.url}
        with running([interpreter, *work.split(), "--without-heartbeat"], variables) as worker:
            yield Contender(worker, [interpreter, "celery_flows.py"], variables)


def peers(database: Postgres) -> None:
    ours = {"Suisha, Redis": suisha, "Suisha, PostgreSQL": partial(suisha, database)}
    theirs = {"DBOS, PostgreSQL": partial(dbos, database), "Celery's canvas, Redis": celery}
    unsaved = {}  # A local activity's result is not saved before the next one starts.
    if command := shutil.which("temporal"):
        theirs["Temporal, dev server"] = partial(temporal, command)
        unsaved["Temporal, local activities (not compared)"] = partial(
            temporal, command, local=True
        )
    else:
        print("\nTemporal is left out, because `temporal` is not on the PATH.")
    contenders = ours | theirs | unsaved
    loads = [":".join(map(str, load)) for load in LOADS.values()]
    steps = [count * size for _, count, size in LOADS.values()]
    rounds = {name: [] for name in contenders}
    for _ in range(ROUNDS):
        for name in random.sample(list(contenders), len(contenders)):
            with contenders[name]() as contender:
                seconds = contender.run(*loads)
            rounds[name].append([n / each for n, each in zip(steps, seconds, strict=True)])
    paces = {name: list(map(median, zip(*each, strict=True))) for name, each in rounds.items()}
    table("no-op steps/s", *LOADS)
    for name, figures in paces.items():
        row(name, *(f"{pace:,.0f}" for pace in figures))
    best = list(map(max, *(paces[name] for name in theirs)))
    for name, rival, their_paces, target in (
        ("Suisha, Redis", "the best peer", best, 5),
        ("Suisha, PostgreSQL", "DBOS", paces["DBOS, PostgreSQL"], 2),
    ):
        ratios = [a / b for a, b in zip(paces[name], their_paces, strict=True)]
        cells = (f"{ratio:.1f}, {verdict(ratio >= target)}" for ratio in ratios)
        row(f"{name}, to {rival}: at least {target}", *cells)


def requests(_: Postgres) -> None:
    """What a large workflow needs beyond a small one, from the client and the worker together."""

    def count(kind: str, size: int) -> int:
        with suisha() as ours:
            ours.run(f"{kind}:1:{size}")
            ours.lab.wait_empty("default", _PATIENCE)
            return sum(ours.lab.requests().values())

    table("SQS requests", "with 10", "with 10,000", "for each one more", "target", "")
    for kind, target in {"fan": 0.35, "chain": 0}.items():
        few, many = count(kind, 10), count(kind, 10_000)
        each = round((many - few) / (10_000 - 10), 3)
        figures = f"{few:,}", f"{many:,}", f"{each:z.3f}"
        row(UNITS[kind], *figures, f"at most {target}", verdict(each <= target))


def grow(ours: Contender, kind: str, size: int) -> Cost:
    peak, cpu = 0, ours.cpu()
    with ThreadPoolExecutor() as pool:
        run = pool.submit(ours.run, "wake", kind, size)
        while not run.done():
            peak = max(peak, ours.worker.memory_info().rss)
            time.sleep(0.01)
    seconds, wake = run.result()
    return Cost(seconds, ours.cpu() - cpu, peak / 1e6, wake)


def growth(database: Postgres) -> None:
    """Memory is judged by what it adds to the smallest case, taken as 1 MB at least."""
    heads = "seconds", "worker's CPU seconds", "worker's peak MB", "ms for a wake"
    table("one workflow", *heads)
    for store, server in {"Redis": None, "PostgreSQL": database}.items():
        for kind, sizes in SIZES.items():
            with suisha(server) as ours:
                costs = [grow(ours, kind, size) for size in sizes]
            for size, (seconds, cpu, megabytes, wake) in zip(sizes, costs, strict=True):
                figures = f"{seconds:.2f}", f"{cpu:.2f}", f"{megabytes:.0f}", f"{wake * 1000:,.0f}"
                row(f"{store}, {size:,} {UNITS[kind]}", *figures)
            base = costs[0].megabytes
            small, large = (c._replace(megabytes=max(c.megabytes - base, 1)) for c in costs[1:])
            ratios = [a / b for a, b in zip(large, small, strict=True)]
            cells = (f"{ratio:.1f}, {verdict(ratio <= LINEAR)}" for ratio in ratios)
            row(f"growth at ten times: at most {LINEAR}", *cells)


def idleness() -> None:
    """Each worker has put its own workflows to sleep, and both are watched at the same time."""

    def spent(ours: Contender) -> tuple[float, int, int]:
        commands = ours.redis.client.info("stats")["total_commands_processed"]
        return ours.cpu() * 1000, commands, sum(ours.lab.requests().values())

    with suisha() as one, suisha() as many:
        many.run("sleep", SLEEPERS)
        one.run("sleep", 1)
        time.sleep(2)
        before = spent(one), spent(many)
        time.sleep(IDLE_SECONDS)
        after = spent(one), spent(many)
    heads = "1 asleep", f"{SLEEPERS:,} asleep", "no more, within a quarter or one count"
    table(f"an idle worker, in {IDLE_SECONDS} s", *heads)
    for n, (name, tick) in enumerate(
        {"CPU ms": 10, "Redis commands": 1, "SQS requests": 1}.items()
    ):
        few, lots = (end[n] - start[n] for start, end in zip(before, after, strict=True))
        row(name, f"{few:,.0f}", f"{lots:,.0f}", verdict(lots <= max(few * 1.25, few + tick)))


def scale(database: Postgres) -> None:
    growth(database)
    idleness()


def main(names: Sequence[str]) -> None:
    parts = {part.__name__: part for part in (peers, requests, scale)}
    if unknown := set(names) - set(parts):
        raise SystemExit(f"There is no part {min(unknown)}. Choose from: {', '.join(parts)}")
    with Postgres(free_port(), durable=True, quiet=True) as database:
        for name in names or parts:
            parts[name](database)


if __name__ == "__main__":
    main(sys.argv[1:])
