"""The engine that runs handlers."""

import asyncio
import logging
from typing import TYPE_CHECKING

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

if TYPE_CHECKING:
    from .gate import Gate

log = logging.getLogger("suisha")


class HandlerEngine(Engine):
    def __init__(
        self, plan: Plan, services: Services, host: Host, concurrency: int, horizon: Horizon
    ) -> None:
        super().__init__(plan, services, horizon)
        self._slots = slots = Slots(concurrency, lambda runs: self._runner.start(runs), self._crew)
        self._gate: Gate | None = None
        if services.storage:
            from . import gate

            self._gate = gate.Gate(self._works, services.storage, slots)
        self._runner: Runner = Runner(
            host, plan.middleware, horizon, services, self._gate, slots.finish
        )
        self._suspects = Suspects(slots)
        self._feeds: list[Feed] = []
        self._heartbeat: asyncio.Task[None] | None = None

    @property
    def is_running(self) -> bool:
        """Whether any handler is."""
        return bool(self._slots.running)

    async def _start(self) -> None:
        services, plan = self._works.services, self._works.plan
        self._show_alive()
        await self._keep_schedules()
        await super()._start()
        whereabouts = await services.broker.whereabouts()
        if services.storage:
            whereabouts += f". Store: {services.storage.link.store.whereabouts()}"
        banner.announce(whereabouts, self._slots.size, plan, self._lines)

    async def _keep_schedules(self) -> None:
        """A missed tick is enqueued before the first poll, so that a drain finds it."""
        services, plan = self._works.services, self._works.plan
        for queue in plan.queues:
            for job in plan.handlers_on(queue.name):
                if job.cron and services.storage:
                    from .schedules import Schedule

                    schedule = Schedule(job, queue.address, services, services.storage)
                    first = self._crew.spawn("schedule", schedule.catch_up())
                    await asyncio.wait([first], timeout=1)
                    self._crew.spawn("schedule", schedule.keep(self._horizon))

    def _show_alive(self) -> None:
        if (recorder := self._works.reporter.recorder) and not self._heartbeat:
            queues = [queue.name for queue in self._works.plan.queues]
            beating = recorder.keep_alive(queues, self._slots.size)
            self._heartbeat = self._crew.spawn("heartbeat", beating)

    def _open(self, queue: QueueSpec, info: QueueInfo) -> Line:
        self._feeds.append(Feed(queue, info, self._works, self._slots, self._suspects, self._gate))
        return self._feeds[-1].line

    def _step(self) -> None:
        self._suspects.advance()
        intake.fill(self._feeds, self._slots, self._horizon)

    def _tick(self) -> None:
        for feed in self._feeds:
            feed.tick()
        self._watch()

    def _watch(self) -> None:
        running, cancelled = self._slots.snapshot(), self._works.services.cancelled
        self._works.reporter.tick(running)
        if self._gate:
            self._gate.tick()
        if running:
            self._show_alive()
        for run in running if cancelled else ():
            is_batch = run.handler.consuming and run.handler.consuming.batch
            if run.messages[0].id in cancelled and not (is_batch or run.revoked):
                self._runner.revoke(run)

    async def _sign_off(self, deadline: float) -> None:
        if self._heartbeat and self._idle():
            self._heartbeat.cancel()
        await super()._sign_off(deadline)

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
