"""Import times, and cold starts on Lambda's runtime client. docs/performance.md has the method."""

import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from statistics import median

from benchmarks.measure import WORKERS, environment
from lambdalab import RuntimeApi, sqs_event
from sqslab import Lab

RUNS = 21
EVENT = sqs_event(
    "default",
    [
        {"MessageId": f"{n}", "ReceiptHandle": "r", "Body": '{"id": 7}', "Attributes": {}}
        for n in range(10)
    ],
)


def import_time(module: str, variables: dict[str, str]) -> float:
    code = f"import time; t = time.perf_counter(); import {module}; print(time.perf_counter() - t)"
    return float(subprocess.check_output([sys.executable, "-c", code], env=variables))


def cold_start(module: str, variables: dict[str, str]) -> float:
    with RuntimeApi() as api:
        began = time.time()
        with subprocess.Popen(
            [sys.executable, "-u", "-m", "awslambdaric", f"{module}.handler"],
            cwd=WORKERS,
            env=variables | api.env,
            stdout=subprocess.PIPE,
            text=True,
        ) as function:
            answer = api.invoke(EVENT)
            function.kill()
            output = function.communicate()[0]
    if answer.body != {"batchItemFailures": []}:
        raise SystemExit(f"{module} answered {answer}")
    return min(map(float, re.findall(r"handled ([\d.]+)", output))) - began


def main() -> None:
    cases: dict[str, Callable[[dict[str, str]], float]] = {
        "`import suisha`": partial(import_time, "suisha"),
        "`import boto3`": partial(import_time, "boto3"),
        "cold start, Suisha": partial(cold_start, "suisha_lambda"),
        "cold start, asyncio and msgspec alone": partial(cold_start, "bare_lambda"),
        "cold start, Powertools": partial(cold_start, "powertools_lambda"),
    }
    with Lab() as lab, tempfile.TemporaryDirectory() as bytecode:
        variables = environment(lab) | {"PYTHONPYCACHEPREFIX": bytecode}
        variables.pop("PYTHONDONTWRITEBYTECODE", None)
        # The cases take turns, and the first round only compiles.
        rounds = [[case(variables) for case in cases.values()] for _ in range(RUNS + 1)][1:]
    print("| start | ms |\n| --- | --- |")
    for name, times in zip(cases, zip(*rounds, strict=True), strict=True):
        print(f"| {name} | {median(times) * 1000:.0f} |")


if __name__ == "__main__":
    main()
