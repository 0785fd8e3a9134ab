"""How a worker calls a workflow's steps, and the door of a sync workflow."""

import asyncio
import contextlib
import inspect
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any, TypeVar

from msgspec.structs import replace

from ..._core import io
from ..._core.errors import describe
from ..._core.outcomes import CANCELLED, HAND_BACK, Outcome
from ..._core.retry import Reject
from ..._core.running import running
from ..._worker.call import Call
from ..._worker.context import Context
from ..._worker.execution.runner import Runner
from ..._worker.shutdown import Shutdown
from .. import messages
from ..values import innermost
from .door import Attempt, Door, Unwind

T = TypeVar("T")


class _StepContext(Context, eq=False):
    """What `current()` returns in a step, and what middleware is given for it."""

    _run: Any = None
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


class WorkersDoor(Door):
    task: asyncio.Task[Any] | None = None
    context: Context

    def __init__(self, runner: Runner, shutdown: Shutdown) -> None:
        self._runner, self._shutdown = runner, shutdown
        self._thread = threading.get_ident()
        self.steps: list[Context] = []
        """Those that are running."""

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

    @contextlib.contextmanager
    def _stepping(self, attempt: Attempt, task: asyncio.Task[Any] | None) -> Iterator[Context]:
        """Makes the step the current one, and turns whatever it raises into an `Exception`."""
        run = self.context
        handler = replace(run._call.handler, name=f'Step "{attempt.step}"', timeout=attempt.timeout)
        call = Call(handler, run._call.inputs, [attempt.call])
        times = run._began, time.monotonic()
        context = _StepContext(call, run._held, self._shutdown, run._state, *times, task)
        context._run, context._step, context._number = run, attempt.step, attempt.number
        token = running.set(context)
        self.steps.append(context)
        try:
            yield context
        except StopIteration as error:  # No coroutine or future can pass it on.
            raise RuntimeError("The step raised StopIteration.") from error
        except (Exception, Unwind):
            raise
        except BaseException as error:
            if task and task.cancelling():
                raise
            raise RuntimeError(f"The step raised {describe(error)}") from error
        finally:
            self.steps.remove(context)
            running.reset(token)
        self._shutdown.record(_kind_of(attempt.function), time.monotonic() - context._started_at)

    def _call_here(self, attempt: Attempt) -> object:
        """There is no value if middleware has swallowed the step's error."""
        values = list[object]()
        with self._stepping(attempt, None) as context:
            self._runner.call(context, values)
        return values[0] if values else None


class ThreadDoor(WorkersDoor):
    async def io(self, work: Coroutine[Any, Any, T]) -> T:
        return io.block(work)

    async def call(self, attempt: Attempt) -> object:
        return self._call_here(attempt)


def _kind_of(function: Callable[..., Any]) -> object:
    """Steps of one function are taken to last about as long as each other."""
    inner = innermost(function)
    return getattr(inner, "__code__", type(inner))
