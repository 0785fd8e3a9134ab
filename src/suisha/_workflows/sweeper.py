"""Has every worker and drain of an app with workflows sweep the index."""

import contextlib
import time
from collections.abc import Callable

from .._core import io
from .._core.errors import StoreError
from .._worker.periodic import Periodic
from .._worker.services import Services
from . import sweeping
from .backend import backend_of

_NOTE_EVERY = 30
_SWEPT = "workflows:swept"
_LATELY = 300
_NO_SWEEP = (
    "Nothing has swept the workflows in the last 5 minutes, so none wakes from a sleep, a timeout "
    "or a crash. Start a worker. On Lambda alone, have the function called every minute: see "
    "suisha infra."
)


class Sweeper(Periodic):
    period = 0.25

    def __init__(self, services: Callable[[], Services]) -> None:
        super().__init__()
        self._services = services
        self._note_at = 0.0

    async def once(self, services: Services) -> int:
        assert services.storage
        count, error = await sweeping.sweep(backend_of(services))
        if error:
            services.outage.refused("A workflow could not be woken yet.", error)
        if time.monotonic() >= self._note_at:
            await services.storage.advance((_SWEPT, time.time(), 0, _LATELY))
            self._note_at = time.monotonic() + _NOTE_EVERY
        return count

    def examine(self) -> list[tuple[str, str, str]]:
        return io.run(self._examine(self._services()))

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
