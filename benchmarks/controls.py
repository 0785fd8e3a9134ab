"""`debounce` under load, and 100,000 schedules. docs/performance.md has the method."""

import contextlib
import json
import tempfile
import time
from collections.abc import Iterator

from benchmarks.environments import python
from benchmarks.measure import environment, pace_of, row, running, suisha_worker, table
from benchmarks.outbox import verdict
from loopback import free_port
from postgreslab import Postgres
from redislab import Redis
from sqslab import Lab

RATE, SECONDS, SCHEDULES, IDLE_SECONDS = 1000, 10, 100_000, 10
STORES = ("Redis", "PostgreSQL", "SQLite")


@contextlib.contextmanager
def servers(store: str) -> Iterator[tuple[Lab, dict[str, str]]]:
    with contextlib.ExitStack() as stack:
        lab = stack.enter_context(Lab())
        if store == "SQLite":
            url = f"local:{stack.enter_context(tempfile.TemporaryDirectory())}"
        else:
            server = (
                Redis() if store == "Redis" else Postgres(free_port(), durable=True, quiet=True)
            )
            url = stack.enter_context(server).url
        for queue in ("default", "reports"):
            lab.create(queue, dead_letters=f"{queue}-dead")
        yield lab, environment(lab) | {"SUISHA_STORE": url}


def client(variables: dict[str, str], *arguments: object) -> float:
    return pace_of([python("suisha"), "suisha_controls.py", *map(str, arguments)], variables)


def worker(variables: dict[str, str]):
    """It leaves the schedules' jobs in their queue, to be counted."""
    return running([*suisha_worker("suisha_controls", 10), "-q", "default"], variables)


def debounce() -> None:
    table(f"{RATE * SECONDS:,} calls on one key", "calls/s", "messages sent", "at most 20")
    for store in STORES:
        with servers(store) as (lab, variables), worker(variables):
            pace = client(variables, "calls", RATE, SECONDS)
            lab.wait_empty("default", 60)
            sent = lab.ledger("default")["sent"]
        row(store, f"{pace:,.0f}", f"{sent:,.0f}", verdict(sent <= 20))


def schedules() -> None:
    heads = "made a second", "seconds to send", "messages", "distinct ticks", "each once in 60 s"
    table(f"{SCHEDULES:,} schedules, two workers", *heads)
    for store in STORES:
        with servers(store) as (lab, variables):
            pace, began = client(variables, "schedules", SCHEDULES, 1), time.monotonic()
            with worker(variables), worker(variables):
                while lab.ledger("reports")["sent"] < SCHEDULES and time.monotonic() < began + 300:
                    time.sleep(0.2)
                seconds = time.monotonic() - began
                time.sleep(2)
            ids = [json.loads(message["Body"])["id"] for message in lab.peek("reports")]
        is_met = seconds <= 60 and len(ids) == len(set(ids)) == SCHEDULES
        counts = f"{len(ids):,}", f"{len(set(ids)):,}"
        row(store, f"{pace:,.0f}", f"{seconds:.1f}", *counts, verdict(is_met))


def idleness() -> None:
    with servers("Redis") as (_, one), servers("Redis") as (_, many):
        client(one, "schedules", 1, 0)
        client(many, "schedules", SCHEDULES, 0)
        with worker(one) as first, worker(many) as second:
            time.sleep(3)
            before = [sum(each.cpu_times()[:2]) for each in (first, second)]
            time.sleep(IDLE_SECONDS)
            after = [sum(each.cpu_times()[:2]) for each in (first, second)]
    table(f"an idle worker, in {IDLE_SECONDS} s", "1 schedule", f"{SCHEDULES:,} schedules")
    row("CPU ms", *(f"{(b - a) * 1000:.0f}" for a, b in zip(before, after, strict=True)))


if __name__ == "__main__":
    debounce()
    schedules()
    idleness()
