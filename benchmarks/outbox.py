"""The outbox, on one durable PostgreSQL server. docs/performance.md has the method.

Name some of `transaction`, `promptness`, `relay` and `procrastinate` to run only those.
"""

import contextlib
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from statistics import median, quantiles

import psycopg

from benchmarks.environments import python
from benchmarks.measure import WORKERS, environment, row, running, table
from postgreslab import Postgres
from sqslab import Lab

PACES = {"10 to 80 ms between commits": (400, 0.01, 0.08), "2 to 4 ms": (2000, 0.002, 0.004)}
"""The jobs that are timed, and the shortest and longest pause before each."""
SMALL_BACKLOG, LARGE_BACKLOG = 40_000, 1_000_000
PRODUCERS, JOBS_EACH = 4, 1000
PROCRASTINATE_SET_UPS = [(1, 10, "never"), (1, 100, "successful"), (2, 10, "never")]
"""Its workers, the concurrency of each, and which finished jobs they delete."""
_PATIENCE = 120


class Bench:
    """An empty SQS, and the database with an empty outbox."""

    def __init__(self, database: Postgres, lab: Lab, notes: Path) -> None:
        self.database, self.lab, self.notes = database, lab, notes
        ours = {"DATABASE": database.url, "HANDLER": "async", "NOTES": str(notes)}
        self.variables = environment(lab) | ours
        lab.create("default", dead_letters="default-dead")
        database.ask("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        database.ask("CREATE TABLE orders (id bigserial PRIMARY KEY, note text)")
        self.run(suisha("outbox_sqlalchemy.py", "set-up"))

    def run(self, command: Sequence[str]) -> str:
        return subprocess.check_output(
            command, cwd=WORKERS, env=self.variables, text=True, timeout=_PATIENCE
        )

    def count(self, what: str) -> float:
        return self.lab.ledger("default")[what]


@contextlib.contextmanager
def fresh(database: Postgres) -> Iterator[Bench]:
    with Lab() as lab, tempfile.TemporaryDirectory() as folder:
        yield Bench(database, lab, Path(folder, "notes"))


def suisha(*arguments: str) -> list[str]:
    return [python("suisha-outbox"), *arguments]


def worker() -> list[str]:
    return suisha("-m", "suisha", "worker", "outbox_sqlalchemy:app", "--concurrency", "10")


def wait_until(condition: Callable[[], object], what: str) -> float:
    """Returns the time at which it held."""
    deadline = time.monotonic() + _PATIENCE
    while not condition():
        if time.monotonic() > deadline:
            raise SystemExit(f"Gave up waiting for {what}.")
        time.sleep(0.02)
    return time.perf_counter()


def verdict(is_met: bool) -> str:
    return "met" if is_met else "missed"


def transaction(database: Postgres) -> None:
    table("transaction", "µs with an insert", "µs with an enqueue", "ratio", "at most 1.5")
    for name, program in {
        "SQLAlchemy session": ("outbox_sqlalchemy.py", "session"),
        "SQLAlchemy connection": ("outbox_sqlalchemy.py", "connection"),
        "Django": ("outbox_django.py",),
    }.items():
        with fresh(database) as bench:
            plain, enqueuing, ratio = map(float, bench.run(suisha(*program)).split())
            [[orders]] = database.ask("SELECT COUNT(*) FROM orders")
            if bench.count("sent") * 3 != orders:
                raise SystemExit(f"{name} did not send each of its jobs once.")
        times = f"{plain * 1e6:,.0f}", f"{enqueuing * 1e6:,.0f}"
        row(name, *times, f"{ratio:.2f}", verdict(ratio <= 1.5))


def promptness(database: Postgres) -> None:
    """The clock starts at the enqueue, which is the last thing before the commit."""
    table("from the commit to the job's start", "median ms", "p99 ms", "both within 50")
    for name, (jobs, shortest, longest) in PACES.items():
        count = jobs + jobs // 10  # The first are a warm-up.
        with fresh(database) as bench, running(worker(), bench.variables):
            wait_until(lambda: bench.lab.requests().get("ReceiveMessage"), "the worker")
            pace = map(str, (count, shortest, longest))
            bench.run(suisha("outbox_sqlalchemy.py", "now-and-then", *pace))
            wait_until(lambda count=count: bench.count("deleted") == count, "the jobs")
            waits = [float(line) * 1000 for line in bench.notes.read_text().split()][-jobs:]
        p99 = quantiles(waits, n=100)[-1]
        row(name, f"{median(waits):.1f}", f"{p99:.1f}", verdict(p99 <= 50))


def relay(database: Postgres) -> None:
    """Until ANALYZE, the planner has the statistics of an outbox that is all but empty."""

    def fill(count: int) -> None:
        database.ask(
            "INSERT INTO suisha_outbox "
            "(app, size, message, created_at, available_at, attempts, refusals) "
            "SELECT app, size, message, created_at, available_at + n / 1e6, 0, 0 "
            f"FROM sample, generate_series(1, {count}) n"
        )
        database.ask("CHECKPOINT")

    def measure(name: str) -> None:
        command = suisha("-m", "suisha", "outbox", "relay", "--app", "outbox_sqlalchemy:app")
        before = bench.count("sent")
        bench.lab.requests(reset=True)
        with running(command, bench.variables):
            began = wait_until(lambda: bench.count("sent") > before, "the relay's first row")
            first = bench.count("sent")
            ended = wait_until(lambda: bench.count("sent") >= before + SMALL_BACKLOG, "the relay")
            pace = (bench.count("sent") - first) / (ended - began)
        requests = sum(bench.lab.requests().values()) / (bench.count("sent") - before)
        row(
            name, f"{pace:,.0f}", verdict(pace >= 5000), f"{requests:.3f}", verdict(requests < 0.11)
        )

    table("a relay, with", "rows/s", "at least 5,000", "requests per row", "full batches")
    for count in (SMALL_BACKLOG, LARGE_BACKLOG):
        with fresh(database) as bench:
            database.ask("ALTER TABLE suisha_outbox SET (autovacuum_enabled = false)")
            fill(1)
            database.ask("ANALYZE suisha_outbox")
            fill(count - 1)
            measure(f"{count:,} rows waiting")
            if count == LARGE_BACKLOG:
                database.ask("ANALYZE suisha_outbox")
                measure("the rest of them, after ANALYZE")


def jobs_per_second(bench: Bench, producer: Sequence[str], is_idle: Callable[[], object]) -> float:
    """From the cue to the producers, which are warm, until the last job has finished."""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True, "bufsize": 1}
    with contextlib.ExitStack() as stack:
        producers = [
            stack.enter_context(
                subprocess.Popen(producer, cwd=WORKERS, env=bench.variables, **pipes)
            )
            for _ in range(PRODUCERS)
        ]

        def hear(word: str) -> None:
            if any(each.stdout.readline().strip() != word for each in producers):
                raise SystemExit(f"{' '.join(producer)} broke.")

        hear("ready")
        wait_until(is_idle, "the workers")
        began = time.perf_counter()
        for each in producers:
            print(JOBS_EACH, file=each.stdin)
        hear("done")
        return PRODUCERS * JOBS_EACH / (wait_until(is_idle, "the jobs") - began)


def suishas_pace(database: Postgres) -> float:
    with (
        fresh(database) as bench,
        running(worker(), bench.variables),
        psycopg.connect(database.url, autocommit=True) as connection,
    ):

        def is_idle() -> bool:
            [orders] = connection.execute("SELECT COUNT(*) FROM orders").fetchone()
            return bench.count("deleted") >= orders

        return jobs_per_second(bench, suisha("outbox_sqlalchemy.py", "on-cue"), is_idle)


def procrastinates_pace(database: Postgres, workers: int, concurrency: int, delete: str) -> float:
    program = [python("procrastinate"), "procrastinate_jobs.py"]
    unfinished = "SELECT 1 FROM procrastinate_jobs WHERE status != 'succeeded' LIMIT 1"
    with (
        fresh(database) as bench,
        psycopg.connect(database.url, autocommit=True) as connection,
        contextlib.ExitStack() as stack,
    ):
        bench.run([*program, "set-up"])
        variables = bench.variables | {"CONCURRENCY": str(concurrency)}
        for _ in range(workers):
            stack.enter_context(running([*program, "work", delete], variables))
        started = "SELECT COUNT(*) FROM procrastinate_workers"
        wait_until(lambda: database.ask(started) == [(workers,)], "Procrastinate's workers")
        return jobs_per_second(bench, program, lambda: not connection.execute(unfinished).rowcount)


def procrastinate(database: Postgres) -> None:
    table("from transaction to finished job", "jobs/s", "more than Procrastinate's best")
    theirs = []
    for workers, concurrency, delete in PROCRASTINATE_SET_UPS:
        theirs.append(procrastinates_pace(database, workers, concurrency, delete))
        name = f"Procrastinate, {workers} x concurrency {concurrency}, delete_jobs={delete}"
        row(name, f"{theirs[-1]:,.0f}", "")
    ours = suishas_pace(database)
    row("Suisha, 1 x concurrency 10", f"{ours:,.0f}", verdict(ours > max(theirs)))


def main(names: Sequence[str]) -> None:
    parts = {part.__name__: part for part in (transaction, promptness, relay, procrastinate)}
    if unknown := set(names) - set(parts):
        raise SystemExit(f"There is no part {min(unknown)}. Choose from: {', '.join(parts)}")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with Postgres(port, durable=True, quiet=True) as database:
        for name in names or parts:
            parts[name](database)


if __name__ == "__main__":
    main(sys.argv[1:])
