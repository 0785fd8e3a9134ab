"""Temporary queues: it makes them, counts the requests, and deletes them again."""

import asyncio
import os
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any, TypeVar

from ..._brokers import sqs_shapes as shapes
from ..._brokers.sqs import SqsBroker, _Place
from ..._core.errors import BrokerError
from ..._core.outage import Outage
from ..._core.sqs import QueueInfo
from ..._transport.sdk import Sdk

T = TypeVar("T")

_PATIENCE = 5


class Scratch(SqsBroker):
    """A broker of its own, so that it knows each request and each queue to be the doctor's."""

    def __init__(self, sdk: Sdk, prefix: str) -> None:
        super().__init__(sdk)
        self.stem = f"{prefix}suisha-doctor-{os.urandom(4).hex()}"
        self.requests = Counter[str]()
        self._outage = Outage(lambda _: None)
        self._creations: list[tuple[str, asyncio.Task[None]]] = []
        self._clearing: asyncio.Task[dict[str, BrokerError]] | None = None

    async def patiently(self, request: Callable[..., Awaitable[T]], *arguments: object) -> T:
        return await self._outage.outlast(lambda: request(*arguments), _PATIENCE)

    async def make(self, ending: str, dead_letters: str | None = None) -> str:
        """Returns the new queue's name. With `dead_letters`, a message gets two receives."""
        name = f"{self.stem}-{ending}"
        info = QueueInfo(dead_letters=dead_letters, max_receives=2 if dead_letters else None)
        await self.patiently(self.configure, name, info)
        return name

    async def clear(self) -> dict[str, BrokerError]:
        """Deletes every queue that may have been made. Returns those that are left, with why.

        If the caller is interrupted the work goes on, and the next call waits for it.
        """
        self._clearing = self._clearing or asyncio.create_task(self._clear())
        left = await asyncio.shield(self._clearing)
        self._clearing = None
        return left

    async def _clear(self) -> dict[str, BrokerError]:
        creations, self._creations = self._creations, []
        endings = await asyncio.gather(*(task for _, task in creations), return_exceptions=True)
        names = {
            name: None
            for (name, _), ending in zip(creations, endings, strict=True)
            if not isinstance(ending, BrokerError) or ending.maybe_applied
        }
        errors = await asyncio.gather(*map(self._discard, names))
        return {name: error for name, error in zip(names, errors, strict=True) if error}

    async def _discard(self, name: str) -> BrokerError | None:
        try:
            await self.patiently(self._remove_once, name)
        except BrokerError as error:
            return None if error.code == "QueueDoesNotExist" else error
        return None

    async def _remove_once(self, name: str) -> None:
        """Once a deletion may have landed, "no such queue" means gone, and not too new to see."""
        try:
            await self.remove(name)
        except BrokerError as error:
            if error.maybe_applied:
                self._settled_at.pop(name, None)
            raise

    async def _create(self, name: str, attributes: dict[str, str]) -> None:
        """An interrupt must not abandon the request, or the queue could appear after `clear`."""
        creation = asyncio.create_task(super()._create(name, attributes))
        self._creations.append((name, creation))
        await asyncio.shield(creation)

    async def _call(self, place: _Place, action: str, request: dict[str, Any]) -> shapes.Reply:
        self.requests[action] += 1
        return await super()._call(place, action, request)
