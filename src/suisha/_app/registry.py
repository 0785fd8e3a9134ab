"""Everything that an app has declared, and the plan that a worker makes of it."""

import importlib
import inspect
import logging
import shlex
import sys
from collections.abc import Callable, Iterable
from contextlib import asynccontextmanager, contextmanager
from types import FrameType
from typing import TYPE_CHECKING, Any, Protocol

from msgspec import Struct
from msgspec.structs import replace

from .._core import checks, sqs
from .._core.errors import ConfigError
from .._core.retry import Retry
from .._core.specs import BreakerSpec, HandlerSpec, Plan, QueueSpec, Wrapper
from .._telemetry.events import Hook
from .settings import Settings

if TYPE_CHECKING:
    from .._wire.values.results import Results
    from .._worker.services import Extension

log = logging.getLogger("suisha")


class Framework(Protocol):
    """A web framework that the app lives in."""

    set_up: Callable[[], object]
    """It must be safe to call twice, and be a module-level function so that it can be pickled."""

    def discover(self) -> None:
        """Import whatever declares handlers."""

    def join_outbox(self) -> None:
        """Give the app the framework's outbox, if the project has one."""

    def usual_transaction(self) -> object:
        """Return what `on_commit` passes to the outbox, or None if the project has none."""

    def on_commit(self, send: Callable[[], None]) -> None: ...

    async def aon_commit(self, send: Callable[[], None]) -> None: ...


class Registry(Struct):
    retry: Retry
    imports: list[str]
    jobs: dict[str, HandlerSpec] = {}
    sendables: dict[str, Any] = {}
    """The same jobs, as the objects that enqueue them."""
    workflows: set[str] = set()
    """The names of those that are workflows."""
    remote_queues: list[str] = []
    consumers: list[HandlerSpec] = []
    queues: dict[str, QueueSpec] = {}
    hooks: dict[str, list[Hook]] = {}
    middleware: list[Wrapper] = []
    header_makers: list[Callable[[], Any]] = []
    lifespan: Wrapper | None = None
    framework: Framework | None = None
    extensions: "list[Extension]" = []
    deferred_checks: list[Callable[[], None]] = []
    """Checks of types that were not defined yet when their handler was declared."""
    modules: dict[str, None] = {}
    """The modules whose import declared middleware, the lifespan, a hook or headers."""
    overrides: dict[Callable[..., Any], Callable[..., Any]] = {}
    """The providers that a harness has replaced. Handlers keep this very dict."""
    _limits: dict[str, object] = {}
    _breakers: dict[str, BreakerSpec] = {}
    _aliases: dict[str, str] = {}
    _origins: dict[str, str] = {}

    def add_job(self, job: HandlerSpec, function: Callable[..., Any]) -> None:
        origin = origin_of(function)
        if job.name in self.jobs:
            raise ConfigError(
                f'Two jobs are named "{job.name}": {self._origins[job.name]} and {origin}. '
                "Give one another name with @app.job(name=...)."
            )
        for name in (job.name, *job.aliases):
            if other := self._aliases.get(name) or (name if name in self.jobs else None):
                raise ConfigError(
                    f'"{name}" would name both "{other}" and "{job.name}", so a worker could not '
                    "tell whose its messages are. Take it out of aliases."
                )
        self._refuse_mixing(job, self.consumers)
        self._share_names(job)
        self.jobs[job.name], self._origins[job.name] = job, origin
        self._aliases |= dict.fromkeys(job.aliases, job.name)

    def results_of(self, name: str) -> "Results | None":
        """Returns the result type of the job that has this name, or once had it."""
        job = self.sendables.get(self._aliases.get(name, name))
        return job._results if job else None

    def add_consumer(self, consumer: HandlerSpec) -> None:
        self._refuse_mixing(consumer, self.jobs.values())
        for other in self.consumers:
            if other.queue == consumer.queue and _shadows(other, consumer):
                raise ConfigError(
                    f'Consumer "{consumer.name}" would never run: "{other.name}" takes all its '
                    f'messages from queue "{other.queue}". A message goes to one consumer, '
                    "so tell them apart with when=..., the narrower one first."
                )
        self._share_names(consumer)
        self.consumers.append(consumer)

    def _share_names(self, handler: HandlerSpec) -> None:
        limit = handler.guard.limit if handler.guard else None
        if limit and self._limits.setdefault(limit.name, limit.terms) != limit.terms:
            raise ConfigError(f'Two limits are named "{limit.name}", with different terms.')
        if (breaker := handler.breaker) and self._breakers.setdefault(
            breaker.name, breaker
        ) != breaker:
            raise ConfigError(f'Two breakers are named "{breaker.name}", with different terms.')

    def _refuse_mixing(self, handler: HandlerSpec, other_kind: Iterable[HandlerSpec]) -> None:
        for other in other_kind:
            if other.queue == handler.queue:
                raise ConfigError(
                    f'Queue "{other.queue}" has both "{other.name}" and "{handler.name}", but a '
                    "queue carries jobs or has consumers, not both."
                )

    def note_module(self) -> None:
        """Remember which module is being imported, for a child process to import it too."""
        frame: FrameType | None = sys._getframe()
        while frame and frame.f_code.co_name != "<module>":
            frame = frame.f_back
        if frame and (name := frame.f_globals.get("__name__")) in sys.modules:
            self.modules[name] = None

    def add_queue(self, queue: QueueSpec) -> None:
        """Naming a queue again is harmless; giving it other options is not."""
        bare, known = QueueSpec(name=queue.name), self.queues.get(queue.name)
        if known in (None, bare):
            self.queues[queue.name] = queue
        elif queue not in (bare, known):
            raise ConfigError(f'Queue "{queue.name}" is declared twice, with different options.')

    def load(self) -> None:
        """Import the modules that declare handlers, and finish checking those."""
        if self.framework:
            self.framework.set_up()
        for module in self.imports:
            try:
                importlib.import_module(module)
            except ModuleNotFoundError as error:
                if not f"{module}.".startswith(f"{error.name}."):
                    raise
                raise ConfigError(
                    f'imports lists "{module}", but there is no such module.'
                ) from None
        if self.framework:
            self.framework.discover()
            self.framework.join_outbox()
        for extension in self.extensions:
            extension.load()
        for check in self.deferred_checks:
            check()

    def handled_queues(self) -> list[str]:
        handlers = (*self.jobs.values(), *self.consumers)
        return list(dict.fromkeys(queue for each in handlers for queue in each.queues))

    def known_queues(self) -> list[str]:
        return list(dict.fromkeys([*self.handled_queues(), *self.queues, *self.remote_queues]))

    def located(self, name: str, settings: Settings) -> QueueSpec:
        """Returns the queue with its own address and that of its dead-letter queue filled in."""
        foreign = settings.peer and settings.peer.queue(name)
        queue = self.queues.get(name) or foreign or QueueSpec(name=checks.queue_name(name))
        if foreign:
            theirs = ("read_foreign", "foreign_visibility", "longest_poll")
            queue = replace(queue, **{field: getattr(foreign, field) for field in theirs})
        address = settings.address(name)
        dead_letters = queue.dead_letters and settings.address(queue.dead_letters)
        if dead_letters and sqs.is_fifo(dead_letters) != sqs.is_fifo(address):
            raise ConfigError(
                f'Queue "{name}" and its dead-letter queue "{queue.dead_letters}" must both be '
                "FIFO, or neither."
            )
        if queue.blocks and not sqs.is_fifo(address):
            raise ConfigError(
                f'Queue "{name}" is not FIFO, so on_failure="block" has no group to hold.'
            )
        # Nothing but -Q may name a Celery queue, so the command that creates it must.
        words = [shlex.quote(name)] * bool(foreign) + [f"--app {settings.target}"] * bool(
            settings.target
        )
        return replace(
            queue,
            address=address,
            dead_letters=dead_letters,
            is_declared=name in self.queues,
            create_command=" ".join([queue.create_command, *words]),
        )

    def plan(self, names: Iterable[str], settings: Settings) -> Plan:
        return Plan(
            queues=[self.located(name, settings) for name in names],
            retry=self.retry,
            jobs={name: self._at_home(job, settings) for name, job in self.jobs.items()},
            consumers=[self._at_home(consumer, settings) for consumer in self.consumers],
            middleware=[*_spans(), *self.middleware],
            lifespan=self.lifespan,
        )

    def plan_work(self, names: list[str] | None, settings: Settings) -> Plan:
        self.load()
        handled = self.handled_queues()
        if not handled:
            raise ConfigError(
                "This app has no handlers, so a worker would have nothing to run. If they are "
                'declared in other modules, list those: App(imports=["shop.jobs"]).'
            )
        for name in names or ():
            if name not in handled and name not in self.queues:
                hint = checks.did_you_mean(name, [*handled, *self.queues])
                log.warning('No handler or declaration names queue "%s".%s', name, hint)
        for handler in (*self.jobs.values(), *self.consumers):
            if handler.driver:
                settings.need_store(f'Workflow "{handler.name}"')
            elif handler.needs_store:
                option = "cron" if not handler.guard else "once" if handler.guard.once else "limit"
                settings.need_store(f'"{handler.name}" has {option}, which')
        return self.plan(names or handled, settings)

    def _at_home(self, handler: HandlerSpec, settings: Settings) -> HandlerSpec:
        """A child process must be set up as its worker is, even where a flag chose the broker."""
        if not handler.home:
            return handler
        set_up = self.framework.set_up if self.framework else None
        wrappers = [each for each in (*self.middleware, self.lifespan) if each and not each.is_own]
        home = replace(
            handler.home,
            broker_flag=settings.broker_flag,
            set_up=set_up,
            modules=tuple(self.modules),
            wrappers=tuple(each.name for each in wrappers),
        )
        return replace(handler, home=home)


def _spans() -> list[Wrapper]:
    from .._worker.execution import spans

    return spans.middleware()


def _shadows(earlier: HandlerSpec, later: HandlerSpec) -> bool:
    """A consumer without `when` shadows none: it takes what the others leave, wherever it is
    declared."""
    assert earlier.consuming
    assert later.consuming
    first, second = earlier.consuming.when, later.consuming.when
    if not first:
        return not second
    return all(name in second and second[name] <= wanted for name, wanted in first.items())


def wrapper_of(decorator: str, function: Callable[..., Any], *example: object) -> Wrapper:
    """`example` stands for the arguments that the function will be called with."""
    name = getattr(function, "__name__", repr(function))
    try:
        inspect.signature(function).bind(*example)
    except TypeError:
        wanted = "one argument, the context" if example else "no arguments"
        raise ConfigError(f"{decorator} needs a function that takes {wanted}: {name}.") from None
    catches = "Snooze" in getattr(getattr(function, "__code__", None), "co_names", ())
    if inspect.isasyncgenfunction(function):
        return Wrapper(name, True, asynccontextmanager(function), catches_snooze=catches)
    if inspect.isgeneratorfunction(function):
        return Wrapper(name, False, contextmanager(function), catches_snooze=catches)
    raise ConfigError(
        f"{decorator} needs a function that yields once, with no contextmanager decorator of its "
        f"own: {name}."
    )


def origin_of(function: Callable[..., Any]) -> str:
    return f"{getattr(function, '__module__', '?')}.{getattr(function, '__qualname__', function)}"
