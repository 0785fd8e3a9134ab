"""Chooses where a handler runs: on the event loop, on a thread, or in a child process.

A new executor goes here. It needs a `run` that takes a call and returns a result, as those of
`runner.py` and `processes.py` do, and it may block the thread that it is given. Another library's
task brings its own, as a `ForeignExecutor`.
"""

import asyncio
import contextvars
import sys
import threading
import time
from collections import deque
from collections.abc import Awaitable, Callable, Coroutine, Sequence
from typing import Any, Protocol

from ..._core.specs import HandlerSpec, Plan, Wrapper
from ..call import Call, Result
from ..shutdown import Shutdown
from .active import ActiveCalls
from .lifespan import Host, ProcessPool
from .runner import Runner

ForeignExecutor = Callable[[Call, ActiveCalls, Shutdown], Result]

_LONGEST_EAGER_SPELL = 0.001
"""Seconds after which tasks wait for their turn, so that the rest of the loop is not starved."""


class Driver(Protocol):
    """Runs a call in parts, and has the runner wrap each part as it would a handler."""

    def run(
        self, call: Call, runner: Runner, active: ActiveCalls, shutdown: Shutdown
    ) -> Result: ...

    async def arun(
        self, call: Call, runner: Runner, active: ActiveCalls, shutdown: Shutdown
    ) -> Result: ...


def pool_for(plan: Plan) -> Callable[[], ProcessPool] | None:
    """Most apps need no processes, and so do not pay for importing multiprocessing."""
    if not plan.spawns:
        return None
    from .processes import Processes

    return Processes


class Executors:
    """Any thread may use it."""

    def __init__(
        self, host: Host, middleware: Sequence[Wrapper], active: ActiveCalls, shutdown: Shutdown
    ) -> None:
        self._host = host
        self._active = active
        self._shutdown = shutdown
        self._runner = Runner(middleware, host.loop, active, shutdown)
        self._waiting: deque[Coroutine[Any, Any, None]] = deque()
        self._is_starting = False

    def uses_loop(self, handler: HandlerSpec) -> bool:
        return handler.is_async and not (handler.home and self._host.processes)

    def run(self, call: Call) -> Result:
        """For a handler that does not use the loop. It blocks until the call has ended."""
        if call.handler.home and self._host.processes:
            return self._host.processes.run(call, self._active, self._shutdown)
        driver: Driver | None = call.handler.driver
        if driver:
            return driver.run(call, self._runner, self._active, self._shutdown)
        foreign: ForeignExecutor | None = call.handler.executor
        return foreign(call, self._active, self._shutdown) if foreign else self._runner.run(call)

    def arun(self, call: Call) -> Awaitable[Result]:
        driver: Driver | None = call.handler.driver
        if driver:
            return driver.arun(call, self._runner, self._active, self._shutdown)
        return self._runner.arun(call)

    def start_on_thread(self, work: Callable[[], None], threads: int) -> None:
        """The pool grows to that many threads, if it has fewer."""
        self._host.threads.put(work, threads)

    def start_on_loop(
        self, work: Callable[[Any], Coroutine[Any, Any, None]], each: list[Any]
    ) -> None:
        """Starts a task of `work` for each item, with fresh context variables.

        Starting a task eagerly spares its slot one turn of the loop. A handler that never waits
        ends inside its own start, and asks for the next. That one is queued and started from here,
        or such handlers would overflow the stack.
        """
        loop, waiting = self._host.loop, self._waiting
        if threading.get_ident() != self._host.thread_id:
            loop.call_soon_threadsafe(self.start_on_loop, work, each)
            return
        waiting.extend(map(work, each))
        if self._is_starting:
            return
        self._is_starting, until = True, time.monotonic() + _LONGEST_EAGER_SPELL
        try:
            while waiting:
                _start_task(loop, waiting.popleft(), is_eager=time.monotonic() < until)
        finally:
            self._is_starting = False


def _start_task(
    loop: asyncio.AbstractEventLoop, coroutine: Coroutine[Any, Any, None], *, is_eager: bool
) -> None:
    variables = contextvars.Context()
    if sys.version_info >= (3, 12) and is_eager and not loop.get_task_factory():
        asyncio.Task(coroutine, loop=loop, context=variables, eager_start=True)
        return
    try:
        loop.create_task(coroutine, context=variables)
    except TypeError:  # A task factory of the user's that takes no context.
        variables.run(loop.create_task, coroutine)
