"""Runs a workflow's function in a worker: on its thread, or in its task on the event loop."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from .._core import io
from .._core.outcomes import CANCELLED, HAND_BACK, Outcome
from .._core.retry import Reject
from .._core.running import running
from .._worker.call import Call, Result
from .._worker.context import Context
from .._worker.execution.active import ActiveCalls
from .._worker.execution.runner import Runner
from .._worker.shutdown import Shutdown
from . import messages
from .door import Attempt, Door, Unwind
from .feature import Runs
from .run import Run
from .values import innermost

T = TypeVar("T")


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never yields, as none does behind a sync function's door."""
    try:
        work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise AssertionError("A sync workflow has awaited something.")


class Driver:
    """`make_flow` returns what the function gets as its first argument."""

    def __init__(self, make_flow: Callable[[Run], object]) -> None:
        self._make_flow = make_flow

    def run(self, call: Call, runner: Runner, active: ActiveCalls, shutdown: Shutdown) -> Result:
        return finish(self._drive(call, _ThreadDoor(runner, shutdown), active))

    async def arun(
        self, call: Call, runner: Runner, active: ActiveCalls, shutdown: Shutdown
    ) -> Result:
        return await self._drive(call, _LoopDoor(runner, shutdown), active)

    async def _drive(self, call: Call, door: "_WorkersDoor", active: ActiveCalls) -> Result:
        runs: Runs = call.first.features[0]
        try:
            lease = await door.io(runs.take(call.first))
        except asyncio.CancelledError:  # The loop is closing.
            return Result(HAND_BACK)
        if isinstance(lease, Outcome):
            return Result(lease)
        door.context = context = active.begin(call, door.task)
        lease.on_halt = lambda: active.cancel(call)
        run = Run(call.first, lease, door, call.handler.retry)
        try:
            outcome, value = await run.execute(lambda: door.start(call, self._make_flow(run)))
        except asyncio.CancelledError:
            outcome, value = HAND_BACK, None
        finally:
            door.close()
        return active.end(context, outcome, [value])


class _StepContext(Context, eq=False):
    """What `current()` returns in a step, and what middleware is given for it."""

    _run: Any = None
    _step: str = ""
    _number: int = 1

    @property
    def key(self) -> str:
        return messages.derived_id(self.id, self._step)

    @property
    def attempt(self) -> int:
        return self._number

    @property
    def stopping(self) -> bool:
        self._is_cancelled = self._run._is_cancelled
        return super().stopping

    def progress(self, fraction: float, note: str = "") -> None:
        self._run.progress(fraction, note)


class _WorkersDoor(Door):
    task: asyncio.Task[Any] | None = None
    context: Context

    def __init__(self, runner: Runner, shutdown: Shutdown) -> None:
        self._runner, self._shutdown = runner, shutdown
        self._thread = threading.get_ident()

    async def start(self, call: Call, flow: object) -> object:
        value = call.functions[0]()(flow)
        if inspect.iscoroutine(value):
            value.close()
            raise Reject(f"{call.handler.name} is async under a plain decorator. Make that async.")
        return value

    def close(self) -> None:
        pass

    def misuse(self, waits: bool) -> str:
        if isinstance(running.get(None), _StepContext):
            return (
                "It was called inside another step. Use the flow only in the workflow's function."
            )
        if threading.get_ident() != self._thread:
            return "It was called on another thread. To work side by side, use flow.map."
        return ""

    def may_start(self, function: Callable[..., Any] | None) -> bool:
        return self._shutdown.admits(function and _kind_of(function))

    def interruption(self) -> Outcome | None:
        if self.context._is_cancelled:
            return CANCELLED
        cut_off = self._shutdown.cut_off
        is_cut_off = self.context._is_interrupted or (cut_off and time.monotonic() > cut_off)
        return HAND_BACK if is_cut_off else None

    def _context_for(self, attempt: Attempt) -> _StepContext:
        run = self.context
        handler = replace(run._call.handler, name=f'Step "{attempt.step}"', timeout=attempt.timeout)
        call = Call(handler, run._call.inputs, [attempt.call])
        times = run._began, time.monotonic()
        context = _StepContext(call, run._held, self._shutdown, run._state, *times, None)
        context._run, context._step, context._number = run, attempt.step, attempt.number
        return context

    def _call_here(self, attempt: Attempt) -> object:
        context, values = self._context_for(attempt), list[object]()
        token = running.set(context)
        try:
            self._runner.call(context, values)
        except StopIteration as error:  # No coroutine or future can pass it on.
            raise RuntimeError("The step raised StopIteration.") from error
        finally:
            running.reset(token)
        return self._returned(attempt, context, values)

    def _returned(self, attempt: Attempt, context: Context, values: list[object]) -> object:
        """There is no value if middleware has swallowed the step's error."""
        self._shutdown.record(_kind_of(attempt.function), time.monotonic() - context._started_at)
        return values[0] if values else None


class _ThreadDoor(_WorkersDoor):
    async def io(self, work: Coroutine[Any, Any, T]) -> T:
        return io.wait(io.submit(work))

    async def call(self, attempt: Attempt) -> object:
        return self._call_here(attempt)


class _LoopDoor(_WorkersDoor):
    """Steps may run side by side, in tasks of their own.

    One of those that must stop waits for the others. It then cancels the function's own task, since
    an exception could end up as a value in `gather`, or cut its siblings short in a task group.
    """

    def __init__(self, runner: Runner, shutdown: Shutdown) -> None:
        super().__init__(runner, shutdown)
        self.task = asyncio.current_task()
        self._others: set[asyncio.Task[Any]] = set()
        self._idle = asyncio.Event()
        self._has_cancelled = self._has_returned = False

    @property
    def may_be_swallowed(self) -> bool:
        return not self._has_cancelled

    async def start(self, call: Call, flow: object) -> object:
        try:
            work: Awaitable[object] = call.functions[0]()(flow)
            return await work
        finally:
            self._has_returned = True

    def close(self) -> None:
        for task in self._others:
            task.cancel()

    async def io(self, work: Coroutine[Any, Any, T]) -> T:
        """A write goes on even if its task is cancelled, so that a finished step is saved."""
        return await asyncio.shield(asyncio.wrap_future(io.submit(work)))

    async def call(self, attempt: Attempt) -> object:
        if not _is_async(attempt.function):
            variables = contextvars.copy_context()
            return await io.offload(lambda: variables.run(self._call_here, attempt))
        context, values = self._context_for(attempt), list[object]()
        token = running.set(context)
        try:
            await self._runner.acall(context, values)
        finally:
            running.reset(token)
        return self._returned(attempt, context, values)

    def misuse(self, waits: bool) -> str:
        if (
            not (reason := super().misuse(waits))
            and waits
            and asyncio.current_task() is not self.task
        ):
            return (
                "Only astep may run in gather, a task group or wait_for. Await this one directly. "
                "To run jobs side by side, use amap."
            )
        return reason

    def enter(self) -> None:
        super().enter()
        self._idle.clear()
        if (task := asyncio.current_task()) and task is not self.task and task not in self._others:
            self._others.add(task)
            task.add_done_callback(self._others.discard)

    def leave(self) -> None:
        super().leave()
        if not self.busy:
            self._idle.set()

    async def quiet(self) -> None:
        while self._others:
            await io.sleep(0)  # Tasks that have been made, and have not started yet.
            if not self.busy:
                return
            await self._idle.wait()

    async def unwind(self) -> NoReturn:
        if asyncio.current_task() is self.task:
            raise Unwind
        if self.task and not (self._has_cancelled or self._has_returned):
            self._has_cancelled = self.task.cancel()
        raise asyncio.CancelledError


def _kind_of(function: Callable[..., Any]) -> object:
    """Steps of one function are taken to last about as long as each other."""
    inner = innermost(function)
    return getattr(inner, "__code__", type(inner))


def _is_async(function: Callable[..., Any]) -> bool:
    inner = innermost(function)
    return any(map(inspect.iscoroutinefunction, (function, inner, type(inner).__call__)))
