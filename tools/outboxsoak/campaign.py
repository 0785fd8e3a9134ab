"""One campaign: start the servers and the fleet, inject faults, let the relays finish, judge."""

import os
import re
import time
from collections import Counter
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from soak.fleet import confined_to
from sqslab import Lab

from . import audit, databases, notes
from .databases import Database
from .fleet import STRAGGLER, Fleet
from .plans import plan
from .storm import Storm

_QUEUES = ("jobs", "ordered.fifo")
_NUMBER = re.compile(r'"number\\*":(\d+)')
_PATIENCE = 240
_EVERYWHERE = (
    *("rollback", "savepoint released", "savepoint rolled back", "slow commit"),
    *("committer killed", "relay killed", "SQS outage"),
)


@dataclass(frozen=True)
class Campaign:
    database: str
    transactions: int
    """The least that must run to their end. The committers go on until the storm's round ends."""
    seconds: float
    """That they would take if nothing got in their way."""
    seed: int = 1
    sabotage: str = ""
    lease: int = 0
    """Replaces the outbox's lease and its other waits, so that a small campaign ends soon."""

    def run(self, folder: Path) -> tuple[audit.Verdict, Counter[str]]:
        """Returns the verdict, and how often each thing happened."""

        def is_over() -> bool:
            ended = notes.count(folder, "ended") - notes.count(folder, "ended", STRAGGLER)
            return ended >= self.transactions

        with (
            Lab() as lab,
            databases.started(self.database, folder) as database,
            Fleet(folder, self._variables(lab, database)) as fleet,
        ):
            for queue in _QUEUES:
                lab.create(queue)
            storm = Storm(self.seed, self.seconds, fleet, lab, database, folder)
            storm.rage(is_over)
            fleet.stop()
            stuck = _left_by_relays(fleet, database)
            # The outbox is read before SQS, so that a message between the two is seen in one.
            waiting, truth = _rows(database), database.ask("SELECT number FROM truth")
            arrivals = [_arrival(message) for queue in _QUEUES for message in lab.peek(queue)]
        noted = notes.read(folder)
        happened = audit.what_happened(noted, partial(plan, self.seed, longest_pause=self._pause))
        return audit.judge(truth, arrivals, waiting, stuck, noted), happened + storm.disruptions

    def missing(self, happened: Counter[str]) -> list[str]:
        """The kinds of disruption that should have happened, and did not."""
        with_server = ("late commit", "database restart") if self.database != "sqlite" else ()
        return [kind for kind in (*_EVERYWHERE, *with_server) if not happened[kind]]

    @property
    def _pause(self) -> float:
        """On SQLite, a slow transaction holds up every other."""
        return 0.2 if self.database == "sqlite" else 1.5

    def _variables(self, lab: Lab, database: Database) -> dict[str, str]:
        ours = {
            "DATABASE": database.url,
            "INTERVAL": STRAGGLER * self.seconds / self.transactions,
            "LEASE": self.lease,
            "PAUSE": self._pause,
            "PID": os.getpid(),
            "SABOTAGE": self.sabotage,
            "SEED": self.seed,
        }
        return confined_to(lab) | {
            "SUISHA_BROKER": "sqs",
            **{f"SOAK_{name}": str(value) for name, value in ours.items()},
        }


def _left_by_relays(fleet: Fleet, database: Database) -> set[int]:
    """Those that were ready all through a relay's whole run, or else all that never leave."""
    began = time.time()
    fleet.relay_once()
    if passed_over := _rows(database, f"WHERE available_at < {began}"):
        return passed_over
    while (waiting := _rows(database)) and time.time() < began + _PATIENCE:
        time.sleep(0.25)
    return waiting


def _rows(database: Database, which: str = "") -> set[int]:
    messages = database.ask(f"SELECT message FROM suisha_outbox {which}")
    return {int(_NUMBER.search(message)[1]) for message in messages}


def _arrival(message: dict) -> audit.Arrival:
    group = message["Attributes"].get("MessageGroupId")
    return audit.Arrival(int(_NUMBER.search(message["Body"])[1]), group)
