"""Has every worker and drain of an app with workflows sweep the index."""

import asyncio
import contextlib
import math
import time
from collections.abc import Callable, Coroutine
from typing import Any

from .._core import io
from .._core.errors import StoreError
from .._stores.storage import succeeds
from .._worker.services import Extension, Services
from .._worker.shutdown import Shutdown
from . import sweeping
from .backend import backend_of

_SWEEP_EVERY = 0.25
_NOTE_EVERY = 30
_SWEPT = "workflows:swept"
_LATELY = 300
_NO_SWEEP = (
    "Nothing has swept the workflows in the last 5 minutes, so none wakes from a sleep, a timeout "
    "or a crash. Start a worker. On Lambda alone, have the function called every minute: see "
    "suisha infra."
)


class Sweeper(Extension):
    def __init__(self, services: Callable[[], Services]) -> None:
        self._services = services
        self._sweeping = 0
        self._sent_at = -math.inf

    @property
    def busy_at(self) -> float:
        return math.inf if self._sweeping else self._sent_at

    def serve(self, services: Services, shutdown: Shutdown) -> Coroutine[Any, Any, None]:
        self._sweeping += 1  # A drain must not end before the first sweep has.
        return self._serve(services, shutdown)

    def examine(self) -> list[tuple[str, str, str]]:
        return io.run(self._examine(self._services()))

    async def _serve(self, services: Services, shutdown: Shutdown) -> None:
        assert services.storage
        backend, note_at = backend_of(services), 0.0
        stopped = asyncio.wrap_future(shutdown.stopped)
        while True:
            count = 0
            try:
                with contextlib.suppress(StoreError):
                    count, error = await sweeping.sweep(backend)
                    if error:
                        services.outage.refused("A workflow could not be woken yet.", error)
            finally:
                self._sweeping -= 1
                self._sent_at = time.monotonic() if count else self._sent_at
            if time.monotonic() >= note_at:
                note_at = time.monotonic() + _NOTE_EVERY
                await succeeds(services.storage.advance((_SWEPT, time.time(), 0, _LATELY)))
            if count < sweeping.MOST:
                await asyncio.wait([stopped], timeout=_SWEEP_EVERY)
            if shutdown.stopping:
                return
            self._sweeping += 1

    async def _examine(self, services: Services) -> list[tuple[str, str, str]]:
        warnings: list[str] = []
        with contextlib.suppress(StoreError):  # The check of the store reports that.
            if storage := services.storage:
                warnings = await storage.link.ask(
                    lambda store: store.workflow_advice(), insist=True
                )
                if await storage.advance((_SWEPT, 0, 0, _LATELY)) < time.time() - _LATELY:
                    warnings.append(_NO_SWEEP)
                found = [("warning", "workflows", text) for text in warnings]
                return found or [("ok", "workflows", "They are swept, and their store is durable.")]
        return []
