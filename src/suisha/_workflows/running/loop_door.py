"""The door of an async workflow, whose steps may run side by side in tasks of their own."""

import asyncio
import contextlib
import contextvars
import heapq
import itertools
import math
from collections.abc import Awaitable, Coroutine
from typing import Any, NoReturn, TypeVar

from ..._core import io
from ..._worker.call import Call
from ..._worker.execution.runner import Runner
from ..._worker.shutdown import Shutdown
from ..values import is_async
from .door import Attempt, Unwind
from .thread_door import WorkersDoor

T = TypeVar("T")

_MOST_THREADS = 32
_TURNS_TO_REACT = 8
"""Turns of the loop in which a result passes through the tasks and `gather`s that wait for it."""


class LoopDoor(WorkersDoor):
    """A step that must stop waits for those beside it. It then cancels the function's own task,
    since an exception could end up as a value in `gather`, or cut its siblings short.

    The function's code cannot cancel a step. One that was cut short would not be saved, so a later
    run would repeat it, and might then take another path.
    """

    def __init__(self, runner: Runner, shutdown: Shutdown) -> None:
        super().__init__(runner, shutdown)
        self.task = asyncio.current_task()
        self._others: set[asyncio.Task[Any]] = set()
        self._idle = asyncio.Event()
        self._threads = asyncio.Semaphore(_MOST_THREADS)
        self._turns = _Turns()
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
        return await _to_its_end(asyncio.wrap_future(io.submit(work)))

    async def call(self, attempt: Attempt) -> object:
        call = self._on_the_loop if is_async(attempt.function) else self._on_a_thread
        return await _to_its_end(asyncio.create_task(call(attempt)))

    async def in_turn(self, order: float) -> None:
        if self._others and (order < math.inf or self._turns.is_replaying):
            await _to_its_end(self._turns.join(order))

    async def _on_the_loop(self, attempt: Attempt) -> object:
        self._refuse_if_interrupted()
        values = list[object]()
        with self._stepping(attempt, asyncio.current_task()) as context:
            await self._runner.acall(context, values)
        return values[0] if values else None

    async def _on_a_thread(self, attempt: Attempt) -> object:
        async with self._threads:
            self._refuse_if_interrupted()
            variables = contextvars.copy_context()
            return await io.offload(lambda: variables.run(self._call_here, attempt))

    def _refuse_if_interrupted(self) -> None:
        if self.interruption():
            raise asyncio.CancelledError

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


class _Turns:
    """Gives saved steps their results in the order in which they first ended, and new steps theirs
    after those. So `gather` raises the same error on every run."""

    def __init__(self) -> None:
        self._waiting: list[tuple[float, int, asyncio.Future[None]]] = []
        self._count = itertools.count()
        self._releasing: asyncio.Task[None] | None = None

    @property
    def is_replaying(self) -> bool:
        return bool(self._releasing and not self._releasing.done())

    def join(self, order: float) -> asyncio.Future[None]:
        turn: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        heapq.heappush(self._waiting, (order, next(self._count), turn))
        if not self.is_replaying:
            self._releasing = asyncio.create_task(self._release())
        return turn

    async def _release(self) -> None:
        try:
            while True:
                for _ in range(_TURNS_TO_REACT):
                    await io.sleep(0)
                if not self._waiting or self._waiting[0][0] == math.inf:
                    return
                heapq.heappop(self._waiting)[2].set_result(None)
        finally:
            while self._waiting:
                heapq.heappop(self._waiting)[2].set_result(None)


async def _to_its_end(future: asyncio.Future[T]) -> T:
    """Outlasts a cancellation. A worker that must stop a step cancels that step's own task."""
    while not future.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([future])
    return future.result()
