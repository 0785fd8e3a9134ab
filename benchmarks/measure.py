"""One worker process, one backlog, one measurement."""

import json
import os
import subprocess
import sys
import time
import uuid
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import psutil

from sqslab import Lab

WORKERS = Path(__file__).with_name("workers")
_PATIENCE = 300


class Result(NamedTuple):
    jobs_per_second: float
    cpu_microseconds: float
    requests: float
    megabytes: float


def environment(lab: Lab) -> dict[str, str]:
    """The lab's variables, and no other that could lead to AWS."""
    kept = {name: v for name, v in os.environ.items() if not name.startswith(("AWS_", "SUISHA_"))}
    return kept | lab.env | {"AWS_CONFIG_FILE": os.devnull, "NO_PROXY": "*"}


def job(number: int) -> str:
    arguments = {"user_id": number, "template": "welcome-" + "x" * 96, "urgent": False}
    return json.dumps({"id": str(uuid.uuid4()), "type": "notify", "payload": json.dumps(arguments)})


def work_through(
    messages: Iterable[str | dict[str, str]],
    command: Sequence[str],
    variables: Mapping[str, str],
    rtt_ms: float,
    queue: str = "default",
) -> Result:
    """From the first receive to the last delete, by the server's own ledger."""
    with Lab() as lab:
        lab.create(queue, dead_letters=f"dead-{queue}")
        lab.fill(queue, messages)
        lab.set(rtt_ms=rtt_ms)
        worker = psutil.Popen(
            [sys.executable, *command],
            cwd=WORKERS,
            env=environment(lab) | dict(variables),
            stderr=subprocess.DEVNULL,
        )
        try:
            deadline = time.monotonic() + _PATIENCE
            while not lab.ledger(queue)["received"] and time.monotonic() < deadline:
                if worker.poll() is not None:
                    raise SystemExit(f"{' '.join(command)} ended before it received anything.")
                time.sleep(0.005)
            cpu = -sum(worker.cpu_times()[:2])
            if not lab.wait_empty(queue, deadline - time.monotonic()):
                raise SystemExit(f"{' '.join(command)} did not finish.")
            cpu += sum(worker.cpu_times()[:2])
            memory = worker.memory_info().rss
            ledger, requests = lab.ledger(queue), sum(lab.requests().values())
        finally:
            worker.kill()
            worker.wait()
        if lab.ledger(f"dead-{queue}")["left"]:
            raise SystemExit(f"{' '.join(command)} dead-lettered its work.")
    jobs, seconds = ledger["sent"], ledger["last_delete"] - ledger["first_receive"]
    return Result(jobs / seconds, cpu / jobs * 1e6, requests / jobs, memory / 1e6)
