"""The faults: some at a steady rate, and the others in turn, in an order that the seed decides.

A disruption is counted only once its effect has been seen.
"""

import random
import time
from collections import Counter
from collections.abc import Callable
from pathlib import Path

from sqslab import Lab

from . import notes
from .databases import Database
from .fleet import COMMITTERS, RELAYS, STRAGGLER, Fleet

_RATES = {"rtt_ms": 2, "error_rate": 0.01, "lost_reply_rate": 0.01, "entry_failure_rate": 0.01}
_PATIENCE = 120


class Storm:
    def __init__(
        self, seed: int, seconds: float, fleet: Fleet, lab: Lab, database: Database, folder: Path
    ) -> None:
        self.disruptions: Counter[str] = Counter()
        self._chance = random.Random(seed)
        self._fleet, self._lab, self._server, self._folder = fleet, lab, database.server, folder
        self._beat = seconds / 30
        self._kinds = [self.kill_committer, self.kill_relay] * 2 + [self.cut_off_sqs]
        self._kinds += [self.restart_database] if self._server else []

    def rage(self, is_over: Callable[[], bool]) -> None:
        """Returns once `is_over`, but not before a whole round of disruptions."""
        self._lab.set(**_RATES)
        turns = self._chance.sample(self._kinds, len(self._kinds))
        self._await_progress()
        while turns:
            self._sleep(self._chance.uniform(0.5, 1.5) * self._beat)
            turns.pop()()
            if not turns:
                self._await_progress()
                turns = [] if is_over() else self._chance.sample(self._kinds, len(self._kinds))
        self._lab.set(**dict.fromkeys(_RATES, 0))

    def kill_committer(self) -> None:
        name = self._chance.choice(list(COMMITTERS))
        self._await_note("began", COMMITTERS[name][0])
        self.disruptions["committer killed"] += self._fleet.kill(name)

    def kill_relay(self) -> None:
        self.disruptions["relay killed"] += self._fleet.kill(self._chance.choice(RELAYS))

    def cut_off_sqs(self) -> None:
        """Every relay is killed during the outage, at least one with a row in hand."""
        self._lab.set(error_rate=1)
        self._lab.requests(reset=True)
        self._await_note("began", STRAGGLER)
        self._await_note("taken", STRAGGLER)
        sent = self._lab.ledger("jobs")["sent"]
        self._sleep(self._chance.uniform(1, 3) * self._beat)
        self.disruptions["relay killed"] += sum(map(self._fleet.kill, RELAYS))
        is_down = self._lab.requests() and self._lab.ledger("jobs")["sent"] == sent
        self.disruptions["SQS outage"] += bool(is_down)
        self._lab.set(**_RATES)

    def restart_database(self) -> None:
        self._server.stop()
        self._await_note("failed")
        self._sleep(self._beat / 3)
        self._server.start()
        self.disruptions["database restart"] += 1

    def _await_progress(self) -> None:
        for lanes in COMMITTERS.values():
            self._await_note("ended", lanes[0])
        self._await_note("late" if self._server else "taken", STRAGGLER)

    def _await_note(self, what: str, lane: int | str = "*") -> None:
        before, deadline = notes.count(self._folder, what, lane), time.monotonic() + _PATIENCE
        while notes.count(self._folder, what, lane) == before:
            if time.monotonic() > deadline:
                raise TimeoutError(f'Lane {lane} noted no new "{what}". See {self._folder}')
            self._sleep(0.05)

    def _sleep(self, seconds: float) -> None:
        self._fleet.replenish()
        time.sleep(seconds)
        self._fleet.replenish()
