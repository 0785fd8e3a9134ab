"""Starts a pipeline for each queue, keeps them going, and shuts them down in order."""

import abc
import asyncio
import contextlib
import logging
import math
import time
from concurrent.futures import Future
from functools import partial

from msgspec.structs import replace

from ..._core import io
from ..._core.background import Background
from ..._core.errors import StoreError, SuishaError, describe
from ..._core.specs import Plan, QueueSpec
from ..._core.sqs import QueueInfo
from ..._telemetry import logs
from ..queue.attempts import Attempts
from ..queue.leases import Leases
from ..queue.lookups import Lookups
from ..queue.pipeline import Pipeline
from ..queue.receiver import Receiver
from ..queue.router import Router
from ..queue.settler import Settler
from ..reporting.reporter import Reporter
from ..services import Services
from ..shutdown import TICK, Shutdown

log = logging.getLogger("suisha")

_STORE_PATIENCE = 2
_LONGEST_LEASE = 60


class Engine(abc.ABC):
    """Runs on the I/O thread. A subclass says where messages go, and when to poll for more."""

    def __init__(self, plan: Plan, services: Services, shutdown: Shutdown) -> None:
        self.ready: Future[None] = io.promise()
        self.closed: Future[None] = io.promise()
        """Resolves by the shutdown's deadline at the latest. `run` itself goes on for as long as
        any handler does."""
        self._shutdown = shutdown
        self._background = Background(self._fail)
        recorder = None
        if services.storage:
            from ..reporting.recorder import Recorder

            recorder = Recorder(services.storage, services.clock)
        self._reporter = Reporter(services.events, recorder, services.monitor)
        self._plan = plan
        self._services = services
        self._pipelines: list[Pipeline] = []
        self._failure: BaseException | None = None

    async def run(self) -> None:
        background = self._background
        logs.undo_disabling()
        self._shutdown.stopped.add_done_callback(lambda _: io.call(background.wake))
        background.spawn("start", self._start())
        background.spawn("tick", self._keep_time())
        while not self._shutdown.stopping:
            await background.change()
            if self._pipelines and not self._shutdown.stopping:
                background.guard(self._step)
        try:
            await self._shut_down()
        finally:
            io.fulfil(self.closed, self._conclude)
        # A handler that outlives the deadline keeps its lease, for as long as the process lives.
        await background.until(self._idle)
        await background.dismiss()

    @abc.abstractmethod
    def _open(self, queue: QueueSpec, info: QueueInfo) -> Pipeline: ...

    @abc.abstractmethod
    def _step(self) -> None:
        """Is called whenever something has changed. It polls if there is room."""

    @abc.abstractmethod
    def _tick(self) -> None: ...

    @abc.abstractmethod
    async def _wind_down(self) -> None:
        """Hands back what has not started, and waits for the rest until the cut-off."""

    def _build_pipeline(
        self,
        queue: QueueSpec,
        info: QueueInfo | None,
        leases_class: type[Leases] = Leases,
        *,
        screens: bool,
    ) -> Pipeline:
        """With `screens`, it gives up on messages that seem to kill their workers.

        With no `info`, the queue's settings are asked for only if a dead letter needs them.
        """
        plan, services, background = self._plan, self._services, self._background
        broker, outage, clock = services.broker, services.outage, services.clock
        known = info or QueueInfo()
        target = None if queue.blocks else queue.dead_letters or known.dead_letters
        queue = replace(queue, dead_letters=target)
        lease = queue.visibility or min(known.visibility, _LONGEST_LEASE) or _LONGEST_LEASE
        leases = leases_class(queue, lease, broker, outage, clock, background)
        attempts = services.attempts = services.attempts or Attempts(services.storage)
        broadcasts = services.cancelled, services.superseded
        return Pipeline(
            queue,
            known,
            receiver=Receiver(queue, lease, broker, outage, background),
            leases=leases,
            attempts=attempts,
            lookups=Lookups(services.sender.payloads, services.storage, plan.retry, clock),
            router=Router(
                queue,
                plan,
                *broadcasts,
                services.features,
                services.keyring,
                clock.now,
                gives_up=screens and bool(target),
            ),
            settler=Settler(
                queue,
                info=info,
                retry=plan.retry,
                leases=leases,
                attempts=attempts,
                reporter=self._reporter,
                broker=broker,
                sender=services.sender,
                storage=services.storage,
                outage=outage,
                clock=clock,
                background=background,
                shutdown=self._shutdown,
            ),
            # Lambda would only push again what a pause had handed back.
            paused=services.paused if leases_class is Leases else (),
            background=background,
            shutdown=self._shutdown,
        )

    async def _start(self) -> None:
        queues, services = self._plan.queues, self._services
        infos = [
            await services.outage.outlast(partial(services.broker.describe, q.address), math.inf)
            for q in queues
        ]
        await self._hear_store()
        self._pipelines = list(map(self._open, queues, infos))
        self.ready.set_result(None)

    async def _hear_store(self) -> None:
        """Starts following the store's cancellations and pauses. It waits briefly for the first
        answer, and goes on without one if the store is down."""
        if storage := self._services.storage:
            first = self._background.spawn("catch up", storage.broadcasts.sync())
            self._background.spawn("listen", storage.broadcasts.follow())
            await asyncio.wait([first], timeout=0 if storage.link.failure else _STORE_PATIENCE)

    async def _keep_time(self) -> None:
        while True:
            await io.sleep(TICK)
            logs.undo_disabling()
            for pipeline in self._pipelines:
                pipeline.tick()
            self._tick()
            self._background.wake()

    async def _shut_down(self) -> None:
        """Messages are handed back first, so that other workers can start them meanwhile. Leases
        are renewed until the very end."""
        for pipeline in self._pipelines:
            pipeline.close()
        await self._wind_down()
        deadline, flush_time = self._shutdown.deadline, self._shutdown.flush_time
        assert deadline is not None
        # The other half of the flush time is for the lifespan's exit and the hooks.
        await self._background.until(self._idle, deadline - flush_time / 2)
        await self._sign_off(deadline - flush_time / 4)

    async def _sign_off(self, deadline: float) -> None:
        if (recorder := self._reporter.recorder) and self._idle():
            with contextlib.suppress(TimeoutError, StoreError):
                await asyncio.wait_for(recorder.sign_off(), deadline - time.monotonic())

    def _idle(self) -> bool:
        return all(pipeline.idle for pipeline in self._pipelines)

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
        self._shutdown.stop()
