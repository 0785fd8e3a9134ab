"""The two workers, and what is done to them: SIGTERM, steady SQS errors, and brief refusals."""

import random
import subprocess
import time
from collections import Counter

from celerylab import WORKERS, Site, kill_group
from soak.storm import DENIABLE

from .flows import GRACE, QUEUES

_RATES = {
    "error_rate": 0.01,
    "throttle_rate": 0.01,
    "lost_request_rate": 0.005,
    "lost_reply_rate": 0.005,
    "entry_failure_rate": 0.02,
    "duplicate_rate": 0.01,
}
_SPARED = {"producer": ["SendMessage"], "celery": ["ReceiveMessage"]}
"""At the first receive that fails, Celery's worker crashes or stops polling, and does no work."""
_LONGEST_START = 60
_LONGEST_STOP = 15
"""Seconds after SIGTERM at which a worker is killed, as a deployment would kill it."""


class Worker:
    """It is started again whenever it ends, and gets SIGTERM some seconds after it is ready."""

    def __init__(self, site: Site, name: str, pool: str, chance: random.Random) -> None:
        self.events: Counter[str] = Counter()
        self._site, self._name, self._pool, self._chance = site, name, pool, chance
        self._ready = site.folder / f"{name}.ready"
        self.has_started = False
        self._start()

    def tick(self, *, calm: bool) -> None:
        now = time.monotonic()
        if self._ready.exists() and not self._stopping:
            self._ready.unlink()
            self.has_started, self._deadline = True, now + self._chance.uniform(4, 10)
        if self._process.poll() is not None or (self._stopping and now > self._deadline):
            if not self._stopping or self._process.returncode is None:
                self.events["killed" if self._stopping else "crashed"] += 1
            kill_group(self._process)
            self._start()
        elif not calm and not self._stopping and now > self._deadline:
            self.events["terminated"] += 1
            self._process.terminate()
            self._stopping, self._deadline = True, now + _LONGEST_STOP

    def _start(self) -> None:
        self._ready.unlink(missing_ok=True)
        flags = ["-c", 8, "-Q", ",".join(QUEUES), "-l", "warning"]
        flags += ["--grace", GRACE] if self._name == "suisha" else []
        self._process: subprocess.Popen[bytes] = self._site.start_worker(
            self._name, "celeryfleet.app:app", self._pool, *flags
        )
        self._stopping, self._deadline = False, time.monotonic() + _LONGEST_START


class Storm:
    def __init__(self, site: Site, pool: str, seed: int) -> None:
        self.workers = {
            name: Worker(site, name, pool, random.Random(f"{seed} {name}")) for name in WORKERS
        }
        self.refusals = 0
        self._lab, self._folder, self._chance = site.lab, site.folder, random.Random(seed)
        self._refusing, self._calm, self._next = False, False, time.monotonic() + 5
        self._lab.set(**_RATES, spared=_SPARED)

    def wait_for_workers(self) -> None:
        """Without this, the one that starts first would do much of a short campaign alone."""
        deadline = time.monotonic() + _LONGEST_START
        while late := [name for name, worker in self.workers.items() if not worker.has_started]:
            if time.monotonic() > deadline:
                raise RuntimeError(f"A worker did not start. See {self._folder / late[0]}.log")
            self.tick()
            time.sleep(0.05)

    def tick(self) -> None:
        for worker in self.workers.values():
            worker.tick(calm=self._calm)
        if not self._calm and time.monotonic() > self._next:
            self._refusing = not self._refusing
            self._lab.set(denied=[DENIABLE[self.refusals % len(DENIABLE)]] * self._refusing)
            self.refusals += not self._refusing
            self._next = time.monotonic() + (0.5 if self._refusing else self._chance.uniform(3, 7))

    def end(self) -> None:
        self._calm = True
        self._lab.set(**dict.fromkeys(_RATES, 0), denied=[])
