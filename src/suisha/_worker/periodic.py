"""An extension that asks the store, again and again, for what has fallen due."""

import abc
import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine
from typing import Any

from .._core.errors import StoreError
from .services import Extension, Services
from .shutdown import Shutdown


class Periodic(Extension, abc.ABC):
    period: float
    prolongs_drains = True
    """Whether a drain goes on for what falls due after its first pass."""

    def __init__(self) -> None:
        self._passes = 0
        self._sent_at = -math.inf

    @property
    def busy_at(self) -> float:
        return math.inf if self._passes else self._sent_at

    def serve(self, services: Services, shutdown: Shutdown) -> Coroutine[Any, Any, None]:
        if not services.storage:
            return super().serve(services, shutdown)
        self._passes += 1  # A drain must not end before the first pass has.
        return self._serve(services, shutdown)

    @abc.abstractmethod
    async def once(self, services: Services) -> int:
        """Attends to some of what is due, and returns how much. It may raise `StoreError`."""

    async def _serve(self, services: Services, shutdown: Shutdown) -> None:
        stopped, counts = asyncio.wrap_future(shutdown.stopped), True
        while True:
            try:
                with contextlib.suppress(StoreError):
                    while not shutdown.stopping and await self.once(services):
                        self._sent_at = time.monotonic() if counts else self._sent_at
            finally:
                self._passes -= 1
            await asyncio.wait([stopped], timeout=self.period)
            if shutdown.stopping:
                return
            self._passes, counts = self._passes + 1, self.prolongs_drains
