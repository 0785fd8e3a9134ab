"""One worker process, one backlog, one measurement."""

import contextlib
import itertools
import os
import signal
import subprocess
import time
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from benchmarks.environments import NODE_MODULES, python
from soak.fleet import confined_to
from sqslab import Lab

WORKERS = Path(__file__).with_name("workers")
_PATIENCE = 300
Entry = str | dict[str, object]


class Result(NamedTuple):
    jobs_per_second: float
    cpu_microseconds: float
    requests: float
    megabytes: float


class Batch(NamedTuple):
    """What a producer sent."""

    jobs_per_second: float
    requests: float
    entries: list[Entry]

    def repeated(self, count: int) -> Iterable[Entry]:
        return itertools.islice(itertools.cycle(self.entries), count)


def environment(lab: Lab) -> dict[str, str]:
    """The lab's variables, and no other that could lead to AWS."""
    return confined_to(lab) | {"SUISHA_BROKER": "sqs", "NODE_PATH": str(NODE_MODULES)}


def suisha_worker(module: str, concurrency: int) -> list[str]:
    return f"{python('suisha')} -m suisha worker {module}:app --concurrency {concurrency}".split()


def table(*heads: str) -> None:
    print(f"\n| {' | '.join(heads)} |\n" + "| --- " * len(heads) + "|", flush=True)


def row(*cells: str) -> None:
    print(f"| {' | '.join(cells)} |", flush=True)


def spread(results: Sequence[Result]) -> tuple[float, str]:
    """Returns the least CPU for a job, and that with the most, in words."""
    times = [each.cpu_microseconds for each in results]
    return min(times), f"{min(times):,.0f} ({max(times):,.0f})"


@contextlib.contextmanager
def running(command: Sequence[str], variables: Mapping[str, str]) -> Iterator[psutil.Popen]:
    process = psutil.Popen(
        command,
        cwd=WORKERS,
        env=variables,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        start_new_session=True,
    )
    try:
        yield process
    finally:
        with contextlib.suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def pace_of(producer: Sequence[str], variables: Mapping[str, str]) -> float:
    return float(subprocess.check_output(producer, cwd=WORKERS, env=variables, timeout=_PATIENCE))


def produce(program: Sequence[str], count: int, *arguments: str, tls: bool = False) -> Batch:
    with Lab(tls=tls) as lab:
        lab.create("default")
        pace = pace_of([*program, str(count), *arguments], environment(lab))
        sent = lab.peek("default")
        if len(sent) != count:
            raise SystemExit(f"{' '.join(program)} sent {len(sent):,} of {count:,}.")
        entries: list[Entry] = [
            {"MessageBody": m["Body"], "MessageAttributes": m.get("MessageAttributes", {})}
            for m in sent
        ]
        return Batch(pace, sum(lab.requests().values()) / count, entries)


def work_through(
    messages: Iterable[Entry],
    command: Sequence[str],
    variables: Mapping[str, str],
    rtt_ms: float,
    queue: str = "default",
    *,
    tls: bool = False,
) -> Result:
    """From the first receive to the last delete, by the server's own ledger."""
    with Lab(tls=tls) as lab:
        lab.create(queue, dead_letters=f"dead-{queue}")
        lab.fill(queue, messages)
        lab.set(rtt_ms=rtt_ms)
        with running(command, environment(lab) | dict(variables)) as worker:
            deadline = time.monotonic() + _PATIENCE
            while not lab.ledger(queue)["received"] and time.monotonic() < deadline:
                if worker.poll() is not None:
                    raise SystemExit(f"{' '.join(command)} ended before it received anything.")
                time.sleep(0.005)
            tree = [worker, *worker.children(recursive=True)]
            cpu = -sum(sum(each.cpu_times()[:2]) for each in tree)
            if not lab.wait_empty(queue, deadline - time.monotonic()):
                raise SystemExit(f"{' '.join(command)} did not finish.")
            cpu += sum(sum(each.cpu_times()[:2]) for each in tree)
            memory = max(each.memory_info().rss for each in tree)
            ledger, requests = lab.ledger(queue), sum(lab.requests().values())
        if lab.ledger(f"dead-{queue}")["left"]:
            raise SystemExit(f"{' '.join(command)} dead-lettered its work.")
    jobs, seconds = ledger["sent"], ledger["last_delete"] - ledger["first_receive"]
    return Result(jobs / seconds, cpu / jobs * 1e6, requests / jobs, memory / 1e6)
