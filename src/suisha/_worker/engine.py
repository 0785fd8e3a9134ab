"""A life on the I/O thread: start the lines, keep them going, and shut them down in order."""

import abc
import asyncio
import logging
import math
from concurrent.futures import Future
from functools import partial

from .._core import io
from .._core.crew import Crew
from .._core.errors import SuishaError, describe
from .._core.specs import Plan, QueueSpec
from .._core.sqs import QueueInfo
from .horizon import Horizon
from .line import Line
from .pace import TICK
from .report import Reporter
from .services import Services, Works

log = logging.getLogger("suisha")


class Engine(abc.ABC):
    """A subclass says where messages go, and when to ask for more."""

    def __init__(self, plan: Plan, services: Services, horizon: Horizon) -> None:
        self.ready: Future[None] = io.promise()
        self.closed: Future[None] = io.promise()
        """Resolves by the deadline. `run` goes on for as long as a handler does."""
        self._horizon = horizon
        self._crew = Crew(self._fail)
        self._works = Works(plan, services, self._crew, horizon, Reporter(services.events))
        self._lines: list[Line] = []
        self._failure: BaseException | None = None

    async def run(self) -> None:
        crew = self._crew
        self._horizon.stopped.add_done_callback(lambda _: io.call(crew.wake))
        crew.spawn("start", self._start())
        crew.spawn("tick", self._keep_time())
        while not self._horizon.stopping:
            await crew.change()
            if self._lines and not self._horizon.stopping:
                crew.guard(self._step)
        try:
            await self._shut_down()
        finally:
            io.fulfil(self.closed, self._conclude)
        # A handler that outlives the deadline keeps its lease, for as long as the process lives.
        await crew.until(self._idle)
        await crew.dismiss()

    @abc.abstractmethod
    def _open(self, queue: QueueSpec, info: QueueInfo) -> Line: ...

    @abc.abstractmethod
    def _step(self) -> None:
        """Something has changed: poll, if there is room."""

    @abc.abstractmethod
    def _tick(self) -> None: ...

    @abc.abstractmethod
    async def _wind_down(self, deadline: float) -> None:
        """Hand back what has not started, and see to the rest by the deadline."""

    async def _start(self) -> None:
        queues, services = self._works.plan.queues, self._works.services
        infos = [
            await services.outage.outlast(partial(services.broker.describe, q.address), math.inf)
            for q in queues
        ]
        self._lines = list(map(self._open, queues, infos))
        self.ready.set_result(None)

    async def _keep_time(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            for line in self._lines:
                line.tick()
            self._tick()
            self._crew.wake()

    async def _shut_down(self) -> None:
        """Hand back first, since other workers can use that time. Renewal stops last of all."""
        deadline, flush_time = self._horizon.deadline, self._horizon.flush_time
        assert deadline is not None
        for line in self._lines:
            line.close()
        await self._wind_down(deadline - flush_time)
        # The other half of the flush time is for the lifespan's exit and the hooks.
        await self._crew.until(self._idle, deadline - flush_time / 2)

    def _idle(self) -> bool:
        return all(line.idle for line in self._lines)

    def _conclude(self) -> None:
        if not self._idle():
            log.warning("Not every message was settled by the deadline, so some may run again.")
        if isinstance(self._failure, SuishaError):
            raise self._failure
        if self._failure:
            raise SuishaError(f"The worker broke: {describe(self._failure)}") from self._failure

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, SuishaError):
            log.critical("The worker is stopping, because a part of it broke.", exc_info=error)
        self._failure = self._failure or error
        self._horizon.stop()
