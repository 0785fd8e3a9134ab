"""Runs a handler and names the outcome. It touches no broker, and never runs on the I/O thread."""

import asyncio
import contextvars
import inspect
import threading
import time
from collections.abc import Awaitable, Callable, Sequence
from contextlib import AbstractContextManager, AsyncExitStack, ExitStack, suppress
from functools import partial
from typing import Any

from .._core import outcomes
from .._core.errors import ArgumentError, JobTimeout, UnknownArgument
from .._core.outcomes import DONE, HAND_BACK, Outcome, Verdict
from .._core.retry import Reject
from .._core.specs import Call, Wrapper
from . import verdicts
from .context import Context, running
from .horizon import Horizon
from .hosting import Host
from .report import event_of
from .routing import unknown
from .services import Services
from .slots import Run


class Runner:
    def __init__(
        self,
        host: Host,
        middleware: Sequence[Wrapper],
        horizon: Horizon,
        services: Services,
        finish: Callable[[Run], None],
    ) -> None:
        self._host = host
        self._middleware = middleware
        self._sync_middleware = [wrapper for wrapper in middleware if not wrapper.is_async]
        self._horizon = horizon
        self._services = services
        self._finish = finish
        self._abandoned = False
        self._on_threads: set[Run] = set()
        self._tasks: dict[Run, asyncio.Task[Any]] = {}

    def start(self, runs: list[Run]) -> None:
        """From any thread."""
        host, on_loop = self._host, []
        for run in runs:
            if run.handler.is_async:
                on_loop.append(run)
            else:
                self._on_threads.add(run)
                host.threads.put(partial(self._on_thread, run), len(self._on_threads))
        if on_loop and threading.get_ident() == host.thread_id:
            self._spawn(on_loop)
        elif on_loop:
            host.loop.call_soon_threadsafe(self._spawn, on_loop)

    def cancel(self) -> None:
        """Cancel the async handlers. A thread cannot be cancelled."""
        if self._tasks:
            self._host.loop.call_soon_threadsafe(self._cancel)

    def abandon(self) -> None:
        """The lifespan is about to close under whatever still runs, so its errors prove nothing."""
        self._abandoned = True

    def _cancel(self) -> None:
        for run, task in self._tasks.items():
            run.cancelled = True
            task.cancel()

    def _spawn(self, runs: list[Run]) -> None:
        for run in runs:
            self._host.loop.create_task(self._on_loop(run), context=contextvars.Context())

    def _on_thread(self, run: Run) -> None:
        ending: Verdict = DONE
        try:
            context, calls = self._begin(run)
            if self._sync_middleware:
                with ExitStack() as stack:
                    for wrapper in self._sync_middleware:
                        stack.enter_context(wrapper.open(context))  # type: ignore[arg-type]
                    self._call(run, context, calls)
            else:
                self._call(run, context, calls)
        except BaseException as error:
            ending = _verdict(error)
        self._on_threads.remove(run)
        self._end(run, ending)

    def _call(self, run: Run, context: Context, calls: Sequence[Call]) -> None:
        for call in calls:
            if (result := call()) is not None:
                self._finish_off(run, context, result)
        # A handler that never saw its timeout has done all its work, however late.
        if context._saw_timeout:
            raise _timeout(run)

    def _finish_off(self, run: Run, context: Context, result: object) -> None:
        """Under a plain decorator, a function may return with all its work still to do."""
        if inspect.isgenerator(result) or inspect.isasyncgen(result):
            raise Reject(f"{run.handler.name} yields, so calling it did none of its work.")
        if inspect.isawaitable(result):
            rest = self._await_rest(run, context, result)
            if error := asyncio.run_coroutine_threadsafe(rest, self._host.loop).result():
                raise error

    async def _await_rest(
        self, run: Run, context: Context, result: Awaitable[object]
    ) -> BaseException | None:
        self._tasks[run] = asyncio.current_task()  # type: ignore[assignment]
        try:
            middleware = [wrapper for wrapper in self._middleware if wrapper.is_async]
            await _wrapped(run, context, [lambda: result], middleware)
        except BaseException as error:
            return error
        finally:
            del self._tasks[run]
        return None

    async def _on_loop(self, run: Run) -> None:
        self._tasks[run] = asyncio.current_task()  # type: ignore[assignment]
        ending: Verdict = DONE
        try:
            context, calls = self._begin(run)
            if run.handler.timeout or self._middleware:
                await _wrapped(run, context, calls, self._middleware)
            else:
                for call in calls:
                    await call()
        except asyncio.CancelledError as error:
            # A loop that is closing cancels every task, the worker's own a moment before or after.
            with suppress(asyncio.CancelledError):
                await asyncio.sleep(0)
            ending = HAND_BACK if self._horizon.stopping else _verdict(error)
        except BaseException as error:
            ending = _verdict(error)
        del self._tasks[run]
        self._end(run, ending)

    def _begin(self, run: Run) -> tuple[Context, Sequence[Call]]:
        if not self._horizon.admits(run.handler):
            raise _NotRun(HAND_BACK)
        for held in run.messages:
            if held.lost:  # Another worker may have it, and have gone further in its group.
                raise _NotRun(HAND_BACK)
        run.started_at = time.monotonic()
        calls = self._bind_consumer(run) if run.handler.consuming else self._bind_job(run)
        context = Context(run, self._horizon, self._host.state)
        running.set(context)
        if "processing" in self._services.events.hooks:
            for held in run.given or run.messages:
                self._services.events.emit(event_of(held, "processing"))
        return context, calls

    def _bind_job(self, run: Run) -> Sequence[Call]:
        [held] = run.messages
        assert held.job is not None
        try:
            return run.handler.bind(held.job.payload)
        except UnknownArgument as error:
            raise _NotRun(unknown(held, error, self._services.clock.now())) from None
        except ArgumentError as error:
            raise _NotRun(outcomes.dead(error)) from None

    def _bind_consumer(self, run: Run) -> Sequence[Call]:
        """Those behind an unreadable one in its FIFO group are left for their lane to restart."""
        given, stopped = [], set()
        for held in run.messages:
            if held.lane in stopped:
                continue
            if verdicts.unpack(held):
                given.append(held)
            elif held.lane is not None:
                stopped.add(held.lane)
        run.given = given
        if not given:
            raise _NotRun(DONE)
        return run.handler.bind([message for held in given for message in held.messages])

    def _end(self, run: Run, ending: Verdict) -> None:
        if run.cancelled or (self._abandoned and ending is not DONE):
            ending = HAND_BACK  # Even if it swallowed the cancel: its work was cut short.
        if run.started_at:
            run.duration = time.monotonic() - run.started_at
            if ending is DONE:
                self._horizon.record(run.handler, run.duration)
        for held in run.messages if run.given is None else run.given:
            held.duration = run.duration
            if ending is DONE and not held.messages:
                held.outcome = DONE
            else:
                verdicts.conclude(held, ending)
        self._finish(run)


class _NotRun(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


def _verdict(error: BaseException) -> Verdict:
    if isinstance(error, _NotRun):
        return error.outcome
    if isinstance(error, asyncio.CancelledError):
        failure = RuntimeError("Something that the handler awaited was cancelled.")
        return failure.with_traceback(error.__traceback__)
    return error


def _timeout(run: Run) -> JobTimeout:
    return JobTimeout(f"{run.handler.name} ran past its timeout of {run.handler.timeout:g} s.")


async def _wrapped(
    run: Run, context: Context, calls: Sequence[Call], middleware: Sequence[Wrapper]
) -> None:
    timeout = run.handler.timeout
    timer = asyncio.timeout(timeout and run.started_at + timeout - time.monotonic())
    try:
        async with timer, AsyncExitStack() as stack:
            for wrapper in middleware:
                manager = wrapper.open(context)
                if isinstance(manager, AbstractContextManager):
                    stack.enter_context(manager)
                else:
                    await stack.enter_async_context(manager)
            for call in calls:
                await call()
    except (TimeoutError, asyncio.CancelledError) as error:
        # A task group that has failed can leave the timer unable to tell its own cancel.
        if not timer.expired():
            raise
        where = error.__cause__ or error
        raise _timeout(run).with_traceback(where.__traceback__) from None
    if timer.expired() or context._saw_timeout:
        raise _timeout(run)
