"""Runs one target, in a process of its own whose memory is capped."""

import importlib
import itertools
import logging
import math
import multiprocessing
import os
import resource
import signal
import time
import traceback
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass, field

import hypothesis

TARGETS = {
    **dict.fromkeys(["jobs", "celery_tasks", "envelopes", "lambda_events"], "messages"),
    "http_replies": "replies",
    **dict.fromkeys(["durations", "rates", "cron_lines", "files"], "typed"),
    "dashboard_requests": "dashboard",
}
MOST_MEMORY = 2**30
MOST_SECONDS = 2
"""Of CPU, for one input. Only a run that is given its length in seconds is held to this."""
_HUNG = 100
_ROUND = 150


@dataclass
class Tally:
    inputs: int = 0
    values: int = 0
    slowest: float = 0
    megabytes: float = 0
    failures: dict[str, str] = field(default_factory=dict)
    """The shortest input for each place that raised."""


def run(name: str, seed: int, *, seconds: float = 0) -> Tally:
    """With no `seconds`, it runs one round, whose inputs the seed decides."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn"), _confine) as child:
        return child.submit(_fuzz, name, seed, seconds).result()


def _confine() -> None:
    for name in [name for name in os.environ if name.startswith(("AWS_", "SUISHA_"))]:
        del os.environ[name]
    os.environ.update(
        AWS_ACCESS_KEY_ID="dummy",
        AWS_SECRET_ACCESS_KEY="dummy",
        AWS_REGION="us-east-1",
        AWS_ENDPOINT_URL="http://127.0.0.1:9",
        AWS_EC2_METADATA_DISABLED="true",
        AWS_CONFIG_FILE=os.devnull,
        NO_PROXY="*",
    )
    resource.setrlimit(resource.RLIMIT_DATA, (MOST_MEMORY, MOST_MEMORY))
    signal.signal(signal.SIGALRM, _give_up)
    logging.basicConfig(filename=os.devnull)  # Each line is still formatted.


def _give_up(*_: object) -> None:
    raise TimeoutError(f"It has hung for {_HUNG} s.")


def _fuzz(name: str, seed: int, seconds: float) -> Tally:
    tally, longest = Tally(), MOST_SECONDS if seconds else math.inf
    with getattr(importlib.import_module(f".{TARGETS[name]}", __package__), name)() as target:

        def attempt(given: object) -> None:
            began = time.process_time()
            signal.alarm(_HUNG)
            try:
                tally.values += target.feed(given)
                took = time.process_time() - began
                tally.slowest = max(tally.slowest, took)
                assert took < longest, f"It took {took:.1f} s."
            except Exception as error:
                place = repr(traceback.extract_tb(error.__traceback__)[-1])
                trace = "".join(traceback.format_exception(error, limit=-6))
                report = f"\nWith {given!r:.600}:\n{trace[-3000:]}"
                tally.failures[place] = min(report, tally.failures.get(place, report), key=len)
            signal.alarm(0)
            tally.inputs += 1

        deadline = time.monotonic() + seconds
        settings = hypothesis.settings(
            max_examples=_ROUND,
            deadline=None,
            database=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        for number in itertools.count():
            test = settings(hypothesis.given(target.inputs)(lambda given: attempt(given)))
            hypothesis.seed(f"{seed} {number}")(test)()
            if time.monotonic() > deadline:
                break
    tally.megabytes = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1000
    return tally
