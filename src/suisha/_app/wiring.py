"""What an app shares with its jobs and queues."""

import asyncio
import contextlib
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from typing import TYPE_CHECKING

from msgspec.structs import replace

from .._core import checks, io
from .._core.clock import Clock
from .._core.errors import ConfigError
from .._core.specs import HOMES, HandlerSpec, Home, Plan
from .registry import Registry
from .settings import Given, Settings, resolve

if TYPE_CHECKING:
    from .._outbox.outbox import Outbox
    from .._producer.producer import Producer
    from .._producer.submission import Submission
    from .._stores.storage import Storage
    from .._transport.sdk import Sdk
    from .._wire.values.own_types import OwnTypes
    from .._worker.services import Services
    from .runtime import Runtime


class Wiring:
    """Holds an app's settings and runtime. Nothing is resolved or opened until first needed."""

    def __init__(self, given: Given, registry: Registry) -> None:
        self.given = given
        self.registry = registry
        self.own_types: OwnTypes | None = None
        self.clock = Clock()
        self.runtime = io.PerProcess(self._start)
        self.addresses: dict[str, str] = {}
        """The address of each queue that has been used."""
        self.diversion: object = None
        """A token that identifies the harness which the app is in, or None."""
        self._outbox: Outbox | None = None
        self._has_ticker = False

    @cached_property
    def settings(self) -> Settings:
        return resolve(self.given)

    def address(self, queue: str) -> str:
        if queue not in self.addresses:
            self.addresses[queue] = self.settings.address(queue)
        return self.addresses[queue]

    def queue_name(self, name: str) -> str:
        peer = self.given.peer
        return name if peer and peer.queue(name) else checks.queue_name(name)

    @contextlib.contextmanager
    def diverted(
        self, settings: Settings, clock: Clock, start: Callable[[], "Runtime"]
    ) -> Iterator[None]:
        """Make the app use these settings, clock and runtime inside the block, for a harness."""
        own = vars(self).copy()
        self.settings, self.clock = settings, clock
        self.runtime, self.addresses = io.PerProcess(start), {}
        self.diversion = object()
        vars(self).pop("identity", None)
        try:
            with contextlib.ExitStack() as stack:
                for extension in self.registry.extensions:
                    stack.enter_context(extension.in_harness())
                yield
        finally:
            self.__dict__ = own | {"_outbox": self._outbox, "_has_ticker": self._has_ticker}

    @property
    def services(self) -> "Services":
        return self.runtime.get().services

    @property
    def producer(self) -> "Producer":
        return self.runtime.get().producer

    @cached_property
    def identity(self) -> str:
        """What tells this app's messages from those of another that shares its database."""
        folder = self.settings.folder
        return f"{self.prefix or 'main'}@{f'local:{folder}' if folder else self.sdk.region()}"

    @property
    def has_outbox(self) -> bool:
        return self._outbox is not None

    def installed_outbox(self) -> "Outbox":
        from .._outbox.outbox import Outbox

        if not self._outbox:
            self._outbox = Outbox(self)
            self.registry.extensions.append(self._outbox)
        return self._outbox

    def outbox(self, feature: str) -> "Outbox":
        """Return the outbox, or raise `ConfigError`, naming the feature, if the app has none."""
        self.registry.load()
        if not self._outbox:
            raise ConfigError(
                f"{feature} needs the outbox, which this app does not have. Call suisha.sqlalchemy"
                '.install(app, engine), or add "suisha.django.outbox" to INSTALLED_APPS.'
            )
        return self._outbox

    def write(self, submission: "Submission", handle: object = None) -> str:
        """Write the message to its transaction, and return the row's id."""
        return str(self._outbox_for(submission).write(submission, handle))

    async def awrite(self, submission: "Submission", handle: object = None) -> str:
        return str(await self._outbox_for(submission).awrite(submission, handle))

    def _outbox_for(self, submission: "Submission") -> "Outbox":
        if self.registry.framework:
            self.registry.framework.join_outbox()
        if not self._outbox:
            from .._outbox.outbox import not_installed

            raise not_installed(submission.transaction)
        return self._outbox

    @property
    def prefix(self) -> str:
        return self.settings.prefix

    @property
    def payloads(self) -> tuple[str, str] | None:
        return self.settings.payloads

    @property
    def sdk(self) -> "Sdk":
        from .runtime import _sdk

        return _sdk(self.given)

    def plan(self, queues: Iterable[str] | None = None) -> Plan:
        self.registry.load()
        return self.registry.plan(queues or self.registry.known_queues(), self.settings)

    def prepare(self, queues: list[str] | None, concurrency: int | None) -> tuple[Plan, "Services"]:
        """Get ready to work on those queues, or by default on all that have handlers."""
        chosen = queues
        if self.settings.store and not self._has_ticker:
            from .._controls.schedules import Ticker

            self.registry.extensions.append(Ticker())
            self._has_ticker = True
        if self.registry.extensions:
            self.registry.load()
            for extension in self.registry.extensions:
                chosen = extension.open(chosen, concurrency)
        plan = self.registry.plan_work(chosen, self.settings)
        return replace(plan, is_whole_app=not queues), self.services

    def home_for(
        self, executor: str, function: Callable[..., object], queue: str, name: str
    ) -> Home | None:
        """Return how a child process finds this handler, or None if it runs in the worker."""
        if executor not in ("default", "process"):
            raise ConfigError(f'executor={executor!r} must be "default" or "process".')
        if executor == "default":
            return None
        home = Home(function.__module__, f"{queue}/{name}/{getattr(function, '__qualname__', '')}")
        HOMES[home.key] = self
        return home

    def find(self, home: Home) -> tuple[HandlerSpec, Plan, "Services"]:
        """In a child process, return the handler that `home` names, with its plan and services."""
        self.given.broker_flag = home.broker_flag
        plan = self.plan()
        handlers = (*plan.jobs.values(), *plan.consumers)
        [handler] = [each for each in handlers if each.home and each.home.key == home.key]
        return handler, plan, self.services

    def storage(self, feature: str) -> "Storage":
        """Return the storage, or raise `ConfigError`, naming the feature, if there is no store."""
        self.settings.need_store(feature)
        storage = self.runtime.get().services.storage
        assert storage
        return storage

    def tend(self, *, close: bool) -> None:
        """Flush or close the runtime, if this process has one."""
        if runtime := self.runtime.existing:
            runtime.services.events.refuse_to_block_hooks()
            io.wait(runtime.tend(close=close))

    async def atend(self, *, close: bool) -> None:
        if runtime := self.runtime.existing:
            await asyncio.wrap_future(runtime.tend(close=close))

    def _start(self) -> "Runtime":
        from .runtime import start

        return start(self.given, self.settings, self.registry, self.clock)
