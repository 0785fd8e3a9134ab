"""Workflows, as the code that enqueues and follows them sees them."""

import inspect
from collections.abc import Callable, Coroutine, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any, NoReturn, ParamSpec, TypeVar, cast, overload

from .._core import io, sqs
from .._core.errors import BrokerError, ConfigError, EnqueueError, StoreError
from .._core.records import StepRecord
from .._producer.submission import Submission
from .._stores.storage import succeeds
from .._wire.envelope import WORKFLOW
from .._wire.values.arguments import Exact
from .._workflows import events
from .._workflows.backend import backend_of
from .._workflows.values import Signal
from .handle import JobHandle
from .job import Job
from .sending import PreparedJob

if TYPE_CHECKING:
    from .._admin.workflows import Workflows

P = ParamSpec("P")
T = TypeVar("T")
R_co = TypeVar("R_co", covariant=True)

_MAX_MESSAGE = sqs.MAX_BYTES - 1024


class WorkflowHandle(JobHandle[R_co]):
    """Refers to one enqueued workflow. Besides what a job's handle does, it can send signals."""

    __slots__ = ("_is_expected",)

    _is_expected: bool

    def __repr__(self) -> str:
        return f'<WorkflowHandle {self.name} {self.id} on "{self.queue}">'

    @overload
    def signal(self, signal: Signal[None], /, *, id: str | None = None) -> None: ...

    @overload
    def signal(self, signal: Signal[T], value: T, /, *, id: str | None = None) -> None: ...

    def signal(self, signal: Signal[Any], value: Any = None, /, *, id: str | None = None) -> None:
        """Send a signal, which is kept until the workflow waits for it.

        A signal with the same `id` as an earlier one is dropped. This raises if the workflow is
        unknown, or has ended.
        """
        io.run(self._signal(signal, value, id))

    @overload
    async def asignal(self, signal: Signal[None], /, *, id: str | None = None) -> None: ...

    @overload
    async def asignal(self, signal: Signal[T], value: T, /, *, id: str | None = None) -> None: ...

    async def asignal(
        self, signal: Signal[Any], value: Any = None, /, *, id: str | None = None
    ) -> None:
        """The async form of `signal`."""
        await io.arun(self._signal(signal, value, id))

    def steps(self) -> list[StepRecord]:
        """Return its steps so far, in order."""
        return io.run(self._records.steps(self.id))

    async def asteps(self) -> list[StepRecord]:
        """The async form of `steps`."""
        return await io.arun(self._records.steps(self.id))

    @property
    def _records(self) -> "Workflows":
        from .._admin.workflows import Workflows

        self._check_harness()
        self._wiring.storage(f'Workflow "{self.name}"')
        return Workflows(self._wiring.services)

    def _signal(
        self, signal: Signal[Any], value: Any, key: str | None
    ) -> Coroutine[Any, Any, None]:
        from .._admin.workflows import checked_key

        if not isinstance(signal, Signal):
            raise ConfigError(
                f'signal takes a Signal, as in Signal("reviewed", Review), not {signal!r:.100}. '
                "To send one by name, use app.admin.signal."
            )
        saved = signal._write(value, f"{self.name} {self.id}", self._wiring.own_types)
        key = checked_key(key)
        return self._records.signal(self.id, signal.name, saved, key, is_expected=self._is_expected)


class Workflow(Job[P, R_co]):
    """A function declared with `@app.workflow`. It is enqueued as a job is, without its `flow`."""

    _needs: Sequence[str] = (WORKFLOW,)

    def __call__(self, /, *args: P.args, **kwargs: P.kwargs) -> NoReturn:
        raise ConfigError(
            f"{self._name} is a workflow, so only a worker can run it. Enqueue it, or inside "
            f"another workflow write flow.call(NAME, {self._name}.prepare(...))."
        )

    def enqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> WorkflowHandle[R_co]:
        """Start the workflow with these arguments, and return its handle.

        It raises `EnqueueError` if the store or the broker does not confirm it.
        """
        return cast("WorkflowHandle[R_co]", super().enqueue(*args, **kwargs))

    async def aenqueue(self, /, *args: P.args, **kwargs: P.kwargs) -> WorkflowHandle[R_co]:
        """The async form of `enqueue`."""
        return cast("WorkflowHandle[R_co]", await super().aenqueue(*args, **kwargs))

    def handle(self, id: str) -> WorkflowHandle[R_co]:
        """Return the handle of a workflow that was enqueued earlier, given its id."""
        handle = self._handle(id)
        handle._is_expected = False
        return handle

    @property
    def _waits_for_commit(self) -> bool:
        return self._options.on_commit or self._options.transaction is not None

    def _handle(self, id: str) -> WorkflowHandle[Any]:
        handle = WorkflowHandle[Any](
            str(id), self._name, self.queue, self._wiring, self._decode_result
        )
        handle._is_expected = self._waits_for_commit  # It can be signalled before it is sent.
        return handle

    def _prepared(self, payload: str, exact: Exact | None = None) -> PreparedJob:
        return _PreparedWorkflow(self, payload, exact)


class _PreparedWorkflow(PreparedJob[Any]):
    __slots__ = ()

    def _submission(self) -> Submission:
        job = cast("Workflow[..., Any]", self._job)
        job._wiring.settings.need_store(f'Workflow "{job.name}"')
        refuse_fifo(job.name, job.queue, job._wiring.address(job.queue))
        if job._options.coalesces:
            raise ConfigError(
                f'Workflow "{job.name}" cannot have debounce or unique_until="start", since its '
                "runs could not be kept apart. Give those to a job that enqueues it."
            )
        submission = super()._submission()
        if (size := submission.message.size) > _MAX_MESSAGE:
            raise EnqueueError(
                f'Workflow "{job.name}" is {size:,} bytes and the limit is {_MAX_MESSAGE:,}, so it '
                "was not sent. Store the data elsewhere and pass its key."
            )
        expect = partial(events.expect, backend_of(job._wiring.services))
        if job._waits_for_commit:  # A transaction must not wait for the store.
            io.submit(_try(partial(expect, submission.job_id, submission.wait)))
        else:
            submission.first = partial(_before_sending, expect)
        return submission


async def _try(call: Callable[[], Coroutine[Any, Any, object]]) -> None:
    await succeeds(call())


async def _before_sending(
    expect: Callable[[str, float], Coroutine[Any, Any, object]], submission: Submission
) -> BrokerError | None:
    try:
        await expect(submission.job_id, submission.wait)
    except StoreError as error:
        return BrokerError(f"Its state could not be created. {error}", transient=True)
    return None


def refuse_fifo(name: str, queue: str, address: str) -> None:
    if sqs.is_fifo(address):
        raise ConfigError(
            f'Workflow "{name}" cannot use the FIFO queue "{queue}": a workflow that waits has no '
            "message, so nothing would keep its place. Use a standard queue."
        )


class WithoutFlow:
    """Shows a workflow's function without its first parameter, as its callers see it.

    Calling it binds the arguments, and returns a function of the flow alone.
    """

    def __init__(self, name: str, function: Callable[..., Any]) -> None:
        self.func = function
        signature = inspect.signature(function)
        parameters = list(signature.parameters.values())
        if not parameters or not _may_be_flow(parameters[0]):
            raise ConfigError(
                f'Workflow "{name}" must take the flow first, as in: def {name}(flow: Flow, ...).'
            )
        self.__signature__ = signature.replace(parameters=parameters[1:])

    def __call__(self, /, *args: Any, **kwargs: Any) -> Callable[[object], Any]:
        return lambda flow: self.func(flow, *args, **kwargs)


def _may_be_flow(parameter: inspect.Parameter) -> bool:
    is_typed_otherwise = parameter.annotation not in (parameter.empty, Any) and (
        "Flow" not in str(parameter.annotation)
    )
    return parameter.kind <= parameter.POSITIONAL_OR_KEYWORD and not is_typed_otherwise
