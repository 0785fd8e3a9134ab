"""The first argument of a workflow's function, through which it takes its steps."""

import copy
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator
from datetime import datetime, timedelta
from functools import partial
from typing import Any, Literal, ParamSpec, TypeVar, overload

from .._core import checks, sqs
from .._core.checks import Duration
from .._core.errors import ConfigError, EnqueueError, StepFailed
from .._core.retry import Retry
from .._wire.envelope import WORKFLOW
from .._workflows.history import Fault
from .._workflows.running.door import Attempt
from .._workflows.running.driver import finish
from .._workflows.running.run import Run
from .._workflows.running.steps import Steps
from .._workflows.state import MAX_CHILDREN, Child, Entry, Kind
from .._workflows.values import Signal, bound
from . import handlers
from .sending import PreparedJob
from .wiring import Wiring

P = ParamSpec("P")
T = TypeVar("T")

_SURELY_FITS = sqs.MAX_BYTES // 16
"""The characters of arguments up to which a child's message need not be built to check its size."""
_REFUSED_OPTIONS = ("unique", "id", "transaction", "on_commit")


class Flow:
    """Takes a workflow's steps. Each has a name, under which its result is saved.

    The function runs again from its start whenever the workflow wakes, and a step that is saved
    then only returns its result. So the code between steps must always come to the same steps.
    """

    def __init__(self, wiring: Wiring, timeout: float | None, run: Run) -> None:
        assert run.held.handler
        self._wiring, self._run = wiring, run
        self._is_async = run.held.handler.is_async
        self._retry, self._timeout = run.held.handler.retry, timeout
        self._steps = Steps(run, wiring.registry.results_of, wiring.own_types)

    def __repr__(self) -> str:
        return f"<Flow of {self._run.held.name} {self._run.held.id}>"

    def using(self, *, retry: Retry | None = None, timeout: Duration | None = None) -> "Flow":
        """Return a flow whose `step` has this policy or timeout, in place of the workflow's."""
        twin = copy.copy(self)
        twin._retry = handlers.policy(retry, self._retry)
        if timeout is not None:
            twin._timeout = checks.seconds("timeout", timeout, least=0.001)
        return twin

    @overload
    def step(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    def step(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    def step(self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call the function here, save its result, and return that.

        The result must fit the function's return annotation, or without one be plain JSON. An error
        is retried by the workflow's policy, and after the last attempt this raises `StepFailed`.
        """
        return self._block(name, "step", partial(self._step, function, args, kwargs))

    @overload
    async def astep(
        self, name: str, function: Callable[P, Awaitable[T]], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    @overload
    async def astep(
        self, name: str, function: Callable[P, T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T: ...

    async def astep(
        self, name: str, function: Callable[..., Any], /, *args: Any, **kwargs: Any
    ) -> Any:
        """The async form of `step`. Several may run side by side. A sync function gets a thread."""
        return await self._await(name, "step", partial(self._step, function, args, kwargs))

    @overload
    def call(self, name: str, job: PreparedJob[Awaitable[T]], /) -> T: ...

    @overload
    def call(self, name: str, job: PreparedJob[T], /) -> T: ...

    def call(self, name: str, job: PreparedJob[Any], /) -> Any:
        """Enqueue a job or a workflow from `prepare`, wait for it, and return its result.

        It raises `StepFailed` if the job fails for good, or is cancelled.
        """
        return self._block(name, "call", partial(self._map, [job], None, "raise"))[0]

    @overload
    async def acall(self, name: str, job: PreparedJob[Awaitable[T]], /) -> T: ...

    @overload
    async def acall(self, name: str, job: PreparedJob[T], /) -> T: ...

    async def acall(self, name: str, job: PreparedJob[Any], /) -> Any:
        """The async form of `call`."""
        return (await self._await(name, "call", partial(self._map, [job], None, "raise")))[0]

    @overload
    def map(
        self,
        name: str,
        jobs: Iterable[PreparedJob[Awaitable[T]]],
        /,
        window: int | None = None,
        errors: Literal["raise"] = "raise",
    ) -> list[T]: ...

    @overload
    def map(
        self,
        name: str,
        jobs: Iterable[PreparedJob[T]],
        /,
        window: int | None = None,
        errors: Literal["raise"] = "raise",
    ) -> list[T]: ...

    @overload
    def map(
        self,
        name: str,
        jobs: Iterable[PreparedJob[Awaitable[T]]],
        /,
        window: int | None = None,
        *,
        errors: Literal["return"],
    ) -> list[T | StepFailed]: ...

    @overload
    def map(
        self,
        name: str,
        jobs: Iterable[PreparedJob[T]],
        /,
        window: int | None = None,
        *,
        errors: Literal["return"],
    ) -> list[T | StepFailed]: ...

    def map(
        self,
        name: str,
        jobs: Iterable[PreparedJob[Any]],
        /,
        window: int | None = None,
        errors: Literal["raise", "return"] = "raise",
    ) -> list[Any]:
        """Enqueue jobs from `prepare`, wait for them all, and return their results in order.

        At most `window` are unfinished at a time. If any has failed, this raises `StepFailed`, or
        with `errors="return"` puts one in that job's place.
        """
        results: list[Any] = self._block(name, "map", partial(self._map, jobs, window, errors))
        return results

    @overload
    async def amap(
        self,
        name: str,
        jobs: Iterable[PreparedJob[Awaitable[T]]],
        /,
        window: int | None = None,
        errors: Literal["raise"] = "raise",
    ) -> list[T]: ...

    @overload
    async def amap(
        self,
        name: str,
        jobs: Iterable[PreparedJob[T]],
        /,
        window: int | None = None,
        errors: Literal["raise"] = "raise",
    ) -> list[T]: ...

    @overload
    async def amap(
        self,
        name: str,
        jobs: Iterable[PreparedJob[Awaitable[T]]],
        /,
        window: int | None = None,
        *,
        errors: Literal["return"],
    ) -> list[T | StepFailed]: ...

    @overload
    async def amap(
        self,
        name: str,
        jobs: Iterable[PreparedJob[T]],
        /,
        window: int | None = None,
        *,
        errors: Literal["return"],
    ) -> list[T | StepFailed]: ...

    async def amap(
        self,
        name: str,
        jobs: Iterable[PreparedJob[Any]],
        /,
        window: int | None = None,
        errors: Literal["raise", "return"] = "raise",
    ) -> list[Any]:
        """The async form of `map`."""
        results: list[Any] = await self._await(
            name, "map", partial(self._map, jobs, window, errors)
        )
        return results

    def sleep(self, name: str, until: Duration | datetime) -> None:
        """Wait for a duration, or until a time. The workflow holds no slot and no message."""
        self._block(name, "sleep", partial(self._sleep, until))

    async def asleep(self, name: str, until: Duration | datetime) -> None:
        """The async form of `sleep`."""
        await self._await(name, "sleep", partial(self._sleep, until))

    def wait(self, name: str, signal: Signal[T], timeout: Duration | None = None) -> T:
        """Return the value of the next such signal, which may have been sent earlier.

        It raises `TimeoutError` if none is sent within `timeout`.
        """
        value: T = self._block(name, "wait", partial(self._wait, signal, timeout))
        return value

    async def await_(self, name: str, signal: Signal[T], timeout: Duration | None = None) -> T:
        """The async form of `wait`. It has an underscore, since `await` is a keyword."""
        value: T = await self._await(name, "wait", partial(self._wait, signal, timeout))
        return value

    def _block(self, name: str, kind: Kind, work: Callable[[Entry], Awaitable[Any]]) -> Any:
        if self._is_async:
            twin = "await_" if kind == "wait" else f"a{kind}"
            self._run.fail(name, f"The workflow is async, so write `await flow.{twin}(...)`.")
        return finish(self._run.perform(name, kind, work))

    def _await(
        self, name: str, kind: Kind, work: Callable[[Entry], Awaitable[Any]]
    ) -> Coroutine[Any, Any, Any]:
        if not self._is_async:
            self._run.fail(name, f"The workflow is not async, so write `flow.{kind}(...)`.")
        return self._run.perform(name, kind, work)

    def _step(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any],
        entry: Entry,
    ) -> Awaitable[Any]:
        if not callable(function):
            raise Fault(
                f"It was given a {type(function).__name__}, and not a function. Pass the function "
                "and then its arguments, without calling it. For a prepared job, use flow.call."
            )
        overrides = self._wiring.registry.overrides
        call = function if entry.has_ended else bound(function, args, kwargs, overrides)
        attempt = Attempt(entry.name, 1, function, call, self._timeout)
        return self._steps.step(attempt, self._retry, entry)

    def _map(
        self, jobs: Iterable[PreparedJob[Any]], window: int | None, errors: str, entry: Entry
    ) -> Awaitable[list[Any]]:
        if errors not in ("raise", "return"):
            raise Fault(f'errors={errors!r} must be "raise" or "return".')
        if not isinstance(jobs, Iterable):
            raise Fault(f"It takes a list or a generator of jobs, not a {type(jobs).__name__}.")
        most = 0 if window is None else min(_checked(checks.count, "window", window), MAX_CHILDREN)
        return self._steps.gather(self._children(jobs), most, errors == "raise", entry)

    def _sleep(self, until: Duration | datetime, entry: Entry) -> Awaitable[None]:
        if isinstance(until, datetime):
            moment = _checked(checks.moment, "until", until)
            return self._steps.sleep(lambda _: moment, entry)
        has_passed = isinstance(until, timedelta) and until < timedelta()
        seconds = 0 if has_passed else _checked(checks.seconds, "until", until)
        return self._steps.sleep(lambda now: now + seconds, entry)

    def _wait(self, signal: Signal[Any], timeout: Duration | None, entry: Entry) -> Awaitable[Any]:
        if not isinstance(signal, Signal):
            raise Fault(
                f'It takes a Signal, as in Signal("reviewed", Review), not {signal!r:.100}.'
            )
        _checked(lambda *_: signal._codec(self._wiring.own_types), "signal", signal)
        seconds = None if timeout is None else _checked(checks.seconds, "timeout", timeout)
        return self._steps.wait(signal, seconds, entry)

    def _children(self, jobs: Iterable[PreparedJob[Any]]) -> Iterator[Child]:
        own, checked = self._run.held.job, None
        for index, prepared in enumerate(jobs):
            if not isinstance(prepared, PreparedJob):
                raise Fault(
                    f"It takes what job.prepare(...) returns, not a {type(prepared).__name__}."
                )
            job, options = prepared._job, prepared._job._options
            if job is not checked or len(prepared._payload) > _SURELY_FITS:
                self._check_child(prepared)
            checked = job
            yield Child(
                index,
                job.name,
                options.queue,
                prepared._payload,
                prepared._caller,
                WORKFLOW in job._needs,
                prepared._exact,
                dict(prepared._headers) or None,
                own.extras.trace if own else None,
                options.tenant,
                options.delay or 0,
                options.at or 0,
                options.expires or 0,
                options.expires_at or 0,
            )

    def _check_child(self, prepared: PreparedJob[Any]) -> None:
        job, wiring = prepared._job, self._wiring
        options = job._options
        if job._wiring is not wiring or options.foreign:
            raise Fault(
                f'"{job.name}" is not a job of this app, so it could not report its result.'
            )
        if sqs.is_fifo(wiring.address(options.queue)):
            raise Fault(f'"{job.name}" is for a FIFO queue, which a workflow cannot send jobs to.')
        for option in _REFUSED_OPTIONS:
            if getattr(options, option) not in (None, False):
                raise Fault(f'"{job.name}" has {option}, which a workflow\'s job cannot have.')
        try:
            wiring.producer.check(prepared._submission())
        except (ConfigError, EnqueueError) as error:
            raise Fault(str(error)) from None


def _checked(check: Callable[[str, Any], T], option: str, value: object) -> T:
    try:
        return check(option, value)
    except ConfigError as error:
        raise Fault(str(error)) from None
