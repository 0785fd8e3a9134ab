"""Watches for memory, connections or stored data that grow with the work."""

from collections.abc import Sequence
from statistics import median
from typing import NamedTuple

import psutil

from .servers import PostgresPair, RedisPair

_ENOUGH = 40
"""With fewer samples than this, the caches and the store have not yet reached their full size."""


class Sample(NamedTuple):
    worker_megabytes: float
    worker_descriptors: float
    """Its connections and open files."""
    store_megabytes: float
    store_connections: float


_ALLOWED = Sample(1.1, 1.5, 1.25, 1.5)
"""How much each may grow. Connections come and go with the load and the faults."""


def sample(pid: int, store: PostgresPair | RedisPair) -> Sample:
    worker = psutil.Process(pid)
    return Sample(worker.memory_info().rss / 1e6, worker.num_fds(), *store.usage())


def trend(samples: Sequence[Sample]) -> dict[str, tuple[float, float]]:
    """Returns the medians of the second quarter and of the last. The first is the warm-up."""
    if len(samples) < _ENOUGH:
        return {}
    quarter = len(samples) // 4
    columns = zip(Sample._fields, zip(*samples, strict=True), strict=True)
    return {
        name: (median(values[quarter : 2 * quarter]), median(values[-quarter:]))
        for name, values in columns
    }


def growing(samples: Sequence[Sample]) -> list[str]:
    trends = trend(samples).items()
    return [name for name, (early, late) in trends if late > early * getattr(_ALLOWED, name)]
