"""The campaign's processes: producers, and three workers that are replaced when they end."""

import os
import subprocess
import sys
from collections.abc import Mapping
from pathlib import Path

_WORKERS = 3
_WORKER = ("suisha", "worker", "soak.jobs:app", "--concurrency", "40", "--grace", "6")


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

    def start(self, *arguments: object) -> subprocess.Popen[bytes]:
        with (self._folder / f"log-{len(self._started)}").open("w") as log:
            process = subprocess.Popen(
                [sys.executable, "-m", *map(str, arguments)],
                cwd=self._folder,
                env=self._variables,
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
