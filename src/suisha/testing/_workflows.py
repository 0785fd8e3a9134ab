"""Wakes workflows by the harness's clock."""

import math

from .._stores.protocol import FOR_EVER
from .._worker.services import Services
from .._workflows import sweeping
from .._workflows.backend import backend_of
from .._workflows.cipher import Cipher
from .._workflows.state import state_in
from ._clock import VirtualClock

_MOST_LOOKED_AT = 100_000


class Timers:
    """Use it on the I/O thread."""

    def __init__(self, services: Services, clock: VirtualClock, is_chaotic: bool) -> None:
        self._services, self._clock = services, clock
        self._backend = backend_of(services)
        self._backend.stops_after_steps, self._backend.chance = is_chaotic, lambda: 0

    async def sweep(self) -> None:
        while (await sweeping.sweep(self._backend))[0]:
            pass

    async def next_time(self) -> float:
        """Returns when the next sleep or backoff ends. Only `advance` passes a wait's timeout."""
        assert self._services.storage
        ask, now = self._services.storage.link.ask, self._clock.clock.now()
        waiting = await ask(lambda s: s.claim_workflows(now + FOR_EVER, 0, _MOST_LOOKED_AT))
        for _, header in Cipher(self._services.keyring).readable(waiting):
            state = state_in(header)
            if state and state.until > now and not state.signal:
                # Readings of the clock run a little ahead of its time, and further with each.
                is_enough = math.floor(header.due) + now - self._clock.time >= header.due
                return math.floor(header.due) if is_enough else math.ceil(header.due)
        return math.inf
