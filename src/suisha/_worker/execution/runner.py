"""Runs a call in this process, inside its middleware and providers, and returns its result."""

import asyncio
import time
from collections.abc import Awaitable, Sequence
from contextlib import AsyncExitStack, ExitStack, suppress
from types import AsyncGeneratorType, CoroutineType, GeneratorType
from typing import Any

from ..._core import forks, io
from ..._core.errors import JobTimeout
from ..._core.outcomes import DONE, HAND_BACK, Verdict
from ..._core.retry import Reject
from ..._core.specs import BoundCall, Wrapper
from ..._wire.values.providers import Injecting
from ..call import Call, Result
from ..context import Context
from ..shutdown import Shutdown
from . import middleware, providing
from .active import ActiveCalls


class _StoppedEarly(Exception):
    """The handler saw that its job was cancelled and returned, so middleware must roll back."""


class Runner:
    """Neither `run` nor `arun` raises: whatever the handler raises is in the result.

    Both collect the values that the call's functions return in a list, whose length then tells how
    many had finished when one of them raised.
    """

    def __init__(
        self,
        wrappers: Sequence[Wrapper],
        loop: asyncio.AbstractEventLoop,
        active: ActiveCalls,
        shutdown: Shutdown,
    ) -> None:
        self._middleware = wrappers
        self._sync_middleware = [wrapper for wrapper in wrappers if not wrapper.is_async]
        self._loop = loop
        self._active = active
        self._shutdown = shutdown
        self._fork_depth = forks.depth

    def run(self, call: Call) -> Result:
        """Runs a sync handler on the current thread."""
        context, functions = self._active.begin(call), call.functions
        values: list[object] = []
        try:
            if self._sync_middleware or (functions and type(functions[0]) is Injecting):
                self.call(context, values)
            else:
                self._call_each(context, functions, values)
        except BaseException as error:
            return self._failed(context, error, values)
        return self._active.end(context, DONE, values)

    async def arun(self, call: Call) -> Result:
        """Runs an async handler in the current task."""
        context, functions = self._active.begin(call, asyncio.current_task()), call.functions
        values: list[object] = []
        try:
            is_wrapped = call.handler.timeout or self._middleware
            if is_wrapped or (functions and type(functions[0]) is Injecting):
                await self.acall(context, values)
            else:
                await self._await_each(context, functions, values)
        except asyncio.CancelledError as error:
            # A loop that is closing cancels every task, the worker's own a moment before or after.
            with suppress(asyncio.CancelledError):
                await io.sleep(0)
            if self._shutdown.stopping:
                return self._active.end(context, HAND_BACK, values)
            return self._failed(context, error, values)
        except BaseException as error:
            return self._failed(context, error, values)
        return self._active.end(context, DONE, values)

    def call(self, context: Context, values: list[object]) -> None:
        """Calls the context's sync functions inside the middleware, and raises what they raise."""
        with ExitStack() as stack:
            for wrapper in self._sync_middleware:
                middleware.enter(stack, wrapper, context)
                forks.exit_if_forked(self._fork_depth)
            if _has_providers(functions := context._call.functions):
                functions = providing.provide(stack, functions)
                forks.exit_if_forked(self._fork_depth)
            self._call_each(context, functions, values)
        forks.exit_if_forked(self._fork_depth)

    async def acall(self, context: Context, values: list[object]) -> None:
        """Does the same for async functions."""
        await self._wrapped(context, context._call.functions, self._middleware, values)
        forks.exit_if_forked(self._fork_depth)

    def _failed(self, context: Context, error: BaseException, values: list[object]) -> Result:
        forks.exit_if_forked(self._fork_depth, error)
        ending: Verdict = error
        if issubclass(type(error), asyncio.CancelledError):
            failure = RuntimeError("Something that the handler awaited was cancelled.")
            ending = failure.with_traceback(error.__traceback__)
        if _has_providers(context._call.functions):
            values = []  # One may have rolled back the work of the functions that had finished.
        return self._active.end(context, ending, values)

    def _call_each(
        self, context: Context, functions: Sequence[BoundCall], values: list[object]
    ) -> None:
        """A forked child ends here, before middleware could commit its parent's transaction."""
        for function in functions:
            try:
                value = function()
            except BaseException as error:
                forks.exit_if_forked(self._fork_depth, error)
                raise
            forks.exit_if_forked(self._fork_depth)
            values.append(value if value is None else self._finish(context, value))
        if context._saw_cancel:
            raise _StoppedEarly
        # A handler that never saw its timeout has done all its work, however late.
        if context._saw_timeout:
            raise _timeout(context)

    def _finish(self, context: Context, value: object) -> object:
        """Under a plain decorator, an async function returns with all its work still to do."""
        _refuse_generator(context, value)
        if not issubclass(type(value), Awaitable):  # `isinstance` would wake a lazy proxy.
            return value
        values: list[object] = []
        rest = self._await_rest(context, value, values)
        if (error := asyncio.run_coroutine_threadsafe(rest, self._loop).result()) is not None:
            raise error
        return values[0] if values else None

    async def _await_rest(
        self, context: Context, awaitable: Any, values: list[object]
    ) -> BaseException | None:
        context._task = asyncio.current_task()
        try:
            wrappers = [wrapper for wrapper in self._middleware if wrapper.is_async]
            await self._wrapped(context, [lambda: awaitable], wrappers, values)
        except BaseException as error:
            return error
        finally:
            context._task = None
        return None

    async def _await_each(
        self, context: Context, functions: Sequence[BoundCall], values: list[object]
    ) -> None:
        for function in functions:
            try:
                value = await function()
                while type(value) is CoroutineType:  # A wrapper has left the await out.
                    value = await value
            except BaseException as error:
                forks.exit_if_forked(self._fork_depth, error)
                raise
            forks.exit_if_forked(self._fork_depth)
            if value is not None:
                _refuse_generator(context, value)
            values.append(value)

    async def _wrapped(
        self,
        context: Context,
        functions: Sequence[BoundCall],
        wrappers: Sequence[Wrapper],
        values: list[object],
    ) -> None:
        """Awaits the functions inside the middleware, and all of that inside the timeout."""
        timeout_at = context._timeout_at
        timer = asyncio.timeout(timeout_at and timeout_at - time.monotonic())
        try:
            async with timer, AsyncExitStack() as stack:
                for wrapper in wrappers:
                    await middleware.aenter(stack, wrapper, context)
                    forks.exit_if_forked(self._fork_depth)
                if _has_providers(functions):
                    functions = await providing.aprovide(stack, functions)
                    forks.exit_if_forked(self._fork_depth)
                await self._await_each(context, functions, values)
        except (TimeoutError, asyncio.CancelledError) as error:
            # A task group that has failed can leave the timer unable to tell its own cancel.
            if not timer.expired():
                raise
            where = error if error.__cause__ is None else error.__cause__
            raise _timeout(context).with_traceback(where.__traceback__) from None
        if timer.expired() or context._saw_timeout:
            raise _timeout(context)


def _has_providers(functions: Sequence[BoundCall]) -> bool:
    """`run` and `arun` spell this out, to spare every other job a call."""
    return bool(functions) and type(functions[0]) is Injecting


def _refuse_generator(context: Context, value: object) -> None:
    if type(value) is GeneratorType or type(value) is AsyncGeneratorType:
        raise Reject(f"{context._call.handler.name} yields, so calling it did none of its work.")


def _timeout(context: Context) -> JobTimeout:
    handler = context._call.handler
    return JobTimeout(f"{handler.name} ran past its timeout of {handler.timeout:g} s.")
