"""One campaign: send the work through the storm, let the queues empty, and judge."""

import time
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

from celerylab import Site, open_site

from . import audit, flows, notes
from .storm import Storm


@dataclass(frozen=True)
class Campaign:
    tasks: int
    seconds: int
    """Over which they are sent."""
    pool: str = "processes"
    seed: int = 1
    sabotage: str = ""

    def run(self, folder: Path) -> tuple[audit.Verdict, dict[str, Counter[str]]]:
        """Returns the verdict, and how often each worker was terminated or killed, or crashed."""
        with open_site(folder) as site:
            site.variables["FLEET_SABOTAGE"] = self.sabotage
            for queue in flows.QUEUES:
                site.lab.create(queue, VisibilityTimeout=8)
            site.lab.record_deletes()
            storm = Storm(site, self.pool, self.seed)
            storm.wait_for_workers()
            self._produce(site, storm)
            storm.end()
            deadline = time.monotonic() + 90 + self.seconds
            while not _is_empty(site) and time.monotonic() < deadline:
                storm.tick()
                time.sleep(0.2)
            bodies = [each["Body"] for queue in flows.QUEUES for each in site.lab.peek(queue)]
            deletes = [(who, audit.step_in(body)) for who, body in site.lab.deletes()]
        steps, queued = flows.steps(self.seed, self.tasks), set(map(audit.step_in, bodies))
        events = {name: worker.events for name, worker in storm.workers.items()}
        return audit.judge(steps, notes.read(folder), deletes, queued), events

    def _produce(self, site: Site, storm: Storm) -> None:
        arguments = self.seed, self.tasks, self.seconds
        producer = site.start("producer", "celeryfleet.producer", *arguments)
        workers = storm.workers.values()
        deadline = time.monotonic() + 60 + 2 * self.seconds
        # The storm lasts until the backlog has gone, so that all but the last few tasks meet it.
        while (
            producer.poll() is None
            or not all(each.events.total() for each in workers)
            or (_backlog(site) > self.tasks / 50 and time.monotonic() < deadline)
        ):
            storm.tick()
            time.sleep(0.05)
        if producer.returncode:
            raise RuntimeError(f"The producer broke. See {site.folder / 'producer.log'}")


def _backlog(site: Site) -> float:
    return sum(each["left"] - each["in_flight"] for each in map(site.lab.ledger, flows.QUEUES))


def _is_empty(site: Site) -> bool:
    """It looks twice, since a step in one queue can send the next to the other."""
    first, second = ([site.lab.ledger(queue) for queue in flows.QUEUES] for _ in range(2))
    return first == second and not any(ledger["left"] for ledger in first)
