"""The engine that runs handlers."""

import asyncio
import logging
import time
from typing import TYPE_CHECKING

from ..._core import io
from ..._core.records import Hold
from ..._core.specs import Plan, QueueSpec
from ..._core.sqs import QueueInfo
from ..dispatch import backpressure
from ..dispatch.admission import Admission
from ..dispatch.buffer import Buffer
from ..dispatch.circuits import Circuit
from ..dispatch.dispatcher import Dispatcher
from ..dispatch.slots import Slots
from ..dispatch.suspects import Suspects
from ..execution.active import ActiveCalls
from ..execution.executors import Executors
from ..execution.failures import RecentFailures
from ..execution.lifespan import Host
from ..queue.leases import Leases
from ..queue.pipeline import Pipeline
from ..reporting import banner
from ..reporting.deadlocks import Deadlocks
from ..reporting.reporter import label, tally
from ..services import Services
from ..shutdown import TICK, Shutdown
from .engine import Engine

if TYPE_CHECKING:
    from ..cron.schedules import Schedules
    from ..dispatch.limiter import Limiter

log = logging.getLogger("suisha")


class HandlerEngine(Engine):
    """As it stands it polls until it is stopped, which is a worker. The other modes extend it."""

    def __init__(
        self, plan: Plan, services: Services, host: Host, concurrency: int, shutdown: Shutdown
    ) -> None:
        super().__init__(plan, services, shutdown)
        background, clock = self._background, services.clock
        self._slots = slots = Slots(concurrency, lambda runs: dispatcher.start(runs), background)
        self._limiter: Limiter | None = None
        if services.storage:
            from ..dispatch import limiter

            self._limiter = limiter.Limiter(services.storage, slots, background, shutdown, clock)
        self._active = ActiveCalls(
            host.loop, host.state, shutdown, clock.now, self._reporter.started
        )
        self._failures = RecentFailures()
        for handler in (*plan.jobs.values(), *plan.consumers):
            if (breaker := handler.breaker) and breaker.name not in services.circuits:
                services.circuits[breaker.name] = Circuit(breaker, clock.now)
        dispatcher: Dispatcher = Dispatcher(
            Admission(
                shutdown, services.cancelled, services.superseded, services.circuits, clock.now
            ),
            self._limiter,
            Executors(host, plan.middleware, self._active, shutdown),
            self._failures,
            shutdown,
            slots.finish,
            lambda error: io.call(self._fail, error),
            may_roll_back=not all(wrapper.is_own for wrapper in plan.middleware),
            keeps_results=services.wants_results,
        )
        self._deadlocks = Deadlocks(concurrency, plan.queues)
        self._suspects = Suspects(slots)
        self._buffers: list[Buffer] = []
        self._heartbeat: asyncio.Task[None] | None = None
        self._schedules: Schedules | None = None
        self._has_started = False

    @property
    def is_running(self) -> bool:
        """Whether any handler is running."""
        return bool(self._slots.running)

    async def _start(self) -> None:
        services, plan = self._services, self._plan
        self._show_alive()
        await self._keep_schedules()
        await super()._start()
        whereabouts = await services.broker.whereabouts()
        if services.storage:
            whereabouts += f". Store: {services.storage.link.store.whereabouts()}"
        queues = [(each.queue, each.info, each.leases.seconds) for each in self._pipelines]
        banner.announce(whereabouts, self._slots.size, plan, queues)
        for extension in services.extensions:
            self._background.spawn("extension", extension.serve(services, self._shutdown))
        self._has_started = True

    async def _keep_schedules(self) -> None:
        """A missed tick is enqueued before the first poll, so that a drain finds it."""
        if storage := (services := self._services).storage:
            from ..cron.schedules import Schedules

            self._schedules = Schedules(
                self._plan,
                services.sender,
                storage,
                services.outage,
                services.clock,
                services.keyring,
                self._background,
                self._shutdown,
            )
            await self._schedules.start()

    def _show_alive(self) -> None:
        if (recorder := self._reporter.recorder) and not self._heartbeat:
            queues = [queue.name for queue in self._plan.queues]
            beating = recorder.heartbeat.keep_alive(queues, self._slots.size, self._holding)
            self._heartbeat = self._background.spawn("heartbeat", beating)

    def _holding(self) -> list[Hold]:
        circuits = self._services.circuits
        return (self._limiter.holding() if self._limiter else []) + [
            Hold(kind="breaker", name=handler.breaker.name, queue=queue.name, job=handler.name)
            for queue in self._plan.queues
            for handler in self._plan.handlers_on(queue.name)
            if handler.breaker and circuits[handler.breaker.name].holds_back
        ]

    def _open(
        self, queue: QueueSpec, info: QueueInfo | None, leases_class: type[Leases] = Leases
    ) -> Pipeline:
        pipeline = self._build_pipeline(queue, info, leases_class, screens=True)
        buffer = Buffer(
            pipeline,
            self._plan.handlers_on(queue.name),
            self._slots,
            self._suspects,
            self._limiter,
            self._services.circuits,
            self._background,
            self._shutdown,
            self._services.clock.now,
        )
        self._buffers.append(buffer)
        return pipeline

    def _step(self) -> None:
        self._suspects.advance()
        backpressure.fill(self._buffers, self._slots, self._shutdown)

    def _tick(self) -> None:
        for buffer in self._buffers:
            buffer.tick()
        self._watch()

    def _watch(self) -> None:
        """Looks after what is running: its records, its permits, and its cancellation."""
        running = self._active.snapshot()
        self._reporter.tick(running)
        self._failures.tick()
        self._deadlocks.tick(running)
        self._take_vitals()
        if self._limiter:
            self._limiter.tick()
        if self._slots.running:
            self._show_alive()
        cancelled, superseded = self._services.cancelled, self._services.superseded
        for call in [each.call for each in running] if cancelled or superseded else ():
            # A retry by hand lifts a cancellation, perhaps before this worker has heard of it.
            is_unwanted = call.first.id in cancelled or call.first.copy_key() in superseded
            if is_unwanted and not (call.handler.consuming and call.handler.consuming.batch):
                self._active.cancel(call)

    def _take_vitals(self) -> None:
        services, stopping = self._services, self._shutdown.stopping
        if not services.monitor:
            return
        stuck = [call.handler.name for call in self._reporter.stuck]
        hung = [pipeline.queue.name for pipeline in self._pipelines if pipeline.receiver.is_overdue]
        troubles = [f"{name} is stuck past its timeout." for name in stuck]
        troubles += [f'A poll of "{name}" has not ended.' for name in hung]
        reachable = any(pipeline.receiver.is_well for pipeline in self._pipelines)
        services.monitor.take(
            reachable and not (stopping or services.outage.last_error),
            stopping,
            " ".join(troubles),
            running=len(self._slots.running),
            held=sum(len(pipeline.leases) for pipeline in self._pipelines),
            slots=self._slots.size,
            stuck=len(stuck),
        )

    async def _sign_off(self, deadline: float) -> None:
        if self._heartbeat and self._idle():
            self._heartbeat.cancel()
        await super()._sign_off(deadline)
        if self._schedules:
            await self._schedules.finish(deadline)

    async def _wind_down(self) -> None:
        for buffer in self._buffers:
            buffer.close()
        # A later stop can bring the cut-off forward, so it is read again after each wait.
        while not self._idle() and (cut_off := self._shutdown.cut_off or 0) > time.monotonic():
            await self._background.until(self._idle, min(cut_off, time.monotonic() + TICK))
        self._active.interrupt_all()

    def _conclude(self) -> None:
        self._active.abandon()
        self._take_vitals()
        for run in self._slots.snapshot():
            held = run.messages[0]
            log.warning(
                "%s is still running at the deadline. If the process ends now, it %s.",
                label(held),
                "is lost, since it was deleted before it ran"
                if held.is_deleted
                else "will run again when its lease does",
            )
        if self.ready.done():
            log.info("Stopped: %s.", tally(self._reporter.counts))
        super()._conclude()
