"""What a job costs SQS and the store as workers are added. docs/performance.md has the method."""

import contextlib
import itertools
import time
from collections.abc import Callable, Iterator
from typing import NamedTuple

import psutil

from benchmarks.environments import python
from benchmarks.measure import Batch, environment, produce, row, running, suisha_worker, table
from loopback import free_port
from postgreslab import Postgres
from redislab import Redis
from sqslab import Lab

WORKERS, JOBS_EACH, CONCURRENCY, IDLE_SECONDS = (1, 4, 16), 2000, 10, 10
_TRANSACTIONS = "SELECT sum(xact_commit) FROM pg_stat_database"


class Store(NamedTuple):
    url: str
    port: int
    calls: Callable[[], int]
    """Scripts that Redis has run, or transactions that PostgreSQL has committed."""
    cpu: Callable[[], float]


def cpu_of(pid: int) -> float:
    """It counts the children that have ended, since each connection to PostgreSQL is a process."""
    server, seconds = psutil.Process(pid), 0.0
    for each in server.children():
        with contextlib.suppress(psutil.NoSuchProcess):
            seconds += sum(each.cpu_times()[:2])
    return seconds + sum(server.cpu_times()[:4])


@contextlib.contextmanager
def redis() -> Iterator[Store]:
    with Redis() as server:
        pid = server.client.info()["process_id"]

        def calls() -> int:
            return server.client.info("commandstats").get("cmdstat_evalsha", {}).get("calls", 0)

        yield Store(server.url, server.port, calls, lambda: cpu_of(pid))


@contextlib.contextmanager
def postgres() -> Iterator[Store]:
    port = free_port()
    with Postgres(port, durable=True, quiet=True) as server:
        [(pid,)] = server.ask("SELECT split_part(pg_read_file('postmaster.pid'), chr(10), 1)::int")
        yield Store(
            server.url, port, lambda: int(server.ask(_TRANSACTIONS)[0][0]), lambda: cpu_of(pid)
        )


def measure(count: int, store: Store, jobs: Batch) -> list[str]:
    """The workers idle first, and are then given a backlog, which they work through together."""
    with Lab(tls=True) as lab, contextlib.ExitStack() as stack:
        lab.create("default", dead_letters="default-dead")
        lab.set(rtt_ms=10)
        variables = {"HANDLER": "async", "SECONDS": "0.05", "SUISHA_STORE": store.url}
        command = suisha_worker("suisha_jobs", CONCURRENCY)
        workers = [
            stack.enter_context(running(command, environment(lab) | variables))
            for _ in range(count)
        ]
        time.sleep(3 + count)

        def reading() -> tuple[float, ...]:
            return store.calls(), store.cpu(), sum(lab.requests().values())

        started = reading()
        time.sleep(IDLE_SECONDS)
        idled, most = reading(), [0, 0]
        lab.fill("default", jobs.repeated(total := count * JOBS_EACH))
        for _ in range(600):
            if lab.wait_empty("default", 0.5):
                break
            remotes = itertools.chain.from_iterable(each.net_connections() for each in workers)
            ports = [each.raddr.port == store.port for each in remotes if each.raddr]
            most = [max(most[0], ports.count(False)), max(most[1], ports.count(True))]
        else:
            raise SystemExit("The workers did not finish.")
        time.sleep(1.5)  # The last records are written, and PostgreSQL publishes its counts.
        ended, ledger = reading(), lab.ledger("default")
    calls, cpu, requests = ((b - a) / total for a, b in zip(idled, ended, strict=True))
    idle_calls, idle_cpu, _ = (
        (b - a) / IDLE_SECONDS / count for a, b in zip(started, idled, strict=True)
    )
    return [
        f"{total / (ledger['last_delete'] - ledger['first_receive']):,.0f}",
        *(f"{requests:.3f}", f"{calls:.3f}", f"{cpu * 1e6:.0f}"),
        *(f"{each / count:.1f}" for each in most),
        *(f"{idle_calls:.1f}", f"{idle_cpu * 1000:.1f}"),
    ]


def main() -> None:
    jobs = produce([python("suisha"), "suisha_jobs.py"], max(WORKERS) * JOBS_EACH)
    table(
        *("store", "workers", "jobs/s", "SQS requests per job", "store calls per job"),
        *("store CPU µs per job", "SQS connections per worker", "store connections per worker"),
        *("idle: store calls/s per worker", "idle: store CPU ms/s per worker"),
    )
    for name, open_store in {"Redis": redis, "PostgreSQL": postgres}.items():
        for count in WORKERS:
            with open_store() as store:
                row(name, str(count), *measure(count, store, jobs))


if __name__ == "__main__":
    main()
