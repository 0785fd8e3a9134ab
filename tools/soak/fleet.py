"""The campaign's processes: producers, and three workers that are replaced when they end."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

from sqslab import Lab

_WORKERS = 3
_WORKER = ("suisha", "worker", "soak.jobs:app", "--concurrency", "40", "--grace", "6")


def confined_to(lab: Lab) -> dict[str, str]:
    """Returns this process's variables, changed so that a child can reach no other SQS or store."""
    kept = {k: v for k, v in os.environ.items() if not k.startswith(("AWS_", "SUISHA_"))}
    return kept | lab.env | {"AWS_CONFIG_FILE": os.devnull, "NO_PROXY": "*"}


class Fleet:
    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        self._folder = folder
        paths = [Path(__file__).parents[1], *variables.get("PYTHONPATH", "").split(os.pathsep)]
        path = os.pathsep.join(os.path.abspath(each) for each in paths if each)
        self._variables = {**variables, "PYTHONPATH": path}
        self._started: list[subprocess.Popen[bytes]] = []
        self.workers: list[subprocess.Popen[bytes]] = []

    def __enter__(self) -> "Fleet":
        return self

    def __exit__(self, *_: object) -> None:
        for process in self._started:
            process.kill()
            process.wait()

    def start(self, *arguments: object, **variables: str) -> subprocess.Popen[bytes]:
        with (self._folder / f"log-{len(self._started)}").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *map(str, arguments)],
                cwd=self._folder,
                env=self._variables | variables,
                stdout=log,
                stderr=log,
            )
        self._started.append(process)
        return process

    def replenish(self) -> None:
        self.workers = [worker for worker in self.workers if worker.poll() is None]
        self.workers += [self.start(*_WORKER) for _ in range(_WORKERS - len(self.workers))]

    def stop(self) -> None:
        for worker in self.workers:
            worker.terminate()
        for worker in self.workers:
            worker.wait(60)
