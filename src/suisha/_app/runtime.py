"""The live parts behind an app, in one process."""

import asyncio
import atexit
import contextlib
import os
from collections.abc import Callable
from concurrent.futures import Future
from functools import cache, partial
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

from .._brokers.protocol import Broker
from .._core import extras, io
from .._core.batcher import PATIENCE
from .._core.clock import Clock
from .._core.outage import Outage
from .._producer.producer import Producer
from .._producer.sender import Sender
from .._telemetry.events import Event, Events
from .._wire.envelope import CHILD, COALESCED, EXPIRES, WORKFLOW
from .._worker.features import CANCELLATION, Feature
from .._worker.services import Services
from .registry import Registry
from .settings import Access, Given, Settings

if TYPE_CHECKING:
    from .._brokers.payloads import Payloads
    from .._stores.storage import Storage
    from .._stores.workflows import Store
    from .._transport.sdk import Sdk

_owners: "WeakKeyDictionary[Runtime, int]" = WeakKeyDictionary()
"""The runtimes to close at exit, oldest first, each with the id of the process that started it."""
_in_use: set["Runtime"] = set()
"""The runtimes used since their last close. They may have work to flush, so are kept alive."""


class Runtime:
    """An app's broker, store, producer and hooks, in one process."""

    def __init__(
        self,
        broker: Broker,
        payloads: "Payloads | None",
        storage: "Storage | None",
        registry: Registry,
        settings: Settings,
        clock: Clock,
    ) -> None:
        events = Events(registry.hooks)
        outage = Outage(lambda error: events.emit(Event(status="broker_error", error=error)))
        sender = Sender(broker, outage, payloads)
        self._services = Services(
            broker,
            sender,
            outage,
            events,
            clock,
            storage,
            registry.extensions,
            self._feature,
            settings.keyring,
            settings.address,
        )
        self._registry = registry
        self._features: dict[str, Feature] = {}
        self._producer = Producer(sender, events, storage, clock, registry.jobs, settings.keyring)
        self._is_in_use = False

    @property
    def services(self) -> Services:
        if not self._is_in_use:
            self._keep()
        return self._services

    @property
    def producer(self) -> Producer:
        if not self._is_in_use:
            self._keep()
        return self._producer

    def tend(self, *, close: bool) -> Future[None]:
        """Start to flush the runtime, or to close it, and return a future for the end of that."""
        self._services.events.refuse_inside_hook()
        return io.submit(self._close() if close else self._services.flush())

    def at_exit(self) -> None:
        with contextlib.suppress(TimeoutError):
            io.submit(self._close()).result(0.2 if self._services.events.overdue else PATIENCE + 2)

    def _feature(self, name: str) -> Feature | None:
        """Each is made when a message first needs it."""
        if name not in self._features:
            self._features = self._made(name) | self._features
        return self._features.get(name)

    def _made(self, name: str) -> dict[str, Feature]:
        services, registry = self._services, self._registry
        if name == EXPIRES:
            from .._controls.expiry import Expiry

            return {name: Expiry(services.clock.now)}
        if name == CANCELLATION and services.storage:
            from .._worker.queue.cancellation import ConfirmedCancellation

            return {name: ConfirmedCancellation(services.storage)}
        if name == COALESCED and services.storage:
            from .._controls.coalesced import CoalescedRuns

            return {name: CoalescedRuns(services, registry.queues)}
        if name in (WORKFLOW, CHILD) and services.storage:
            from .._workflows.backend import Backend

            return Backend(services, self._producer, registry.jobs, registry.queues).features
        return {}

    def _keep(self) -> None:
        self._is_in_use = True
        if self in _owners:
            _in_use.add(self)

    async def _close(self) -> None:
        services = self._services
        if host := services.standing_host:
            await asyncio.wrap_future(host.close())
            for extension in services.extensions:
                await io.offload(extension.close)
        # This comes before the flush, so that a use too late for the flush marks it in use again.
        _in_use.discard(self)
        self._is_in_use = False
        await services.flush()
        for extension in services.extensions:
            extension.disconnect()
        await services.broker.close()
        if services.storage:
            await services.storage.close()
        services.events.close()


@atexit.register
def _close_all() -> None:
    """Close every runtime, the newest first. An error in one does not stop the others."""
    with contextlib.ExitStack() as stack:
        for runtime, owner in list(_owners.items()):
            if owner == os.getpid() and io.started():
                stack.callback(runtime.at_exit)


def start(given: Given, settings: Settings, registry: Registry, clock: Clock) -> Runtime:
    sdk = cache(partial(_sdk, given))
    broker, payloads = _broker(settings, sdk, clock), _payloads(settings, sdk)
    storage = _storage(given, settings, registry, clock)
    runtime = Runtime(broker, payloads, storage, registry, settings, clock)
    _owners[runtime] = os.getpid()
    return runtime


# Each of these is imported only when it is used, to keep start-up short.


def _sdk(given: Given) -> "Sdk":
    from .._transport.sdk import Sdk

    peers = given.peer.access()[0] if given.peer else Access(None, None, None)
    session, region = given.session or peers.session, given.region or peers.region
    return Sdk(session, region, given.endpoint_url or peers.endpoint_url)


def _broker(settings: Settings, sdk: Callable[[], "Sdk"], clock: Clock) -> Broker:
    if settings.folder:
        from .._brokers.local import LocalBroker

        return LocalBroker(settings.folder, clock)
    from .._brokers.sqs import SqsBroker
    from .._transport.sdk import Sdk

    own = settings.peer.access()[1] if settings.peer else {}
    return SqsBroker(sdk(), {q: Sdk(a.session, a.region, a.endpoint_url) for q, a in own.items()})


def _payloads(settings: Settings, sdk: Callable[[], "Sdk"]) -> "Payloads | None":
    if not settings.payloads:
        return None
    from .._brokers.payloads import Payloads

    return Payloads(sdk(), *settings.payloads)


def _storage(
    given: Given, settings: Settings, registry: Registry, clock: Clock
) -> "Storage | None":
    if not settings.store:
        return None
    from .._stores.entries import Keep
    from .._stores.storage import Storage

    store = encrypted(_store(settings.store, settings.prefix, clock), settings)
    return Storage(store, Keep(*given.keep, registry.workflows), clock)


def _store(location: str, prefix: str, clock: Clock) -> "Store":
    from .._stores.postgres.url import is_postgres

    if os.path.isabs(location):
        from .._stores.sqlite import SqliteStore

        return SqliteStore(location, prefix, clock)
    if is_postgres(location):
        extras.need("postgres", "A PostgreSQL store")
        from .._stores.postgres.store import PostgresStore

        return PostgresStore(location, prefix)
    extras.need("redis", "A Redis store")
    from .._stores.redis import RedisStore

    return RedisStore(location, prefix)


def encrypted(store: "Store", settings: Settings) -> "Store":
    if not settings.keyring:
        return store
    from .._stores.encrypted import EncryptedRecords

    return EncryptedRecords(store, settings.keyring)
