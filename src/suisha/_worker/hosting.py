"""The place where user code runs: an event loop, a pool of threads, and the app's lifespan."""

import asyncio
import contextvars
import threading
from collections.abc import AsyncIterator
from contextlib import AbstractContextManager, AsyncExitStack, asynccontextmanager
from typing import Any

from .._core.specs import Wrapper
from .._core.threads import Threads
from .._telemetry import logs
from .._telemetry.events import Events
from .runner import Host


@asynccontextmanager
async def hosted(lifespan: Wrapper | None, events: Events) -> AsyncIterator[Host]:
    """On the running loop. Hooks are flushed before the lifespan closes what they may use."""
    loop, threads = asyncio.get_running_loop(), Threads("suisha-handler")
    async with AsyncExitStack() as stack:
        stack.callback(threads.close)
        state = None
        if lifespan:
            manager = lifespan.open()
            if isinstance(manager, AbstractContextManager):
                manager = _off_loop(manager)
            state = await stack.enter_async_context(manager)
        events.loops.append(loop)
        stack.callback(events.loops.remove, loop)
        yield Host(loop, threading.get_ident(), threads, state)
        await asyncio.wrap_future(events.flushed())
        await asyncio.wrap_future(logs.flushed())


@asynccontextmanager
async def _off_loop(manager: AbstractContextManager[Any]) -> AsyncIterator[Any]:
    """A sync lifespan may block, and must close its resources on the thread that opened them."""
    thread, variables = Threads("suisha-lifespan"), contextvars.Context()
    try:
        state = await asyncio.wrap_future(thread.submit(lambda: variables.run(manager.__enter__)))
        try:
            yield state
        finally:
            leaving = thread.submit(lambda: variables.run(manager.__exit__, None, None, None))
            await asyncio.wrap_future(leaving)
    finally:
        thread.close()
