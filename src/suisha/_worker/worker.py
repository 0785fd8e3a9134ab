"""The two doors to a long-running worker: `run()`, and `async with`."""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable
from concurrent.futures import Future
from types import TracebackType
from typing import Self

from .._core import io
from .._core.batcher import PATIENCE
from .._core.errors import SuishaError
from .._core.specs import Plan
from .._telemetry.logs import show_logs
from . import signals
from .handling import HandlerEngine
from .horizon import Horizon
from .hosting import hosted
from .services import Services

log = logging.getLogger("suisha")


class Worker:
    """Runs an app's handlers until it is stopped. `app.worker()` makes one, and it runs once."""

    def __init__(
        self, prepare: Callable[[], tuple[Plan, Services]], concurrency: int, grace: float
    ) -> None:
        self._prepare = prepare
        self._concurrency = concurrency
        self._horizon = Horizon(grace)
        self._used = self._leaving = self._interrupted = False
        self._ready: Future[None] = io.promise()
        self._engine: Future[None] | None = None

    def run(self) -> None:
        """Block until SIGINT, SIGTERM or `stop`, and then until the shutdown has ended."""
        show_logs()
        plan, services = self._begin()
        loop = io.start_loop("suisha-handlers")
        serving = io.submit(self._serve(plan, services), loop)
        try:
            if signals.wait(serving, self._horizon):
                serving.result()
            else:
                log.warning("The deadline came while a handler or the lifespan blocked its loop.")
        finally:
            self._horizon.stop()
            services.events.overdue = time.monotonic() >= (self._horizon.deadline or 0)
            (self._engine or serving).add_done_callback(
                lambda _: loop.is_closed() or loop.call_soon_threadsafe(loop.stop)
            )

    def stop(self) -> None:
        """Begin the shutdown, from any thread. It does not wait."""
        self._horizon.stop()

    async def __aenter__(self) -> Self:
        """Start on the running loop. An unreachable broker delays this by 20 seconds at most."""
        self._serving = serving = asyncio.create_task(self._serve(*self._begin()), name="suisha")
        try:
            started = [serving, asyncio.wrap_future(self._ready)]
            await asyncio.wait(started, timeout=PATIENCE, return_when=asyncio.FIRST_COMPLETED)
        except asyncio.CancelledError:
            await self._leave()
            raise
        if serving.done():
            serving.result()
        self._body = asyncio.current_task()
        serving.add_done_callback(self._interrupt_body)
        return self

    async def __aexit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if self._interrupted and self._body:
            self._body.uncancel()
        await self._leave()

    def _begin(self) -> tuple[Plan, Services]:
        if self._used:
            raise SuishaError("A worker runs once. Call app.worker() again for a new one.")
        self._used = True
        return self._prepare()

    async def _leave(self) -> None:
        self._leaving = True
        self._horizon.stop()
        await asyncio.shield(self._serving)

    def _interrupt_body(self, serving: asyncio.Task[None]) -> None:
        """Like a task group: the block must not go on as if its worker were alive."""
        if self._leaving or serving.cancelled() or not serving.exception() or not self._body:
            return
        log.critical("The worker has stopped: %s", serving.exception())
        self._interrupted = self._body.cancel()

    async def _serve(self, plan: Plan, services: Services) -> None:
        """The engine runs on the I/O thread, inside the lifespan, which runs here."""
        horizon = self._horizon
        try:
            async with asyncio.timeout(None) as timer:
                limiter = asyncio.create_task(self._limit(timer))
                async with hosted(plan.lifespan, services.events) as host:
                    engine = HandlerEngine(plan, services, host, self._concurrency, horizon)
                    engine.ready.add_done_callback(lambda _: self._ready.set_result(None))
                    self._engine = io.submit(engine.run())
                    closed = asyncio.wrap_future(engine.closed)
                    try:
                        await asyncio.wait([closed])  # Its error waits for the lifespan to close.
                    finally:
                        horizon.stop()
                closed.result()
        except TimeoutError:
            if not timer.expired():
                raise
            if self._engine:
                log.warning("The deadline came before the lifespan and the hooks had finished.")
        finally:
            limiter.cancel()
            horizon.stop()

    async def _limit(self, timer: asyncio.Timeout) -> None:
        """A stop ends a lifespan that is still starting at once, and all else by the deadline."""
        await asyncio.wrap_future(self._horizon.stopped)
        left = (self._horizon.deadline or 0) - time.monotonic() if self._engine else 0
        with contextlib.suppress(RuntimeError):  # The work has just ended.
            timer.reschedule(asyncio.get_running_loop().time() + left)
