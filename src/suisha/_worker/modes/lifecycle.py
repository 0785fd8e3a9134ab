"""Runs one engine inside the app's lifespan, and ends both by the shutdown's deadline."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future

from ..._core import io
from ..._core.specs import Plan
from ..execution.executors import pool_for
from ..execution.lifespan import Host, hosted
from ..services import Services
from ..shutdown import Shutdown
from . import signals
from .engine import Engine

log = logging.getLogger("suisha")


class Lifecycle:
    def __init__(
        self, plan: Plan, services: Services, shutdown: Shutdown, make: Callable[[Host], Engine]
    ) -> None:
        self.ready: Future[None] = io.promise()
        self._lifespan = plan.lifespan
        self._make_pool = pool_for(plan)
        self._events = services.events
        self._extensions = services.extensions
        self._shutdown = shutdown
        self._make = make
        self._engine: Future[None] | None = None

    def run(self) -> int | None:
        """Blocks until the engine has ended, and returns the signal that stopped it, if any.

        Async handlers run on a new event loop.
        """
        loop = io.start_loop("suisha-handlers")
        serving = io.submit(self.serve(), loop)
        try:
            number = signals.wait(serving, self._shutdown)
            if serving.done():
                serving.result()
            else:
                log.warning("The deadline came while a handler or the lifespan blocked its loop.")
            return number
        finally:
            self._shutdown.stop()
            self._events.overdue = time.monotonic() >= (self._shutdown.deadline or 0)
            (self._engine or serving).add_done_callback(lambda _: io.stop_loop(loop))

    async def arun(self) -> None:
        """Runs async handlers on the caller's event loop. Cancelling it shuts the engine down in
        order."""
        serving = asyncio.create_task(self.serve(), name="suisha")
        try:
            await asyncio.shield(serving)
        except asyncio.CancelledError:
            self._shutdown.stop()
            await asyncio.shield(serving)
            raise

    async def serve(self) -> None:
        """Opens the lifespan on the current loop, and inside it runs the engine on the I/O
        thread."""
        try:
            async with asyncio.timeout(None) as timer:
                timekeeper = asyncio.create_task(self._limit(timer))
                async with hosted(self._lifespan, self._events, self._make_pool) as host:
                    engine = self._make(host)
                    engine.ready.add_done_callback(lambda _: self.ready.set_result(None))
                    self._engine = io.submit(engine.run())
                    closed = asyncio.wrap_future(engine.closed)
                    try:
                        await asyncio.wait([closed])  # Its error waits for the lifespan to close.
                    finally:
                        self._shutdown.stop()
                closed.result()
        except TimeoutError:
            if not timer.expired():
                raise
            if self._engine:
                log.warning("The deadline came before the lifespan and the hooks had finished.")
        finally:
            timekeeper.cancel()
            self._shutdown.stop()
            for extension in self._extensions:
                await io.offload(extension.close)

    async def _limit(self, timer: asyncio.Timeout) -> None:
        """After a stop, it cancels a lifespan that is still starting at once, and anything else at
        the deadline."""
        await asyncio.wrap_future(self._shutdown.stopped)
        left = (self._shutdown.deadline or 0) - time.monotonic() if self._engine else 0
        with contextlib.suppress(RuntimeError):  # The work has just ended.
            timer.reschedule(asyncio.get_running_loop().time() + left)
