"""A worker's life on the I/O thread: start, keep the polls open, and shut down in order."""

import asyncio
import logging
import math
from concurrent.futures import Future
from functools import partial

from .._core import io
from .._core.crew import Crew
from .._core.errors import SuishaError, describe
from .._core.specs import Plan
from .._core.sqs import QueueInfo
from . import banner, intake
from .horizon import Horizon
from .line import Line, Works
from .pace import TICK
from .report import Reporter, label, tally
from .runner import Host, Runner
from .services import Services
from .slots import Slots
from .suspects import Suspects

log = logging.getLogger("suisha")


class Engine:
    def __init__(
        self, plan: Plan, services: Services, host: Host, concurrency: int, horizon: Horizon
    ) -> None:
        self.ready: Future[None] = io.promise()
        self.closed: Future[None] = io.promise()
        """Resolves by the deadline. `run` goes on for as long as a handler does."""
        self._horizon = horizon
        self._crew = crew = Crew(self._fail)
        self._slots = slots = Slots(concurrency, lambda runs: self._runner.start(runs), crew)
        self._runner: Runner = Runner(host, plan.middleware, horizon, services, slots.finish)
        reporter = Reporter(services.events)
        self._works = Works(plan, services, crew, horizon, slots, Suspects(slots), reporter)
        self._lines: list[Line] = []
        self._failure: BaseException | None = None

    async def run(self) -> None:
        crew = self._crew
        self._horizon.stopped.add_done_callback(lambda _: io.call(crew.wake))
        crew.spawn("start", self._start())
        crew.spawn("tick", self._tick())
        while not self._horizon.stopping:
            await crew.change()
            if not self._horizon.stopping:
                crew.guard(self._step)
        try:
            await self._shut_down()
        finally:
            io.fulfil(self.closed, self._conclude)
        # A handler that outlives the deadline keeps its lease, for as long as the process lives.
        await crew.until(self._idle)
        await crew.dismiss()

    async def _start(self) -> None:
        plan, services = self._works.plan, self._works.services
        infos: list[QueueInfo] = []
        for queue in plan.queues:
            describe = partial(services.broker.describe, queue.address)
            infos.append(await services.outage.outlast(describe, math.inf))
        whereabouts = await services.broker.whereabouts()
        lines = [
            (Line(q, info, self._works), info) for q, info in zip(plan.queues, infos, strict=True)
        ]
        banner.announce(whereabouts, self._slots.size, plan, lines)
        self._lines = [line for line, _ in lines]
        self.ready.set_result(None)

    def _step(self) -> None:
        self._works.suspects.advance()
        intake.fill(self._lines, self._slots, self._horizon)

    async def _tick(self) -> None:
        while True:
            await asyncio.sleep(TICK)
            for line in self._lines:
                line.tick()
            self._works.reporter.tick(self._slots.snapshot())
            self._crew.wake()

    async def _shut_down(self) -> None:
        """Hand back first, since other workers can use that time. Renewal stops last of all."""
        deadline, flush_time = self._horizon.deadline, self._horizon.flush_time
        assert deadline is not None
        for line in self._lines:
            line.close()
        await self._crew.until(self._idle, deadline - flush_time)
        self._runner.cancel()
        # The other half of the flush time is for the lifespan's exit and the hooks.
        await self._crew.until(self._idle, deadline - flush_time / 2)

    def _idle(self) -> bool:
        return all(line.idle for line in self._lines)

    def _conclude(self) -> None:
        running = self._slots.snapshot()
        for run in running:
            log.warning(
                "%s is still running at the deadline. If the process ends now, it will run again "
                "when its lease does.",
                label(run.messages[0]),
            )
        if not running and not self._idle():
            log.warning(
                "The broker did not answer by the deadline, so some messages may run again."
            )
        if self._lines:
            log.info("Stopped: %s.", tally(self._works.reporter.counts))
        if isinstance(self._failure, SuishaError):
            raise self._failure
        if self._failure:
            raise SuishaError(f"The worker broke: {describe(self._failure)}") from self._failure

    def _fail(self, error: BaseException) -> None:
        if not isinstance(error, SuishaError):
            log.critical("The worker is stopping, because a part of it broke.", exc_info=error)
        self._failure = self._failure or error
        self._horizon.stop()
