"""One storm: start the servers and the fleet, send the work through the faults, mend, and judge."""

import contextlib
import json
import time
from dataclasses import dataclass
from pathlib import Path

import releases
from soak import notes
from soak.audit import number_in
from soak.fleet import confined_to
from sqslab import Lab

from . import audit, growth
from .deploys import Deploys
from .faults import Faults
from .fleet import Fleet
from .servers import PostgresPair, RedisPair
from .terms import HOLD, QUEUES, TICKS

_MOST_WAITING = 4000
"""With more, a spare wake-up could wait longer than the store keeps its finished workflow."""
_QUIET = 4
"""Seconds for which the queues must be empty before they count as drained."""


@dataclass(frozen=True)
class Campaign:
    store: str
    messages: int
    seconds: int
    """Over which they are sent."""
    seed: int = 1
    careful: bool = True
    """Whether the store waits for its replica, as the manual asks."""
    patience: int = 240
    """How long work may take to end after the last fault. A sweep may take a minute to find one."""

    def run(self, folder: Path) -> audit.Verdict:
        with contextlib.ExitStack() as stack:
            lab = stack.enter_context(Lab())
            for queue, dead_letters in (QUEUES | {TICKS: "ticks-dead"}).items():
                lab.create(queue, dead_letters, VisibilityTimeout=8)
            on_redis = self.store == "redis"
            database = stack.enter_context(PostgresPair(careful=self.careful or on_redis))
            servers = {"store": database}
            if on_redis:
                redis = stack.enter_context(RedisPair(careful=self.careful))
                servers = {"store": redis, "outbox's database": database}
            variables = confined_to(lab) | {
                "MALLOC_ARENA_MAX": "2",  # As the manual asks.
                "SUISHA_BROKER": "sqs",
                "SUISHA_STORE": servers["store"].url,
                "STORM_DATABASE": database.sqlalchemy_url,
                "STORM_LONGEST_DELAY": str(min(self.seconds / 5, 60)),
            }
            fleet = stack.enter_context(Fleet(folder, variables))
            fleet.operate("prepare")
            release = releases.install(releases.RELEASES[0], folder) if on_redis else None
            pause = min(max(self.seconds / 40, 2), 10)
            deploys = Deploys(fleet, lab, release, pause)
            fleet.start_work(self.seed, self.messages, self.seconds, int(time.time()) + 3)
            with Faults(self.seed, max(self.seconds / 25, 2), fleet, lab, servers) as faults:
                samples = _endure(fleet, faults, deploys, servers["store"], lab, folder / HOLD)
            fleet.dismiss("operator")
            figures, found = self._settle(folder, fleet, lab, database, faults, deploys.ended_at)
            if not on_redis:
                figures["megabytes of files at the end"] = database.file_megabytes()
        figures |= dict(sorted(faults.counts.items()))
        if release:
            figures["dead letters after the rollback"] = deploys.given_up
        for name, (early, late) in growth.trend(samples).items():
            figures[name.replace("_", " ")] = f"{early:.0f}, then {late:.0f}"
        if growing := growth.growing(samples):
            found["growing"] = growing
        return audit.Verdict(figures, found)

    def _settle(
        self,
        folder: Path,
        fleet: Fleet,
        lab: Lab,
        database: PostgresPair,
        faults: Faults,
        upgraded_at: float,
    ) -> audit.Verdict:
        """The operator redrives until all is well, or the campaign's patience ends."""
        calm_since, deadline = time.time(), time.monotonic() + self.patience
        committed = {number for (number,) in database.primary.ask("SELECT number FROM truth")}
        while True:
            _drain(fleet, lab, deadline, quiet=0)
            fleet.operate("mend")
            _drain(fleet, lab, deadline, _QUIET)
            letters = lab.peek(QUEUES["ordered.fifo"]) + lab.peek(QUEUES["events"])
            left = {queue: lab.peek(queue) for queue in QUEUES}
            dead = {number_in(letter["Body"]) for letter in letters}
            times = faults.freezes, faults.outages, calm_since, upgraded_at
            verdict = audit.judge(audit.Evidence(notes.read(folder), committed, dead, *times))
            verdict.figures["spare copies left as dead letters"] = len(lab.peek(QUEUES["jobs"]))
            if stuck := [each["MessageId"] for messages in left.values() for each in messages]:
                verdict.faults["stuck"] = stuck
            may_mend = verdict.faults.keys() & {"lost", "stuck", "not_followed", "silent_schedules"}
            if not may_mend or time.monotonic() > deadline:
                left |= {queue: lab.peek(queue) for queue in QUEUES.values()}
                evidence = {"left": left, "outages": faults.outages, "freezes": faults.freezes}
                (folder / "evidence.json").write_text(json.dumps(evidence, indent=1))
                return verdict


def _endure(
    fleet: Fleet,
    faults: Faults,
    deploys: Deploys,
    store: PostgresPair | RedisPair,
    lab: Lab,
    hold: Path,
) -> list[growth.Sample]:
    """Returns a sample for about every two seconds since the last deploy."""
    samples, sampled = [], 0.0
    while fleet.is_producing or not (deploys.is_over and faults.has_tried_all):
        fleet.replenish()
        faults.check()
        deploys.tick()
        is_due = deploys.is_over and time.monotonic() > sampled + 2
        if is_due and faults.store_lock.acquire(blocking=False):
            try:
                samples.append(growth.sample(fleet.running["steady worker"].pid, store))
            finally:
                faults.store_lock.release()
            sampled = time.monotonic()
        if sum(lab.ledger(queue)["left"] for queue in QUEUES) > _MOST_WAITING:
            hold.touch()
        else:
            hold.unlink(missing_ok=True)
        time.sleep(0.2)
    return samples


def _drain(fleet: Fleet, lab: Lab, deadline: float, quiet: float) -> None:
    busy_at = time.monotonic()
    while time.monotonic() < deadline:
        fleet.replenish()
        if any(lab.ledger(queue)["left"] for queue in QUEUES):
            busy_at = time.monotonic()
        elif time.monotonic() >= busy_at + quiet:
            return
        time.sleep(0.2)
