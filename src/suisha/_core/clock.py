"""The time by which messages fall due and leases run out. Tests inject one that they can move."""

import time
from collections.abc import Callable

from msgspec import Struct


class Clock(Struct, frozen=True):
    now: Callable[[], float] = time.time
    monotonic: Callable[[], float] = time.monotonic
