"""The live parts behind an app, in one process."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import cache, partial
from typing import TYPE_CHECKING

from .._brokers.protocol import Broker
from .._core import extras, io
from .._core.batcher import PATIENCE
from .._core.clock import Clock
from .._core.outage import Outage
from .._producer.outbox import Outbox
from .._producer.producer import Producer
from .._telemetry.events import Event, Events, Hook
from .._worker.services import Services
from .settings import Given, Settings

if TYPE_CHECKING:
    from .._brokers.payloads import Payloads
    from .._stores.storage import Storage
    from .._transport.sdk import Sdk


class Runtime:
    def __init__(
        self,
        broker: Broker,
        payloads: "Payloads | None",
        storage: "Storage | None",
        hooks: Mapping[str, Sequence[Hook]],
        clock: Clock,
    ) -> None:
        events = Events(hooks)
        outage = Outage(lambda error: events.emit(Event(status="broker_error", error=error)))
        outbox = Outbox(broker, outage, payloads)
        self.services = Services(broker, outbox, outage, events, clock, storage)
        self.producer = Producer(outbox, events, storage)

    def tend(self, *, close: bool) -> Future[None]:
        self.services.events.refuse_inside_hook()
        return io.submit(self._close() if close else self.services.flush())

    async def _close(self) -> None:
        if host := self.services.standing_host:
            await asyncio.wrap_future(host.close())
        await self.services.flush()
        await self.services.broker.close()
        if self.services.storage:
            await self.services.storage.close()
        self.services.events.close()

    def at_exit(self, owner: int) -> None:
        if os.getpid() == owner and io.started():
            with contextlib.suppress(TimeoutError):
                io.submit(self._close()).result(
                    0.2 if self.services.events.overdue else PATIENCE + 2
                )


def start(
    given: Given, settings: Settings, hooks: Mapping[str, Sequence[Hook]], clock: Clock
) -> Runtime:
    sdk = cache(partial(_sdk, given))
    broker, payloads = _broker(settings, sdk, clock), _payloads(settings, sdk)
    runtime = Runtime(broker, payloads, _storage(given, settings, clock), hooks, clock)
    atexit.register(runtime.at_exit, os.getpid())
    return runtime


# Each of these is imported only when it is used, to keep start-up short.


def _sdk(given: Given) -> "Sdk":
    from .._transport.sdk import Sdk

    return Sdk(given.session, given.region, given.endpoint_url)


def _broker(settings: Settings, sdk: Callable[[], "Sdk"], clock: Clock) -> Broker:
    if settings.folder:
        from .._brokers.local import LocalBroker

        return LocalBroker(settings.folder, clock)
    from .._brokers.sqs import SqsBroker

    return SqsBroker(sdk())


def _payloads(settings: Settings, sdk: Callable[[], "Sdk"]) -> "Payloads | None":
    if not settings.payloads:
        return None
    from .._brokers.payloads import Payloads

    return Payloads(sdk(), *settings.payloads)


def _storage(given: Given, settings: Settings, clock: Clock) -> "Storage | None":
    if not settings.store:
        return None
    from .._stores.entries import Keep
    from .._stores.storage import Storage

    keep = Keep(*given.keep)
    if not settings.store.startswith(("redis://", "rediss://")):
        from .._stores.sqlite import SqliteStore

        return Storage(SqliteStore(settings.store, settings.prefix, clock), keep, clock)
    extras.need("redis", "A Redis store")
    from .._stores.redis import RedisStore

    return Storage(RedisStore(settings.store, settings.prefix), keep, clock)
