"""From the first release to the checkout, back again for too long, and forward once more."""

import time
from collections.abc import Iterator
from pathlib import Path

from sqslab import Lab

from .fleet import WORKERS, Fleet
from .terms import PATIENCE, QUEUES

_GIVEN_UP = "No worker knew it"


class Deploys:
    """With no `release`, the checkout's workers run from the start. `tick` takes any step due."""

    def __init__(self, fleet: Fleet, lab: Lab, release: Path | None, pause: float) -> None:
        self.is_over = not release
        self.ended_at = 0.0
        self.given_up = 0
        """Dead letters, at the rollback's end, of work that needed a newer worker."""
        self._fleet, self._lab, self._release, self._pause = fleet, lab, release, pause
        for role in WORKERS:
            fleet.deploy(role, release)
        if release:
            fleet.start_celery()
        self._steps, self._next = self._plan(), time.monotonic() + pause

    def tick(self) -> None:
        if not self.is_over and time.monotonic() > self._next:
            wait = next(self._steps, None)
            self.is_over, self._next = wait is None, time.monotonic() + (wait or 0)

    def _plan(self) -> Iterator[float]:
        """It yields the seconds to wait after each step."""
        yield from self._replace_workers(None)
        self._fleet.dismiss("Celery's worker")
        yield 3 * self._pause
        self._fleet.start_celery()
        yield from self._replace_workers(self._release)
        yield PATIENCE + 2 * self._pause
        for _ in range(120):
            letters = self._lab.peek(QUEUES["jobs"])
            if given_up := sum(_GIVEN_UP in str(letter) for letter in letters):
                break
            yield 1
        self.given_up = given_up
        yield from self._replace_workers(None)
        self._fleet.dismiss("Celery's worker")
        self.ended_at = time.time()

    def _replace_workers(self, release: Path | None) -> Iterator[float]:
        for role in WORKERS:
            self._fleet.deploy(role, release)
            yield self._pause
