"""One campaign: start the servers and the fleet, inject faults, drain, and judge."""

import contextlib
import sqlite3
import time
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from redislab import Redis
from sqslab import Lab

from . import audit, notes
from .fleet import Fleet, confined_to
from .jobs import QUEUES
from .kinds import ATTEMPTS, LEASE
from .storm import Storm

_PRODUCERS = 4


@dataclass(frozen=True)
class Campaign:
    broker: str
    jobs: int
    seconds: int
    """Over which they are sent."""
    calm: bool = False
    seed: int = 1
    sabotage: str = ""
    lease: int = LEASE
    longest_delay: int = 3

    def run(self, folder: Path) -> tuple[audit.Verdict, Counter[str]]:
        """Returns the verdict, and how often each disruption happened."""
        with contextlib.ExitStack() as stack:
            lab = stack.enter_context(Lab())
            redis = stack.enter_context(Redis()) if self.broker == "sqs" else None
            for queue, dead_letters in QUEUES.items():
                lab.create(queue, dead_letters)
            fleet = stack.enter_context(Fleet(folder, self._variables(folder, lab, redis)))
            fleet.replenish()
            storm = None if self.calm else Storm(self.seed, fleet, redis and lab, redis)
            self._produce(fleet, storm)

            def lying_in(queues: Iterable[str]) -> set[int]:
                bodies = _bodies(queues, lab) if redis else _local_bodies(queues, folder)
                return set(map(audit.number_in, bodies))

            deadline = time.monotonic() + (12 if self.sabotage else 90 + self.seconds * 3)
            while lying_in(QUEUES) and time.monotonic() < deadline:
                fleet.replenish()
                time.sleep(0.5 + self.seconds / 50)
            fleet.stop()
            dead, waiting = lying_in(QUEUES.values()), lying_in(QUEUES)
        freezes, disruptions = (storm.freezes, storm.disruptions) if storm else (None, Counter())
        return audit.judge(notes.read(folder), dead, waiting, freezes, ATTEMPTS), disruptions

    def _produce(self, fleet: Fleet, storm: Storm | None) -> None:
        share = self.jobs // _PRODUCERS
        producers = [
            fleet.start(
                "soak.producer", self.seed, share * n, share, self.seconds, self.longest_delay
            )
            for n in range(_PRODUCERS)
        ]
        while None in [each.poll() for each in producers] or (storm and not storm.has_tried_all):
            fleet.replenish()
            if storm:
                storm.tick()
            time.sleep(0.05)
        if storm:
            storm.end()
        if any(each.returncode for each in producers):
            raise RuntimeError("A producer broke. Its log is in the campaign's folder.")

    def _variables(self, folder: Path, lab: Lab, redis: Redis | None) -> dict[str, str]:
        return confined_to(lab) | {
            "SUISHA_BROKER": "sqs" if redis else f"local:{folder}",
            "SUISHA_STORE": redis.url if redis else "",
            "SOAK_LEASE": str(self.lease),
            "SOAK_MAX_DELAY": "1",
            "SOAK_SABOTAGE": self.sabotage,
        }


def _bodies(queues: Iterable[str], lab: Lab) -> list[str]:
    return [message["Body"] for queue in queues for message in lab.peek(queue)]


def _local_bodies(queues: Iterable[str], folder: Path) -> list[str]:
    query = "SELECT body FROM messages JOIN bodies USING (seq) WHERE queue = ?"
    with contextlib.closing(sqlite3.connect(folder / "broker.sqlite3", timeout=30)) as database:
        return [body for queue in queues for (body,) in database.execute(query, [queue])]
