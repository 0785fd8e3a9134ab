"""Jobs, as the code that enqueues them sees them."""

import asyncio
import functools
from collections.abc import Callable, Collection, Mapping, Sequence
from datetime import datetime
from typing import TYPE_CHECKING, Any, Generic, Literal, ParamSpec, Self, TypeVar, cast

import msgspec

from .._core import checks, io
from .._core.checks import Duration
from .._core.errors import ArgumentError, ConfigError
from .._producer.bulk import Bulk
from .._producer.submission import Submission
from .._telemetry import tracing
from .._wire.values.arguments import Arguments, Exact, untyped_payload
from .._wire.values.results import Results
from .handle import JobHandle
from .options import Options
from .registry import Framework
from .sending import PreparedJob
from .wiring import Wiring

if TYPE_CHECKING:
    from uuid import UUID

P = ParamSpec("P")
R_co = TypeVar("R_co", covariant=True)


def handle_of(submission: Submission, _message_id: str) -> JobHandle[Any]:
    handle: JobHandle[Any] = submission.origin._handle(submission.job_id)
    return handle


class Sendable:
    """What `Job` and `RemoteJob` share: a name, options, and the code that sends."""

    _redact: Collection[str] = ()
    _needs: Sequence[str] = ()
    _has_options = False

    if not TYPE_CHECKING:
        __getattr__ = checks.hinting(
            delay="enqueue(...)",
            apply_async="using(...).enqueue(...)",
            delay_on_commit="using(on_commit=True).enqueue(...)",
        )

    def __init__(self, wiring: Wiring, name: str, options: Options) -> None:
        self._wiring = wiring
        self._name = self._first_name = name
        self._options = options

    def __repr__(self) -> str:
        return f'<{type(self).__name__} {self._name} on "{self.queue}">'

    @property
    def name(self) -> str:
        """The job's name, by which a worker finds its function."""
        return self._name

    @property
    def queue(self) -> str:
        """The name of the queue that the job is sent to."""
        return self._options.queue

    def using(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        queue: str | None = None,
        headers: Mapping[str, str] | None = None,
        group: str | None = None,
        dedup: str | None = None,
        tenant: str | None = None,
        unique: str | None = None,
        on_commit: bool | None = None,
        transaction: object = None,
        id: "UUID | str | None" = None,
        expires: Duration | datetime | None = None,
        debounce: Duration | None = None,
        debounce_max: Duration | None = None,
        unique_until: Literal["start", "end"] | None = None,
    ) -> Self:
        """Return a copy of the job that is sent with these options.

        For example: `send_email.using(delay=60).enqueue(user_id=7)`.

        With `transaction`, the job is a row of that transaction, and is sent once that commits.
        """
        twin = object.__new__(type(self))  # `copy.copy` would take as long as all the rest.
        twin.__dict__ = self.__dict__.copy()
        twin._has_options = True
        twin._options = self._options.changed(
            delay=delay,
            at=at,
            queue=queue,
            headers=headers,
            group=group,
            dedup=dedup,
            tenant=tenant,
            unique=unique,
            on_commit=on_commit,
            transaction=transaction,
        ).controlled(id, expires, debounce, debounce_max, unique_until)
        return twin

    def _prepared(self, payload: str, exact: Exact | None = None) -> PreparedJob:
        return PreparedJob(self, payload, exact)

    def _handle(self, id: str) -> JobHandle[Any]:
        return JobHandle(
            str(id), self._name, self._options.queue, self._wiring, self._decode_result
        )

    def _decode_result(self, json: str, _notes: Any) -> Any:
        return msgspec.json.decode(json)

    def _send(self, prepared: PreparedJob) -> JobHandle[Any]:
        with tracing.producing("send", self.queue):
            submission = self._with_transaction(prepared._submission())
            if submission.transaction is not None:
                self._wiring.write(submission, handle := handle_of(submission, ""))
                return handle
            if self._options.on_commit:
                handle, send = self._postponed(submission)
                self._framework().on_commit(send)
                return handle
            return handle_of(
                submission, io.wait(self._wiring.runtime.get().producer.send(submission))
            )

    async def _asend(self, prepared: PreparedJob) -> JobHandle[Any]:
        with tracing.producing("send", self.queue):
            submission = self._with_transaction(prepared._submission())
            if submission.transaction is not None:
                await self._wiring.awrite(submission, handle := handle_of(submission, ""))
                return handle
            if self._options.on_commit:
                handle, send = self._postponed(submission)
                await self._framework().aon_commit(send)
                return handle
            sending = self._wiring.runtime.get().producer.send(submission)
            return handle_of(submission, await asyncio.wrap_future(sending))

    def _with_transaction(self, submission: Submission) -> Submission:
        """Where the framework has an outbox, `on_commit` means its usual transaction."""
        if self._options.on_commit and submission.transaction is None:
            submission.transaction = self._framework().usual_transaction()
        return submission

    def _postponed(self, submission: Submission) -> tuple[JobHandle[Any], Callable[[], None]]:
        """Return the job's handle, and a function that sends the job after the commit.

        The job is checked now, so that one which cannot be sent still rolls its transaction back.
        """
        producer, handle = self._wiring.runtime.get().producer, handle_of(submission, "")
        producer.check(submission)

        def send() -> None:
            io.wait(producer.send(submission))
            handle.id = submission.job_id  # With `unique`, it may now be another job's id.

        return handle, send

    def _framework(self) -> Framework:
        if framework := self._wiring.registry.framework:
            return framework
        raise ConfigError(
            "on_commit needs Django's transactions. Call suisha.django.install(app). "
            "With SQLAlchemy, give transaction=session instead."
        )


class Job(Sendable, Generic[P, R_co]):
    """A function declared with `@app.job`.

    `enqueue` sends a call of it to a worker. Calling it directly runs it here, as usual.
    """

    def __init__(
        self,
        wiring: Wiring,
        name: str,
        options: Options,
        function: Callable[P, R_co],
        arguments: Arguments,
        results: Results,
        redact: Collection[str],
    ) -> None:
        functools.update_wrapper(self, function, updated=())
        super().__init__(wiring, name, options)
        self._function = function
        self._arguments = arguments
        self._results = results
        self._redact = redact

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> R_co:
        if self._has_options:
            raise ConfigError(
                f"This would run {self._name} here and now, without its options. "
                "Write using(...).enqueue(...)."
            )
        if dependencies := self._arguments.dependencies:
            from .._worker.execution.providing import call_directly

            return cast("R_co", call_directly(dependencies, args, kwargs))
        return self._function(*args, **kwargs)

    def prepare(self, /, *args: P.args, **kwargs: P.kwargs) -> PreparedJob[R_co]:
        """Check the arguments now, and return a call for `app.enqueue_many` or a workflow."""
        return self._prepared(*self._arguments.encode(args, kwargs))

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R_co]:
        """Send the job with these arguments, and return its handle once the broker has it.

        If the broker does not confirm it, this raises `EnqueueError` within 20 seconds.
        """
        return self._send(self.prepare(*args, **kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> JobHandle[R_co]:
        """The async form of `enqueue`."""
        return await self._asend(self.prepare(*args, **kwargs))

    def handle(self, id: str) -> JobHandle[R_co]:
        """Return the handle of a call that was enqueued earlier, given its id."""
        return self._handle(id)

    def _decode_result(self, json: str, notes: Any) -> Any:
        return self._results.read(json, notes)


class RemoteJob(Sendable):
    """A job that another service runs. Pass its arguments by name; their types are not checked."""

    def prepare(self, /, **arguments: Any) -> PreparedJob:
        """Return a call with these arguments, for `app.enqueue_many` to send."""
        return self._prepared(untyped_payload(self._name, arguments, self._wiring.own_types))

    def enqueue(self, /, **arguments: Any) -> JobHandle[Any]:
        """Send the job, and return its handle once the broker has it, or raise `EnqueueError`."""
        return self._send(self.prepare(**arguments))

    async def aenqueue(self, /, **arguments: Any) -> JobHandle[Any]:
        """The async form of `enqueue`."""
        return await self._asend(self.prepare(**arguments))

    def handle(self, id: str) -> JobHandle[Any]:
        """Return the handle of a call that was enqueued earlier, given its id."""
        return self._handle(id)


def bulk_of(wiring: Wiring) -> Bulk[PreparedJob, JobHandle[Any]]:
    def pack(job: PreparedJob) -> Submission:
        if not isinstance(job, PreparedJob):
            raise ArgumentError(
                f"enqueue_many takes what job.prepare(...) returns, not {type(job).__name__}."
            )
        if job._job._wiring is not wiring:
            raise ArgumentError(f"{job!r} belongs to another App.")
        with tracing.producing("create", job._job.queue):
            submission = job._submission()
        if (framework := wiring.registry.framework) and job._job._options.on_commit:
            submission.transaction = submission.transaction or framework.usual_transaction()
        if job._job._options.on_commit and submission.transaction is None:
            raise ArgumentError(
                "enqueue_many sends at once, so it takes on_commit only with the outbox. "
                "Write: transaction.on_commit(lambda: app.enqueue_many(...))"
            )
        return submission

    return Bulk(wiring.producer, pack, handle_of, wiring)
