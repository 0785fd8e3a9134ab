"""One campaign: three workers and two callers, of which one is killed every hundred calls."""

import contextlib
import itertools
import random
import socket
import time
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from postgreslab import Postgres
from redislab import Redis
from soak.fleet import Fleet, confined_to
from sqslab import Lab

from . import audit

STORES = ("redis", "sqlite", "postgresql")
_WORKER = ("suisha", "worker", "debouncesoak.jobs:app", "--concurrency", "20")
_ROLES = ("worker", "worker", "worker", "caller", "caller")
_PATIENCE = 240


class Campaign(NamedTuple):
    store: str
    rounds: int
    """In each, every process is killed once."""
    seed: int = 1
    sabotage: str = ""

    def run(self, folder: Path) -> tuple[dict[str, list[str]], dict[str, int]]:
        """Returns the faults, and how often each thing happened."""
        with Lab() as lab, _started(self.store, folder) as url:
            lab.create("default", dead_letters="default-dead")
            with Fleet(folder, self._variables(lab, url)) as fleet:
                kills = self._rage(fleet, folder)
                if not lab.wait_empty("default", _PATIENCE):
                    raise RuntimeError(f"The queue did not empty. See {folder}")
        notes = audit.read(folder)
        return audit.judge(notes), audit.tally(notes) | kills

    def _rage(self, fleet: Fleet, folder: Path) -> dict[str, int]:
        chance, numbers = random.Random(self.seed), itertools.count()

        def start(role: str):
            command = _WORKER if role == "worker" else ("debouncesoak.jobs", next(numbers))
            return fleet.start(*command)

        running, kills = list(map(start, _ROLES)), Counter[str]()
        for _ in range(self.rounds):
            for victim in chance.sample(range(len(_ROLES)), len(_ROLES)):
                _await_notes(folder, "called", chance.randrange(40, 160))
                _await_notes(folder, "start", 1)
                running[victim].kill()
                running[victim].wait()
                running[victim] = start(_ROLES[victim])
                kills[f"{_ROLES[victim]}s killed"] += 1
        (folder / "stop").touch()
        for role, process in zip(_ROLES, running, strict=True):
            if role == "caller" and process.wait(_PATIENCE):
                raise RuntimeError("A caller broke.")
        return dict(kills)

    def _variables(self, lab: Lab, store: str) -> dict[str, str]:
        ours = {"SEED": self.seed, "SABOTAGE": self.sabotage}
        return confined_to(lab) | {
            "SUISHA_BROKER": "sqs",
            "SUISHA_STORE": store,
            **{f"SOAK_{name}": str(value) for name, value in ours.items()},
        }


def _await_notes(folder: Path, what: str, more: int) -> None:
    """Kills go by the work and not by the clock, or on a busy machine nothing would start."""

    def count() -> int:
        return sum(path.read_text().count(what) for path in folder.glob("notes-*"))

    enough, deadline = count() + more, time.monotonic() + _PATIENCE
    while count() < enough:
        if time.monotonic() > deadline:
            raise RuntimeError(f"The work has stopped. See {folder}")
        time.sleep(0.1)


@contextlib.contextmanager
def _started(store: str, folder: Path) -> Iterator[str]:
    if store == "sqlite":
        yield f"local:{folder}/store"
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with Redis() if store == "redis" else Postgres(port, quiet=True) as server:
        yield server.url
