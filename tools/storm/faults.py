"""The faults. Each source has a thread, and takes its kinds in an order that the seed decides."""

import random
import signal
import threading
import time
from collections import Counter
from collections.abc import Callable, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from soak.audit import Freeze
from soak.kinds import LEASE
from soak.storm import DENIABLE, RATES, THAW
from sqslab import Lab

from .fleet import CELERY, PRODUCERS, WORKERS, Fleet
from .servers import PostgresPair, RedisPair

_CELERYS_ACTIONS = [
    *DENIABLE,
    *("ListQueues", "GetQueueUrl", "GetQueueAttributes", "CreateQueue"),
]


class Faults:
    """Use it as a context manager. `pause` is the seconds between two faults of one server."""

    def __init__(
        self,
        seed: int,
        pause: float,
        fleet: Fleet,
        lab: Lab,
        servers: Mapping[str, PostgresPair | RedisPair],
    ) -> None:
        self.counts: Counter[str] = Counter()
        self.freezes: list[Freeze] = []
        self.outages: list[tuple[float, float]] = []
        """When the store was failing."""
        self.store_lock = threading.Lock()
        """It is held while the store fails."""
        self._seed, self._fleet, self._lab = seed, fleet, lab
        self._chance = random.Random(seed)
        self._calm = threading.Event()
        signals = {
            "workers killed": lambda: self._worker().kill(),
            "workers terminated": lambda: self._worker().terminate(),
            "workers frozen": self._freeze,
            "producers or the operator killed": self._kill_another,
        }
        refusals = {
            "permissions denied": lambda: self._briefly("denied", [self._chance.choice(DENIABLE)]),
            "credentials expired": partial(self._briefly, "expired_keys", ["sqslab"]),
            "SQS's clock skewed": partial(self._briefly, "clock_skew_s", 1200),
        }
        self._sources = [(signals, pause / 3), (refusals, pause / 3)]
        for name, pair in servers.items():
            kinds = {
                f"{name} restarts": pair.restart,
                f"{name} failovers": pair.fail_over,
                f"{name} disks full": pair.fill_disk,
            }
            if name == "store":
                kinds = {label: partial(self._outage, fail) for label, fail in kinds.items()}
            self._sources.append((kinds, pause))

    def __enter__(self) -> "Faults":
        self._lab.set(**RATES, spared={CELERY["AWS_ACCESS_KEY_ID"]: _CELERYS_ACTIONS})
        self._threads = ThreadPoolExecutor(len(self._sources))
        self._loops = [self._threads.submit(self._repeat, *source) for source in self._sources]
        return self

    def __exit__(self, *_: object) -> None:
        self._calm.set()
        self._threads.shutdown()
        self._lab.set(**dict.fromkeys(RATES, 0))
        self.check()

    @property
    def has_tried_all(self) -> bool:
        return len(self.counts) == sum(len(kinds) for kinds, _ in self._sources)

    def check(self) -> None:
        """Raises the error of any source that has broken."""
        for loop in self._loops:
            if loop.done():
                loop.result()

    def _repeat(self, kinds: Mapping[str, Callable[[], object]], pause: float) -> None:
        chance = random.Random(f"{self._seed} {list(kinds)}")
        while True:
            for label in chance.sample(list(kinds), len(kinds)):
                if self._calm.wait(chance.uniform(0.5, 1.5) * pause):
                    return
                kinds[label]()
                self.counts[label] += 1

    def _worker(self, *, steady_too: bool = False):
        return self._fleet.running[self._chance.choice(list(WORKERS)[not steady_too :])]

    def _kill_another(self) -> None:
        self._fleet.running[self._chance.choice([*PRODUCERS, "operator"])].kill()

    def _freeze(self) -> None:
        worker, since = self._worker(steady_too=True), time.time()
        worker.send_signal(signal.SIGSTOP)
        time.sleep(LEASE + 1)
        worker.send_signal(signal.SIGCONT)
        self.freezes.append(Freeze(worker.pid, since, time.time() + THAW))

    def _briefly(self, fault: str, value: object) -> None:
        self._lab.set(**{fault: value})
        time.sleep(0.5)
        self._lab.set(**{fault: type(value)()})

    def _outage(self, fail: Callable[[], None]) -> None:
        with self.store_lock:
            since = time.time()
            fail()
            self.outages.append((since, time.time()))
