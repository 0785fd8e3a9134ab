"""The live parts behind an app, in one process."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import Mapping, Sequence

from .._brokers.protocol import Broker
from .._core import io
from .._core.batcher import PATIENCE
from .._core.clock import Clock
from .._core.outage import Outage
from .._producer.outbox import Outbox
from .._producer.producer import Producer
from .._telemetry.events import Event, Events, Hook
from .._worker.services import Services
from .settings import Given, Settings


class Runtime:
    def __init__(
        self, given: Given, settings: Settings, hooks: Mapping[str, Sequence[Hook]], clock: Clock
    ) -> None:
        events = Events(hooks)
        outage = Outage(lambda error: events.emit(Event(status="broker_error", error=error)))
        broker = _broker(given, settings, clock)
        self.services = Services(broker, Outbox(broker, outage), outage, events, clock)
        self.producer = Producer(self.services.outbox, events)
        atexit.register(self._at_exit, os.getpid())

    async def flush(self) -> None:
        await self.services.outbox.flush()
        await asyncio.wrap_future(self.services.events.flushed())

    async def close(self) -> None:
        await self.flush()
        await self.services.broker.close()
        self.services.events.close()

    def _at_exit(self, owner: int) -> None:
        if os.getpid() == owner and io.started():
            with contextlib.suppress(TimeoutError):
                io.submit(self.close()).result(PATIENCE + 2)


def _broker(given: Given, settings: Settings, clock: Clock) -> Broker:
    """Each is imported only when it is used, to keep start-up short."""
    if settings.folder:
        from .._brokers.local import LocalBroker

        return LocalBroker(settings.folder, clock)
    from .._brokers.sqs import SqsBroker
    from .._transport.sdk import Sdk

    return SqsBroker(Sdk(given.session, given.region, given.endpoint_url))
