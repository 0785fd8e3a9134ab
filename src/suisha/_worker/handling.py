"""The engine that runs handlers."""

import logging

from .._core.specs import Plan, QueueSpec
from .._core.sqs import QueueInfo
from . import banner, intake
from .engine import Engine
from .feed import Feed
from .horizon import Horizon
from .hosting import Host
from .line import Line
from .report import label, tally
from .runner import Runner
from .services import Services
from .slots import Slots
from .suspects import Suspects

log = logging.getLogger("suisha")


class HandlerEngine(Engine):
    def __init__(
        self, plan: Plan, services: Services, host: Host, concurrency: int, horizon: Horizon
    ) -> None:
        super().__init__(plan, services, horizon)
        self._slots = slots = Slots(concurrency, lambda runs: self._runner.start(runs), self._crew)
        self._runner: Runner = Runner(host, plan.middleware, horizon, services, slots.finish)
        self._suspects = Suspects(slots)
        self._feeds: list[Feed] = []

    @property
    def is_running(self) -> bool:
        """Whether any handler is."""
        return bool(self._slots.running)

    async def _start(self) -> None:
        await super()._start()
        whereabouts = await self._works.services.broker.whereabouts()
        banner.announce(whereabouts, self._slots.size, self._works.plan, self._lines)

    def _open(self, queue: QueueSpec, info: QueueInfo) -> Line:
        self._feeds.append(Feed(queue, info, self._works, self._slots, self._suspects))
        return self._feeds[-1].line

    def _step(self) -> None:
        self._suspects.advance()
        intake.fill(self._feeds, self._slots, self._horizon)

    def _tick(self) -> None:
        for feed in self._feeds:
            feed.tick()
        self._works.reporter.tick(self._slots.snapshot())

    async def _wind_down(self, deadline: float) -> None:
        for feed in self._feeds:
            feed.close()
        await self._crew.until(self._idle, deadline)
        self._runner.cancel()

    def _conclude(self) -> None:
        self._runner.abandon()
        for run in self._slots.snapshot():
            log.warning(
                "%s is still running at the deadline. If the process ends now, it will run again "
                "when its lease does.",
                label(run.messages[0]),
            )
        if self.ready.done():
            log.info("Stopped: %s.", tally(self._works.reporter.counts))
        super()._conclude()
