"""The methods that declare jobs, workflows, consumers, queues and hooks on an app.

Each method imports what it alone needs, to keep a cold start short.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import AsyncIterator, Callable, Iterable, Iterator, Mapping
from functools import partial
from typing import TYPE_CHECKING, Any, Concatenate, Literal, ParamSpec, TypeVar, overload

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.retry import Retry
from .._telemetry.events import EventName, Hook
from . import guards, handlers
from .registry import Registry, wrapper_of
from .wiring import Wiring

if TYPE_CHECKING:
    from datetime import tzinfo

    from .._core.limit import Limit
    from .._wire.values.arguments import Arguments
    from .._worker.context import Context
    from .breaker import Breaker
    from .flow import Flow
    from .job import Job, RemoteJob
    from .queue import Queue
    from .workflow import Workflow

P = ParamSpec("P")
R = TypeVar("R")
ConsumerT = TypeVar("ConsumerT", bound=Callable[[Any], object])
HookT = TypeVar("HookT", bound=Hook)
HeadersT = TypeVar("HeadersT", bound=Callable[[], Mapping[str, str]])
MiddlewareT = TypeVar(
    "MiddlewareT", bound=Callable[["Context"], Iterator[Any] | AsyncIterator[Any]]
)
LifespanT = TypeVar("LifespanT", bound=Callable[[], Iterator[Any] | AsyncIterator[Any]])


class Declarations:
    """The part of `App` that declares things."""

    _registry: Registry
    _wiring: Wiring

    @overload
    def job(self, function: Callable[P, R], /) -> Job[P, R]: ...

    @overload
    def job(
        self,
        /,
        *,
        queue: str = ...,
        name: str | None = ...,
        retry: Retry | None = ...,
        timeout: Duration | None = ...,
        executor: Literal["default", "process"] = ...,
        once: bool | guards.KeyFunction = ...,
        once_for: Duration | None = ...,
        limit: Limit | None = ...,
        cron: str | None = ...,
        timezone: str | tzinfo | None = ...,
        redact: Iterable[str] = ...,
        expires: Duration | None = ...,
        aliases: Iterable[str] = ...,
        breaker: Breaker | None = ...,
    ) -> Callable[[Callable[P, R]], Job[P, R]]: ...

    def job(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        queue: str = "default",
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        executor: Literal["default", "process"] = "default",
        once: bool | guards.KeyFunction = False,
        once_for: Duration | None = None,
        limit: Limit | None = None,
        cron: str | None = None,
        timezone: str | tzinfo | None = None,
        redact: Iterable[str] = (),
        expires: Duration | None = None,
        aliases: Iterable[str] = (),
        breaker: Breaker | None = None,
    ) -> Any:
        """Declare a function, sync or async, as a job.

        Use it as `@app.job` or `@app.job(...)`. The function's annotations decide how its arguments
        are checked and decoded.
        """
        from .._wire.values.arguments import Arguments
        from .job import Job

        def declare(function: Callable[P, R]) -> Job[P, R]:
            job_name = handlers.name_of(function, name)
            arguments = Arguments(
                job_name, function, self._wiring.own_types, self._registry.overrides
            )
            former = handlers.aliases_of(job_name, aliases)
            key = f"{queue}/{[*former, job_name][0]}"
            job: Job[P, R] = self._add_job(
                Job,
                function,
                arguments,
                redact,
                name=job_name,
                queue=queue,
                retry=retry,
                timeout=timeout,
                expires=expires,
                aliases=former,
                breaker=guards.breaker_of(key, breaker),
                guard=guards.guard_of(key, once, once_for, limit, arguments.keyed_by),
                cron=guards.cron_of(arguments.needed, cron, timezone),
                home=self._wiring.home_for(executor, function, queue, job_name),
            )
            return job

        return declare if function is None else declare(function)

    @overload
    def workflow(self, function: Callable[Concatenate[Flow, P], R], /) -> Workflow[P, R]: ...

    @overload
    def workflow(
        self,
        /,
        *,
        queue: str = ...,
        name: str | None = ...,
        retry: Retry | None = ...,
        timeout: Duration | None = ...,
        cron: str | None = ...,
        timezone: str | tzinfo | None = ...,
        redact: Iterable[str] = ...,
        expires: Duration | None = ...,
        aliases: Iterable[str] = ...,
    ) -> Callable[[Callable[Concatenate[Flow, P], R]], Workflow[P, R]]: ...

    def workflow(
        self,
        function: Callable[..., Any] | None = None,
        /,
        *,
        queue: str = "default",
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        cron: str | None = None,
        timezone: str | tzinfo | None = None,
        redact: Iterable[str] = (),
        expires: Duration | None = None,
        aliases: Iterable[str] = (),
    ) -> Any:
        """Declare a function, sync or async, as a workflow. Its first parameter is a `Flow`.

        `retry` and `timeout` apply to each of its steps. It needs a store.
        """
        from .._wire.values.arguments import Arguments
        from .._workflows.running.driver import Driver
        from .._workflows.sweeper import Sweeper
        from .flow import Flow
        from .workflow import WithoutFlow, Workflow, refuse_fifo

        registry, wiring = self._registry, self._wiring
        seconds = None if timeout is None else checks.seconds("timeout", timeout, least=0.001)

        def declare(function: Callable[..., Any]) -> Any:
            its_name = handlers.name_of(function, name)
            refuse_fifo(its_name, checks.queue_name(queue), queue)
            arguments = Arguments(
                its_name, WithoutFlow(its_name, function), wiring.own_types, is_workflow=True
            )
            workflow = self._add_job(
                Workflow,
                function,
                arguments,
                redact,
                name=its_name,
                queue=queue,
                retry=retry,
                timeout=None,
                cron=guards.cron_of(arguments.needed, cron, timezone),
                driver=Driver(partial(Flow, wiring, seconds)),
                needs=Workflow._needs,
                expires=expires,
                aliases=(former := handlers.aliases_of(its_name, aliases)),
            )
            if not registry.workflows:
                registry.extensions.append(Sweeper(lambda: wiring.services))
            registry.workflows.update([its_name, *former])
            return workflow

        return declare if function is None else declare(function)

    def consumer(
        self,
        queue: str,
        *,
        when: handlers.When | None = None,
        batch: int | None = None,
        window: Duration | None = None,
        unwrap: bool = True,
        name: str | None = None,
        retry: Retry | None = None,
        timeout: Duration | None = None,
        executor: Literal["default", "process"] = "default",
        once: bool | guards.KeyFunction = False,
        once_for: Duration | None = None,
        limit: Limit | None = None,
        redact: Iterable[str] = (),
        breaker: Breaker | None = None,
    ) -> Callable[[ConsumerT], ConsumerT]:
        """Declare a function that handles the messages which other programs send to `queue`.

        The annotation of its parameter decides how each body is decoded.
        """
        from .._wire.values.parameter import Parameter

        if batch and executor == "process":
            raise ConfigError('A batch consumer cannot have executor="process".')
        if callable(queue):
            raise ConfigError('A consumer needs its queue, as in @app.consumer("orders").')

        def declare(function: ConsumerT) -> ConsumerT:
            its_name = handlers.name_of(function, name)
            parameter = Parameter(
                its_name,
                function,
                self._wiring.own_types,
                self._registry.overrides,
                batched=batch is not None,
            )
            consuming = handlers.consuming_of(parameter.read, when, unwrap, batch, window)
            policy = handlers.policy(retry, self._registry.retry)
            self._registry.add_consumer(
                handlers.spec_of(
                    function,
                    its_name,
                    queue,
                    policy,
                    timeout,
                    parameter.bind,
                    consuming=consuming,
                    breaker=guards.breaker_of(f"{queue}/{its_name}", breaker),
                    home=self._wiring.home_for(executor, function, queue, its_name),
                    guard=guards.guard_of(
                        f"{queue}/{its_name}", once, once_for, limit, parameter.keyed_by
                    ),
                    redact=handlers.redacted(checks.names("redact", redact), parameter.aliases),
                )
            )
            self._registry.deferred_checks.append(parameter.check)
            return function

        return declare

    def remote(self, name: str, *, queue: str = "default") -> RemoteJob:
        """Return an object that enqueues the job `name`, which another service runs."""
        from .job import RemoteJob
        from .options import Options

        options = Options(checks.queue_name(queue), foreign=True)
        self._registry.remote_queues.append(queue)
        return RemoteJob(self._wiring, handlers.name_of(lambda: None, name), options)

    def queue(
        self,
        name: str,
        *,
        dead_letters: str | None = None,
        visibility: Duration | None = None,
        concurrency: int | None = None,
        weight: float = 1,
        on_failure: Literal["dead_letter", "block"] = "dead_letter",
        priority: int = 0,
    ) -> Queue:
        """Set a queue's options, and return a `Queue` that sends plain messages to it.

        `concurrency` applies to each process separately. A free slot goes to the queue of the
        highest `priority` that has work, and `weight` shares the slots among equals.
        """
        from .queue import Queue, spec_of

        self._registry.add_queue(
            spec_of(name, dead_letters, visibility, concurrency, weight, priority, on_failure)
        )
        return Queue(self._wiring, name)

    def on(self, status: EventName) -> Callable[[HookT], HookT]:
        """Declare a hook, sync or async, that is called with each `Event` of this status.

        Hooks run in the background, and cannot change what happens to a message.
        """
        known = typing.get_args(EventName)
        if status not in known:
            hint = checks.did_you_mean(str(status), known) or f" There are: {', '.join(known)}."
            raise ConfigError(f"No event {status!r}.{hint}")

        def declare(hook: HookT) -> HookT:
            self._registry.note_module()
            self._registry.hooks.setdefault(status, []).append(hook)
            return hook

        return declare

    def middleware(self, function: MiddlewareT) -> MiddlewareT:
        """Declare middleware: a generator that takes the context and yields once.

        The handler runs at the `yield`. The first middleware declared is the outermost.
        """
        self._registry.note_module()
        self._registry.middleware.append(wrapper_of("@app.middleware", function, "context"))
        return function

    def headers(self, function: HeadersT) -> HeadersT:
        """Declare a function that returns headers to add to every job.

        It is called in the thread and context of the code that enqueues the job.
        """
        if inspect.iscoroutinefunction(function):
            raise ConfigError("@app.headers needs a plain function, since enqueue is not async.")
        self._registry.note_module()
        self._registry.header_makers.append(function)
        return function

    def lifespan(self, function: LifespanT) -> LifespanT:
        """Declare a generator that opens resources once for each worker, and closes them after.

        Handlers get what it yields as `context.state`.
        """
        if known := self._registry.lifespan:
            raise ConfigError(f"This app has a lifespan already: {known.name}. Merge the two.")
        self._registry.note_module()
        self._registry.lifespan = wrapper_of("@app.lifespan", function)
        return function

    def _add_job(
        self,
        kind: type[Job[..., Any]],
        function: Callable[..., Any],
        arguments: Arguments,
        redact: Iterable[str],
        *,
        retry: Retry | None,
        expires: Duration | None,
        **options: Any,
    ) -> Any:
        """Registers the handler, and returns the object of that `kind` which enqueues it."""
        from .._wire.values.results import Results
        from .options import Options

        results, names = Results(function, self._wiring.own_types), checks.names("redact", redact)
        arguments.check_redacted(names)
        hidden = handlers.redacted(names, arguments.aliases, results.aliases)
        spec = handlers.spec_of(
            function,
            retry=handlers.policy(retry, self._registry.retry),
            bind=arguments.bind,
            write_result=results.write,
            save_result=results.write_exactly,
            redact=hidden,
            expires=None if expires is None else checks.seconds("expires", expires, least=0.001),
            **options,
        )
        self._registry.add_job(spec, function)
        self._registry.deferred_checks.append(arguments.check)
        job = kind(
            self._wiring,
            spec.name,
            Options(spec.queue, expires=spec.expires),
            function,
            arguments,
            results,
            hidden,
        )
        job._first_name, self._registry.sendables[spec.name] = spec.first_name, job
        return job
