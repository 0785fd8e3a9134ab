"""What the store costs a worker. docs/performance.md has the method."""

import contextlib
import sys
import threading
from collections.abc import Iterator
from statistics import median
from typing import NamedTuple

import psycopg

from benchmarks.environments import python
from benchmarks.measure import (
    Batch,
    Result,
    produce,
    row,
    spread,
    suisha_worker,
    table,
    work_through,
)
from loopback import free_port
from postgreslab import Postgres
from redislab import Redis

RUNS = 5
MOST_CONNECTIONS = 5
_CONNECTIONS = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'suisha'"


class Load(NamedTuple):
    name: str
    jobs: int
    seconds: float
    concurrency: int
    rtt_ms: float
    stores: tuple[str, ...]
    target: float
    """The share of its throughput that a worker must keep with PostgreSQL."""


LOADS = (
    Load("no-op", 100_000, 0, 10, 0, ("none", "Redis", "Redis, down", "PostgreSQL"), 0.5),
    # The records of this many jobs fit in the buffer for outages, so none is skipped.
    Load("short no-op", 20_000, 0, 10, 0, ("none", "Redis, down"), 0),
    Load("I/O", 30_000, 0.05, 200, 10, ("none", "Redis", "PostgreSQL"), 0.9),
)


@contextlib.contextmanager
def counting_connections(server: Postgres) -> Iterator[list[int]]:
    counts, done = [0], threading.Event()

    def count() -> None:
        with psycopg.connect(server.url, autocommit=True) as connection:
            while not done.wait(0.05):
                counts.extend(connection.execute(_CONNECTIONS).fetchone())

    counter = threading.Thread(target=count)
    counter.start()
    try:
        yield counts
    finally:
        done.set()
        counter.join()


def work(load: Load, store: str, jobs: Batch) -> tuple[Result, int]:
    """Returns the result, and the most connections that PostgreSQL had from the worker."""

    def through(url: str) -> Result:
        variables = {"HANDLER": "async", "SECONDS": str(load.seconds), "SUISHA_STORE": url}
        worker = suisha_worker("suisha_jobs", load.concurrency)
        return work_through(jobs.entries[: load.jobs], worker, variables, load.rtt_ms, tls=True)

    def check(recorded: int) -> None:
        if recorded < load.jobs * 0.95:
            raise SystemExit(f"Only {recorded:,} records were written to {store}.")

    if store == "none":
        return through("none"), 0
    if store == "PostgreSQL":
        server = Postgres(free_port(), durable=True, quiet=True)
        with server, counting_connections(server) as counts:
            result = through(server.url)
            check(server.ask("SELECT count(*) FROM suisha_store.records")[0][0])
        return result, max(counts)
    with Redis() as redis:
        if store == "Redis, down":
            redis.stop()
        result = through(redis.url)
        if store == "Redis":
            check(redis.client.dbsize())
    return result, 0


def measure(load: Load, jobs: Batch, runs: int) -> str:
    """Prints the load's table, and returns how PostgreSQL compares with its targets."""
    rounds = [{store: work(load, store, jobs) for store in load.stores} for _ in range(runs)]
    heads = "jobs/s", "of no store", "CPU µs per job (worst)", "of no store", "MB", "connections"
    table(f"store, {load.name}", *heads)
    least = min(each["none"][0].cpu_microseconds for each in rounds)
    shares, connections = {}, {}
    for store in load.stores:
        results, counts = zip(*(each[store] for each in rounds), strict=True)
        pace, _, _, megabytes = map(median, zip(*results, strict=True))
        cpu, words = spread(results)
        connections[store] = max(counts)
        shares[store] = median(
            each[store][0].jobs_per_second / each["none"][0].jobs_per_second for each in rounds
        )
        figures = f"{pace:,.0f}", f"{shares[store]:.0%}", words, f"{cpu / least:.2f}"
        row(store, *figures, f"{megabytes:.0f}", str(connections[store] or ""))
    if not load.target:
        return ""
    is_met = shares["PostgreSQL"] >= load.target and connections["PostgreSQL"] <= MOST_CONNECTIONS
    return (
        f"The target for PostgreSQL, {load.target:.0%} on at most {MOST_CONNECTIONS} connections, "
        f"is {'met' if is_met else 'missed'}."
    )


def main(runs: int = RUNS) -> None:
    jobs = produce([python("suisha"), "suisha_jobs.py"], max(load.jobs for load in LOADS))
    for load in LOADS:
        print(f"\n{measure(load, jobs, runs)}", flush=True)


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
