"""One queue's way through a worker: receiver, lease keeper, router, slots, settler."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

from .._core.crew import Crew
from .._core.specs import Plan, QueueSpec
from .._core.sqs import Delivery, QueueInfo
from .held import Held
from .horizon import Horizon
from .leases import Leases
from .pace import Pace
from .receiver import Receiver
from .report import Reporter
from .routing import Router
from .services import Services
from .settler import Settler
from .slots import Run, Share, Slots
from .suspects import Suspects

_LONGEST_LEASE = 60
_LONGEST_WAIT = 1.5
"""For a slot. After that, another worker is likely to start the message sooner."""
_MOST_HAND_BACKS = 3
"""Each costs a receive, and many receives would make a sound message look like a killer."""
_MOST_SETTLING = 1000


@dataclass(frozen=True)
class Works:
    """What the lines of one worker share."""

    plan: Plan
    services: Services
    crew: Crew
    horizon: Horizon
    slots: Slots
    suspects: Suspects
    reporter: Reporter


class Line:
    """Lives on the I/O thread."""

    def __init__(self, queue: QueueSpec, info: QueueInfo, works: Works) -> None:
        self.queue = queue = replace(queue, dead_letters=queue.dead_letters or info.dead_letters)
        self._works = works
        plan, services, crew = works.plan, works.services, works.crew
        lease = queue.visibility or min(info.visibility, _LONGEST_LEASE) or _LONGEST_LEASE
        limit = min(queue.concurrency or works.slots.size, works.slots.size)
        self.receiver = Receiver(queue, lease, services, crew, self._take)
        self.leases = Leases(queue, lease, services, crew)
        self.share = Share(queue.weight, limit, self._finished)
        self._router = Router(plan, services.clock, can_dead_letter=bool(queue.dead_letters))
        self._settler = Settler(queue, plan.retry, self.leases, works.reporter, services, crew)
        self._pace = Pace()
        works.slots.add(self.share)

    @property
    def waiting(self) -> int:
        return len(self.share.ready) + self.share.parked

    @property
    def prefetch(self) -> int:
        return self._pace.count

    @property
    def room(self) -> int:
        """How many more messages this queue could start within about a second."""
        if self._settler.moving + self.leases.writing > _MOST_SETTLING:
            return 0
        free = self.share.limit - self.share.running
        return free + self.prefetch - self.waiting - self.receiver.asked

    @property
    def idle(self) -> bool:
        return not (self.leases or self.receiver.asked)

    def tick(self) -> None:
        self.leases.renew_due()
        self._pace.tick()
        if self.share.ready:
            too_old = time.monotonic() - _LONGEST_WAIT
            self._hand_back(lambda run: _is_stale(run, too_old))

    def close(self) -> None:
        """Take no more, and hand back what has not started."""
        self.receiver.close()
        self.leases.hurry()
        self._hand_back(lambda _: True, self._works.suspects.withdraw(self.share))

    def _take(self, deliveries: list[Delivery], waited: float) -> None:
        fresh = self.leases.hold(deliveries, waited)
        if self._works.horizon.stopping:
            for held in fresh:
                self._settler.hand_back(held)
            return
        now, runs = time.monotonic(), []
        for held in fresh:
            self._router.route(held)
            if held.outcome or not held.handler:
                self._settler.settle(held)
            elif held.suspect:
                self._works.suspects.add(Run(held.handler, [held], self.share, now))
            else:
                runs.append(Run(held.handler, [held], self.share, now))
        self._works.slots.offer(self.share, runs)

    def _finished(self, run: Run) -> None:
        self._pace.record(run.messages[0].duration or 0)
        for held in run.messages:
            self._settler.settle(held)

    def _hand_back(self, unwanted: Callable[[Run], bool], others: list[Run] | None = None) -> None:
        for run in self._works.slots.withdraw(self.share, unwanted) + (others or []):
            for held in run.messages:
                self._settler.hand_back(held)


def _is_stale(run: Run, too_old: float) -> bool:
    first: Held = run.messages[0]
    overdue = run.offered_at < too_old and first.delivery.receive_count <= _MOST_HAND_BACKS
    return overdue or first.lost
