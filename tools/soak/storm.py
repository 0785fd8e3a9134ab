"""The faults: some at a steady rate, and the others in turn, in an order that the seed decides."""

import heapq
import random
import signal
import time
from collections import Counter
from collections.abc import Callable
from functools import partial

from redislab import Redis
from sqslab import Lab

from .audit import Freeze
from .fleet import Fleet
from .kinds import LEASE

RATES = {
    "rtt_ms": 2,
    "error_rate": 0.02,
    "throttle_rate": 0.02,
    "lost_request_rate": 0.01,
    "lost_reply_rate": 0.01,
    "hang_rate": 0.0005,
    "entry_failure_rate": 0.02,
    "duplicate_rate": 0.02,
}
THAW = 2
"""For a worker to get through what it had in hand as it froze."""
DENIABLE = ("SendMessage", "ReceiveMessage", "DeleteMessage", "ChangeMessageVisibility")


class Storm:
    """With no `lab` and `redis`, which is the embedded broker's case, it has only signals."""

    def __init__(self, seed: int, fleet: Fleet, lab: Lab | None, redis: Redis | None) -> None:
        self.disruptions: Counter[str] = Counter()
        self.freezes: list[Freeze] = []
        self._chance = random.Random(seed)
        self._fleet, self._lab, self._redis = fleet, lab, redis
        self._kinds = [self.kill, self.terminate, self.freeze]
        if lab:
            self._kinds += [self.restart_redis, self.deny, self.expire_keys, self.skew_clock]
            lab.set(**RATES)
        self._turns: list[Callable[[], None]] = []
        self._endings: list[tuple[float, float, Callable[[], object]]] = []
        self._next = time.monotonic() + 1

    @property
    def has_tried_all(self) -> bool:
        return len(self.disruptions) == len(self._kinds)

    def tick(self) -> None:
        now = time.monotonic()
        while self._endings and self._endings[0][0] <= now:
            heapq.heappop(self._endings)[2]()
        if now >= self._next:
            self._turns = self._turns or self._chance.sample(self._kinds, len(self._kinds))
            disrupt = self._turns.pop()
            self.disruptions[disrupt.__name__] += 1
            disrupt()
            # From its end, so that Redis is up again before it can next be stopped.
            self._next = time.monotonic() + self._chance.uniform(4, 12) / len(self._kinds)

    def end(self) -> None:
        for _, _, ending in self._endings:
            ending()
        if self._lab:
            self._lab.set(**dict.fromkeys(RATES, 0))

    def kill(self) -> None:
        self._chance.choice(self._fleet.workers).kill()

    def terminate(self) -> None:
        self._chance.choice(self._fleet.workers).terminate()

    def freeze(self) -> None:
        worker = self._chance.choice(self._fleet.workers)
        self.freezes.append(Freeze(worker.pid, time.time(), time.time() + LEASE + 1 + THAW))
        worker.send_signal(signal.SIGSTOP)
        self._after(LEASE + 1, partial(worker.send_signal, signal.SIGCONT))

    def restart_redis(self) -> None:
        self._redis.stop()
        self._after(0.5, self._redis.start)

    def deny(self) -> None:
        self._briefly(denied=([self._chance.choice(DENIABLE)], []))

    def expire_keys(self) -> None:
        self._briefly(expired_keys=([self._lab.env["AWS_ACCESS_KEY_ID"]], []))

    def skew_clock(self) -> None:
        self._briefly(clock_skew_s=(1200, 0))

    def _briefly(self, **faults: tuple[object, object]) -> None:
        self._lab.set(**{name: on for name, (on, _) in faults.items()})
        self._after(0.5, partial(self._lab.set, **{name: off for name, (_, off) in faults.items()}))

    def _after(self, seconds: float, ending: Callable[[], object]) -> None:
        heapq.heappush(self._endings, (time.monotonic() + seconds, self._chance.random(), ending))
