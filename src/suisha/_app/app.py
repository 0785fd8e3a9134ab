"""The app: its settings, and the ways to run what is declared on it.

Each method imports what it alone needs, to keep a cold start short.
"""

from __future__ import annotations

from collections.abc import AsyncIterable, Callable, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.retry import Retry
from .._core.specs import Plan
from . import handlers
from .declarations import Declarations
from .registry import Registry
from .settings import Given
from .wiring import Wiring

if TYPE_CHECKING:
    from .._admin.admin import Admin
    from .._producer.bulk import Bulk
    from .._worker.modes.drain import Drain
    from .._worker.modes.stream import Stream
    from .._worker.modes.worker import Worker
    from .._worker.reporting.reporter import Report
    from .._worker.services import Services
    from .handle import JobHandle
    from .sending import PreparedJob

T = TypeVar("T")


class App(Declarations):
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
        codecs: Mapping[Any, tuple[Callable[[Any], Any], Callable[[Any], Any]]] | None = None,
        large_payloads: str | None = None,
        keep_success: Duration = 86_400,
        keep_failed: Duration = 14 * 86_400,
        max_records: int = 100_000,
        region: str | None = None,
        endpoint_url: str | None = None,
        session: Any = None,
        encrypt: Sequence[str] | None = None,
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
            encrypt=encrypt,
        )
        self._registry = Registry(handlers.policy(retry, Retry()), checks.names("imports", imports))
        self._wiring = Wiring(given, self._registry)
        if codecs is not None:
            from .._wire.values.own_types import OwnTypes

            self._wiring.own_types = OwnTypes(codecs)

    if not TYPE_CHECKING:
        __getattr__ = checks.hinting(task="job", send_task="remote(NAME).enqueue(...)")

    @property
    def admin(self) -> Admin:
        """The admin API, which can do whatever an operator can do from the command line."""
        from .._admin.admin import Admin

        return Admin(self._wiring)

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
        """Return a stream from which you pull a queue's messages at your own pace.

        Each body is decoded as the type `of`. At most `limit` messages are unsettled at a time.
        """
        from .._worker.modes.stream import Stream

        policy = handlers.policy(retry, self._registry.retry)
        reader = handlers.reader_of(
            queue, of, policy, unwrap, checks.count("limit", limit), self._wiring.own_types
        )

        def prepare() -> tuple[Plan, Services]:
            located = self._registry.located(queue, self._wiring.settings)
            plan = Plan(queues=[located], retry=policy, consumers=[reader])
            return plan, self._wiring.services

        return Stream(prepare, limit)

    def enqueue_many(self, jobs: Iterable[PreparedJob]) -> list[JobHandle[Any]]:
        """Send jobs from `job.prepare(...)` in full batches, and return their handles in order.

        On a failure it raises `EnqueueError`, which says which jobs were sent.
        """
        return self._bulk().run(jobs)

    async def aenqueue_many(
        self, jobs: Iterable[PreparedJob] | AsyncIterable[PreparedJob]
    ) -> list[JobHandle[Any]]:
        """The async form of `enqueue_many`. It also takes an async iterable."""
        return await self._bulk().arun(jobs)

    def worker(
        self, *, queues: Iterable[str] | None = None, concurrency: int = 10, grace: Duration = 25
    ) -> Worker:
        """Return a worker for `queues`, or by default for every queue that has handlers.

        It runs up to `concurrency` handlers at once. When asked to stop, it does so within `grace`.
        """
        from .._worker.modes.worker import Worker

        return Worker(
            self._preparer(queues, concurrency),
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
        """Handle messages until the queues are empty, and return a report of what was done.

        It also stops after `max_messages`, and returns within `budget`. No handler starts in the
        last `margin` of that time. The default margin is a fifth of the budget, and at most 60 s.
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
        """The async form of `drain`."""
        return await self._drain(queues, concurrency, budget, margin, max_messages).arun()

    def lambda_handler(
        self,
        *,
        queues: Iterable[str] | None = None,
        concurrency: int = 10,
        partial_batch: bool = False,
        margin: Duration | None = None,
    ) -> Callable[[Any, Any], dict[str, Any] | None]:
        """Return a Lambda handler. It runs an SQS event's records, or drains on a scheduled event.

        Set `partial_batch` only if the event source mapping has `ReportBatchItemFailures`. Without
        that setting, Lambda would delete the records that failed.
        """
        from .._worker.modes.aws_lambda import LambdaHandler

        invoker = LambdaHandler(
            self._preparer(queues, None),
            checks.count("concurrency", concurrency),
            partial_batch,
            None if margin is None else checks.seconds("margin", margin),
        )

        def handler(event: Any, context: Any = None) -> dict[str, Any] | None:
            """Handle one invocation. Tracers and loggers expect to wrap a plain function."""
            return invoker.invoke(event, context)

        return handler

    def flush(self) -> None:
        """Wait for sends that are under way, and for the hooks to catch up."""
        self._wiring.tend(close=False)

    async def aflush(self) -> None:
        """The async form of `flush`."""
        await self._wiring.atend(close=False)

    def close(self) -> None:
        """Flush, then close the app's connections. Using the app again opens new ones."""
        self._wiring.tend(close=True)

    async def aclose(self) -> None:
        """The async form of `close`."""
        await self._wiring.atend(close=True)

    def _preparer(
        self, queues: Iterable[str] | None, concurrency: int | None
    ) -> Callable[[], tuple[Plan, Services]]:
        """Return a function that makes the plan, so handlers may be declared until work begins."""
        names = None if queues is None else checks.names("queues", queues)
        if names == []:
            raise ConfigError("queues is empty. Leave it out to work on all queues with handlers.")
        return lambda: self._wiring.prepare(names, concurrency)

    def _drain(
        self,
        queues: Iterable[str] | None,
        concurrency: int,
        budget: Duration,
        margin: Duration | None,
        max_messages: int | None,
    ) -> Drain:
        from .._worker.modes.drain import Drain

        return Drain(self._preparer(queues, concurrency), concurrency, budget, margin, max_messages)

    def _bulk(self) -> Bulk[PreparedJob, JobHandle[Any]]:
        from .job import bulk_of

        return bulk_of(self._wiring)
