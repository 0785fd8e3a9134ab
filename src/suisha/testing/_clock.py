"""Time that passes only when it is told to."""

import itertools
import math
import time

from .._core.clock import Clock


class VirtualClock:
    def __init__(self) -> None:
        self.time: float = math.ceil(time.time())
        """The broker goes by this alone, so that the order of messages is the same in every run."""
        self.clock = Clock(self._read, self._read)
        self._readings = itertools.count()

    def _read(self) -> float:
        """Each reading is a microsecond later, since the store ranks its writes by time."""
        return self.time + next(self._readings) / 1e6
