"""Every send of one app, batched by queue."""

import asyncio
import time
from collections.abc import Callable
from functools import partial

from .._brokers.protocol import Broker
from .._core.batcher import PATIENCE, Batcher, Entry, resolve
from .._core.crew import Crew
from .._core.errors import BrokerError
from .._core.outage import Outage, log
from .._core.sqs import Outgoing

Result = str | BrokerError
"""The message's id, or why it has none."""


class Outbox:
    """Lives on the I/O thread."""

    def __init__(self, broker: Broker, outage: Outage) -> None:
        self._broker = broker
        self._outage = outage
        self._crew = Crew(lambda error: log.critical("A send was dropped.", exc_info=error))
        self._batchers: dict[str, Batcher[Outgoing, str]] = {}

    def post(self, queue: str, message: Outgoing, done: Callable[[Outgoing, Result], None]) -> None:
        entry: Entry[Outgoing, str] = Entry(
            message, done, time.monotonic() + PATIENCE, message.size
        )
        self._batcher(queue).add(entry)

    async def send(self, queue: str, message: Outgoing) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.post(queue, message, partial(resolve, future))
        return await future

    async def flush(self) -> None:
        """Anything posted before now ends within `PATIENCE`, so later sends cannot prolong this."""
        await self._crew.until(
            lambda: not any(batcher.unfinished for batcher in self._batchers.values()),
            time.monotonic() + PATIENCE,
        )

    def _batcher(self, queue: str) -> Batcher[Outgoing, str]:
        if queue not in self._batchers:
            send = partial(self._broker.send, queue)
            self._batchers[queue] = Batcher(f"send to {queue}", send, self._crew, self._outage)
        return self._batchers[queue]
