"""What an app shares with its jobs and queues."""

import asyncio
from collections.abc import Callable, Coroutine
from functools import cached_property
from typing import Any

from .._core import io
from .._core.clock import Clock
from .registry import Registry
from .runtime import Runtime
from .settings import Given, Settings, resolve

Upkeep = Callable[[Runtime], Coroutine[Any, Any, None]]


class Wiring:
    """Nothing is resolved or opened until it is first needed."""

    def __init__(self, given: Given, registry: Registry) -> None:
        self.given = given
        self.registry = registry
        self.clock = Clock()
        self.runtime = io.PerProcess(
            lambda: Runtime(given, self.settings, registry.hooks, self.clock)
        )
        self._addresses: dict[str, str] = {}

    @cached_property
    def settings(self) -> Settings:
        return resolve(self.given)

    def address(self, queue: str) -> str:
        if queue not in self._addresses:
            self._addresses[queue] = self.settings.address(queue)
        return self._addresses[queue]

    def tend(self, upkeep: Upkeep) -> None:
        """Flush or close the runtime, if this process has one."""
        if runtime := self.runtime.existing:
            runtime.services.events.refuse_inside_hook()
            runtime.services.events.refuse_to_block_hooks()
            io.wait(io.submit(upkeep(runtime)))

    async def atend(self, upkeep: Upkeep) -> None:
        if runtime := self.runtime.existing:
            runtime.services.events.refuse_inside_hook()
            await asyncio.wrap_future(io.submit(upkeep(runtime)))
