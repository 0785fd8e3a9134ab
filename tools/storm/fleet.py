"""The storm's processes. Each has a role, and is replaced whenever it ends before its time."""

import os
import subprocess
import threading
import time
from collections.abc import Mapping
from pathlib import Path

from cryptography.fernet import Fernet

import soak.fleet

from .terms import SKEW

WORKERS = {"steady worker": 0, "early worker": SKEW, "late worker": -SKEW}
"""How far each one's clock is ahead. Only a deploy ends the first, so that its growth shows."""
CELERY = {"AWS_ACCESS_KEY_ID": "celery"}
"""sqslab spares this key, since it is not Celery's own code that is on trial."""
_START = 45
_KEY = {"SUISHA_ENCRYPT": Fernet.generate_key().decode()}
PRODUCERS = {
    "producer": ("producer", {}),
    "encrypting producer": ("producer", _KEY),
    "Celery's producer": ("tasks", CELERY),
}


class Fleet(soak.fleet.Fleet):
    def __init__(self, folder: Path, variables: Mapping[str, str]) -> None:
        super().__init__(folder, variables)
        self.running: dict[str, subprocess.Popen[bytes]] = {}
        self._roles: dict[str, tuple[tuple[object, ...], dict[str, str]]] = {}
        self._started_at: dict[str, float] = {}
        self._lock = threading.RLock()

    @property
    def is_producing(self) -> bool:
        return any(self.running[role].poll() != 0 for role in PRODUCERS)

    def operate(self, command: str) -> None:
        with self._lock:
            process = self.start("storm.work.operator", command, **_KEY)
        if process.wait(600):
            raise RuntimeError(f"The operator could not {command}. See {self._folder}")

    def start_work(self, *terms: int) -> None:
        for place, (role, (module, variables)) in enumerate(PRODUCERS.items()):
            self._keep(role, f"storm.work.{module}", place, *terms, **variables)
        self._keep("operator", "storm.work.operator", "meddle", **_KEY)

    def deploy(self, role: str, release: Path | None = None) -> None:
        """Replaces a worker with one of the checkout, or of the release in that folder."""
        variables = _KEY
        if release:
            variables = {
                "PYTHONPATH": f"{release}{os.pathsep}{self._variables['PYTHONPATH']}",
                "SUISHA_STORE": self._variables["SUISHA_STORE"].partition("?")[0],
            }
        age = "old" if release else "new"
        self._keep(role, "storm.work.worker", age, WORKERS[role], **variables)

    def start_celery(self) -> None:
        command = "celery -A storm.work.tasks:celery worker -c 8 -l warning --without-mingle"
        self._keep("Celery's worker", *command.split(), **CELERY)

    def dismiss(self, role: str) -> None:
        with self._lock:
            self.running.pop(role).kill()

    def replenish(self) -> None:
        with self._lock:
            for role, process in self.running.items():
                if self._has_crashed(role, process):
                    raise RuntimeError(f"The {role}, {process.pid}, broke. See {self._folder}")
                if process.poll() is not None and (process.returncode or role not in PRODUCERS):
                    arguments, variables = self._roles[role]
                    self._keep(role, *arguments, **variables)

    def _has_crashed(self, role: str, process: subprocess.Popen[bytes]) -> bool:
        """A worker that is refused a permission as it starts is meant to stop."""
        is_starting = role in WORKERS and time.monotonic() < self._started_at[role] + _START
        return process.poll() == 1 and not is_starting

    def _keep(self, role: str, *arguments: object, **variables: str) -> None:
        with self._lock:
            if role in self.running:
                self.running[role].terminate()
            self._roles[role], self._started_at[role] = (arguments, variables), time.monotonic()
            self.running[role] = self.start(*arguments, **variables)
