"""The object that users declare everything on.

Each method imports what it alone needs, to keep a cold start short.
"""

from __future__ import annotations

import inspect
import typing
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, ParamSpec, TypeVar, overload

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.retry import Retry
from .._core.specs import Plan
from .._telemetry.events import EventName, Hook
from . import guards, handlers
from .registry import Registry, wrapper_of
from .settings import Given
from .wiring import Wiring

if TYPE_CHECKING:
    from datetime import tzinfo

    from .._admin.admin import Admin
    from .._core.limit import Limit
    from .._producer.bulk import Bulk
    from .._worker.context import Context
    from .._worker.drain import Drain
    from .._worker.report import Report
    from .._worker.services import Services
    from .._worker.stream import Stream
    from .._worker.worker import Worker
    from .handle import JobHandle
    from .job import Job, RemoteJob
    from .queue import Queue
    from .sending import PreparedJob

P = ParamSpec("P")
R = TypeVar("R")
T = TypeVar("T")
ConsumerT = TypeVar("ConsumerT", bound=Callable[[Any], object])
HookT = TypeVar("HookT", bound=Hook)
HeadersT = TypeVar("HeadersT", bound=Callable[[], Mapping[str, str]])
MiddlewareT = TypeVar(
    "MiddlewareT", bound=Callable[["Context"], Iterator[Any] | AsyncIterator[Any]]
)
LifespanT = TypeVar("LifespanT", bound=Callable[[], Iterator[Any] | AsyncIterator[Any]])


class App:
    """A set of handlers and queues, and the broker that they use.

    Making one does no I/O. An option that is not given comes from its `SUISHA_*` or `AWS_*`
    variable, read at first use.
    """

    def __init__(
        self,
        *,
        broker: str | None = None,
        store: str | None = None,
        queue_prefix: str | None = None,
        queue_urls: Mapping[str, str] | None = None,
        retry: Retry | None = None,
        imports: Iterable[str] = (),
        large_payloads: str | None = None,
        keep_success: Duration = 86_400,
        keep_failed: Duration = 14 * 86_400,
        max_records: int = 100_000,
        region: str | None = None,
        endpoint_url: str | None = None,
        session: Any = None,
    ) -> None:
        given = Given(
            broker=broker,
            store=store,
            keep=(
                int(checks.seconds("keep_success", keep_success, least=1)),
                int(checks.seconds("keep_failed", keep_failed, least=1)),
                checks.count("max_records", max_records),
            ),
            queue_prefix=queue_prefix,
            queue_urls=queue_urls,
            large_payloads=large_payloads,
            region=region,
            endpoint_url=endpoint_url,
            session=session,
        )
        self._registry = Registry(handlers.policy(retry, Retry()), checks.names("imports", imports))
        self._wiring = Wiring(given, self._registry)

    @property
    def admin(self) -> Admin:
        """Whatever an operator can do from the command line."""
        from .._admin.admin import Admin

        return Admin(self._wiring)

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
    ) -> Any:
        """Declare a function, sync or async, as a job. Its signature types its arguments."""
        from .._wire.arguments import Arguments
        from .job import Job
        from .options import Options

        def declare(function: Callable[P, R]) -> Job[P, R]:
            job_name = handlers.name_of(function, name)
            arguments = Arguments(job_name, function)
            policy = handlers.policy(retry, self._registry.retry)
            hidden = frozenset(checks.names("redact", redact))
            arguments.check_redacted(hidden)
            spec = handlers.spec_of(
                function,
                job_name,
                queue,
                policy,
                timeout,
                arguments.bind,
                guard=guards.guard_of(
                    f"{queue}/{job_name}", once, once_for, limit, arguments.keyed_by
                ),
                cron=guards.cron_of(function, cron, timezone),
                redact=hidden,
                home=self._wiring.home_for(executor, function, queue, job_name),
            )
            self._registry.add_job(spec, function)
            self._registry.deferred_checks.append(arguments.check)
            job = Job(self._wiring, job_name, Options(queue), function, arguments, hidden)
            self._registry.sendables[job_name] = job
            return job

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
    ) -> Callable[[ConsumerT], ConsumerT]:
        """Declare a handler of messages that others send. Its annotation decodes them."""
        from .._wire.parameter import Parameter

        if batch and executor == "process":
            raise ConfigError('A batch consumer cannot have executor="process".')
        if callable(queue):
            raise ConfigError('A consumer needs its queue, as in @app.consumer("orders").')

        def declare(function: ConsumerT) -> ConsumerT:
            its_name = handlers.name_of(function, name)
            parameter = Parameter(its_name, function, batched=batch is not None)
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
                    home=self._wiring.home_for(executor, function, queue, its_name),
                    guard=guards.guard_of(
                        f"{queue}/{its_name}", once, once_for, limit, parameter.keyed_by
                    ),
                    redact=frozenset(checks.names("redact", redact)),
                )
            )
            self._registry.deferred_checks.append(parameter.check)
            return function

        return declare

    @overload
    def stream(
        self, queue: str, /, *, limit: int = ..., retry: Retry | None = ..., unwrap: bool = ...
    ) -> Stream[str]: ...

    @overload
    def stream(
        self,
        queue: str,
        of: type[T],
        /,
        *,
        limit: int = ...,
        retry: Retry | None = ...,
        unwrap: bool = ...,
    ) -> Stream[T]: ...

    @overload
    def stream(
        self,
        queue: str,
        of: object,
        /,
        *,
        limit: int = ...,
        retry: Retry | None = ...,
        unwrap: bool = ...,
    ) -> Stream[Any]: ...

    def stream(
        self,
        queue: str,
        of: object = str,
        /,
        *,
        limit: int = 20,
        retry: Retry | None = None,
        unwrap: bool = True,
    ) -> Stream[Any]:
        """Pull messages at your own pace, with at most `limit` of them unsettled."""
        from .._worker.stream import Stream

        policy = handlers.policy(retry, self._registry.retry)
        reader = handlers.reader_of(queue, of, policy, unwrap, checks.count("limit", limit))

        def prepare() -> tuple[Plan, Services]:
            located = self._registry.located(queue, self._wiring.settings)
            plan = Plan(queues=[located], retry=policy, consumers=[reader])
            return plan, self._wiring.services

        return Stream(prepare, limit)

    def remote(self, name: str, *, queue: str = "default") -> RemoteJob:
        """A job that another service runs."""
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
    ) -> Queue:
        """A queue to send to, and its options. `concurrency` is for each process."""
        from .queue import Queue, spec_of

        self._registry.add_queue(
            spec_of(name, dead_letters, visibility, concurrency, weight, on_failure)
        )
        return Queue(self._wiring, name)

    def on(self, status: EventName) -> Callable[[HookT], HookT]:
        """Declare a hook, sync or async. It runs behind the work and changes no outcome."""
        known = typing.get_args(EventName)
        if status not in known:
            hint = checks.did_you_mean(str(status), known) or f" There are: {', '.join(known)}."
            raise ConfigError(f"No event {status!r}.{hint}")

        def declare(hook: HookT) -> HookT:
            self._registry.hooks.setdefault(status, []).append(hook)
            return hook

        return declare

    def middleware(self, function: MiddlewareT) -> MiddlewareT:
        """Wrap every run in a generator that yields once. The first declared is the outermost."""
        self._registry.middleware.append(wrapper_of("@app.middleware", function, "context"))
        return function

    def headers(self, function: HeadersT) -> HeadersT:
        """Add headers to every job, from a function called in the enqueuer's own context."""
        if inspect.iscoroutinefunction(function):
            raise ConfigError("@app.headers needs a plain function, since enqueue is not async.")
        self._registry.header_makers.append(function)
        return function

    def lifespan(self, function: LifespanT) -> LifespanT:
        """Open resources once for each worker. What the generator yields is `context.state`."""
        if known := self._registry.lifespan:
            raise ConfigError(f"This app has a lifespan already: {known.name}. Merge the two.")
        self._registry.lifespan = wrapper_of("@app.lifespan", function)
        return function

    def enqueue_many(self, jobs: Iterable[PreparedJob]) -> list[JobHandle[Any]]:
        """Send in full batches. On a failure, `EnqueueError` says which jobs were sent."""
        return self._bulk().run(jobs)

    async def aenqueue_many(
        self, jobs: Iterable[PreparedJob] | AsyncIterable[PreparedJob]
    ) -> list[JobHandle[Any]]:
        return await self._bulk().arun(jobs)

    def worker(
        self, *, queues: Iterable[str] | None = None, concurrency: int = 10, grace: Duration = 25
    ) -> Worker:
        """A worker for those queues, or for all that have handlers. It stops within `grace`."""
        from .._worker.worker import Worker

        return Worker(
            self._preparer(queues),
            checks.count("concurrency", concurrency),
            max(checks.seconds("grace", grace), 2),
        )

    def drain(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int = 10,
        budget: Duration = 240,
        margin: Duration | None = None,
        max_messages: int | None = None,
    ) -> Report:
        """Work until the queues are empty or `max_messages` are handled, and within `budget`.

        Nothing starts in the last `margin`: a fifth of the budget, 60 s at most, unless given.
        """
        return self._drain(queues, concurrency, budget, margin, max_messages).run()

    async def adrain(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int = 10,
        budget: Duration = 240,
        margin: Duration | None = None,
        max_messages: int | None = None,
    ) -> Report:
        return await self._drain(queues, concurrency, budget, margin, max_messages).arun()

    def lambda_handler(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int = 10,
        partial_batch: bool = False,
        margin: Duration | None = None,
    ) -> Callable[[Any, Any], dict[str, Any] | None]:
        """A function for Lambda, which runs an SQS event and drains on a scheduled one.

        `partial_batch` is only for a mapping that has `ReportBatchItemFailures`: without that,
        Lambda would delete the records that failed.
        """
        from .._worker.invocation import LambdaHandler

        door = LambdaHandler(
            self._preparer(queues),
            checks.count("concurrency", concurrency),
            partial_batch,
            None if margin is None else checks.seconds("margin", margin),
        )

        def handler(event: Any, context: Any = None) -> dict[str, Any] | None:
            """A plain function, since tracers and loggers expect to wrap one."""
            return door.invoke(event, context)

        return handler

    def flush(self) -> None:
        """Wait for sends that are under way, and for the hooks to catch up."""
        self._wiring.tend(close=False)

    async def aflush(self) -> None:
        await self._wiring.atend(close=False)

    def close(self) -> None:
        """Flush, and let go of connections. Using the app again opens new ones."""
        self._wiring.tend(close=True)

    async def aclose(self) -> None:
        await self._wiring.atend(close=True)

    def _preparer(self, queues: Iterable[str] | None) -> Callable[[], tuple[Plan, Services]]:
        """The plan is made when work begins, so handlers may be declared until then."""
        names = None if queues is None else checks.names("queues", queues)
        if names == []:
            raise ConfigError("queues is empty. Leave it out to work on all queues with handlers.")
        wiring = self._wiring
        return lambda: (
            self._registry.plan_work(names, wiring.settings),
            wiring.services,
        )

    def _drain(
        self,
        queues: Iterable[str] | None,
        concurrency: int,
        budget: Duration,
        margin: Duration | None,
        max_messages: int | None,
    ) -> Drain:
        from .._worker.drain import Drain

        return Drain(self._preparer(queues), concurrency, budget, margin, max_messages)

    def _bulk(self) -> Bulk[PreparedJob, JobHandle[Any]]:
        from .job import bulk_of

        return bulk_of(self._wiring)
