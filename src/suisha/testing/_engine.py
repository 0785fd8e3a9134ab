"""The engine that runs one handler at a time, and skips the waits between them."""

import math
import random
from collections import Counter
from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from .._core import sqs
from .._core.errors import SuishaError
from .._core.outcomes import DONE, Kind
from .._core.specs import Plan, QueueSpec
from .._core.sqs import Delivery
from .._worker.dispatch.buffer import Buffer
from .._worker.execution.lifespan import Host
from .._worker.inflight import InFlight
from .._worker.modes.handler_engine import HandlerEngine
from .._worker.queue.leases import Leases
from .._worker.reporting.reporter import Reason, Report, label
from .._worker.services import Services
from .._worker.shutdown import Shutdown
from ._broker import OpenBroker, Waiting
from ._clock import VirtualClock
from ._workflows import Timers

_MOST_RETURNS = 1000
_MOST_OFFSPRING = 10_000
_SHUFFLED = 100
"""How many of each queue's next messages chaos shuffles."""


class Chaos:
    def __init__(self, seed: int) -> None:
        self.chance = random.Random(seed)
        self.repeated: set[tuple[str, str]] = set()


class Orders(Struct, frozen=True, kw_only=True):
    """The settings of one `run` of the harness."""

    queues: Callable[[], Awaitable[list[QueueSpec]]]
    """Returns the queues. It is called at every step, since a handler may send to a new one."""
    clock: VirtualClock
    chaos: Chaos | None
    raises: bool
    quota: int | None
    delayed: bool


class _WatchedLeases(Leases):
    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.latest: list[InFlight] = []
        self._deletes.stop_lingering()

    def hold(self, deliveries: list[Delivery], waited: float) -> list[InFlight]:
        self.latest = super().hold(deliveries, waited)
        return self.latest


class StepEngine(HandlerEngine):
    """Runs messages one by one. It holds none while the clock moves, so all wait in the broker."""

    def __init__(
        self, plan: Plan, services: Services, host: Host, shutdown: Shutdown, orders: Orders
    ) -> None:
        super().__init__(plan, services, host, 1, shutdown)
        shutdown.longest_backoff = shutdown.longest_window = shutdown.longest_park = 0
        assert isinstance(services.broker, OpenBroker)
        self.error: BaseException | None = None
        """The error to raise in the test."""
        self._broker = services.broker
        self._orders = orders
        has_workflows = any(job.driver for job in plan.jobs.values())
        self._timers = Timers(services, orders.clock, bool(orders.chaos)) if has_workflows else None
        self._reason: Reason = "stopped"
        self._receives = Counter[tuple[str, str]]()
        self._stuck: set[str] = set()
        """The ids of dead messages that stayed in their queues, and would otherwise run for ever.
        """

    @property
    def report(self) -> Report:
        return self._reporter.report(self._reason)

    async def _start(self) -> None:
        assert self._services.storage
        broadcasts, counts = self._services.storage.broadcasts, self._reporter.counts
        most_seen = _MOST_OFFSPRING
        for queue in await self._orders.queues():
            depth = await self._broker.depth(queue.address)
            most_seen += depth.ready + depth.in_flight + depth.delayed
        while not (self.error or self._shutdown.stopping):
            await broadcasts.sync()
            left = (self._orders.quota or math.inf) - counts.total()
            turn = await self._next_turn() if left > 0 else None
            if not turn:
                self._reason = "empty" if left > 0 else "limit"
                break
            for held in await self._run(*turn, left):
                await self._look_at(held, turn[0].address, most_seen)
        self._shutdown.stop()

    def _step(self) -> None:
        self._suspects.advance()

    def _tick(self) -> None:
        self._watch()

    async def _next_turn(self) -> tuple[QueueSpec, list[Waiting]] | None:
        """Return a queue and its next messages, and move the clock on to when they are due."""
        clock, chaos = self._orders.clock, self._orders.chaos
        paused, most = self._services.paused, _SHUFFLED if chaos else 1
        queues = {sqs.name_in(q.address): q for q in await self._orders.queues()}
        waiting: list[Waiting] = []
        if self._timers:
            await self._timers.sweep()
        for name, queue in queues.items():
            if queue.name not in paused:
                waiting += await self._broker.on(name, lambda q: q.waiting(most, self._stuck))
        first = min(waiting).visible_at if waiting else math.inf
        if self._orders.delayed and first > clock.time:
            if self._timers and (timer := await self._timers.next_time()) < first:
                clock.time = timer
                return await self._next_turn()
            clock.time = first if waiting else clock.time
        due = sorted(each for each in waiting if each.visible_at <= clock.time)
        if not due:
            return None
        if chaos:
            chaos.chance.shuffle(due)
        due.sort(key=lambda each: -queues[each.queue].priority)
        return queues[due[0].queue], [each for each in due if each.queue == due[0].queue]

    async def _run(self, queue: QueueSpec, due: list[Waiting], left: float) -> list[InFlight]:
        """Run one message, or one batch, and wait until it is settled."""
        pipeline = (await self._buffer_of(queue)).pipeline
        handlers = self._plan.handlers_on(queue.name)
        batch = max([each.consuming.batch or 1 for each in handlers if each.consuming], default=1)
        most = int(min(batch, left))
        pipeline.take(await self._broker.on(queue.address, lambda q: q.take(due, most)), 0)
        await self._background.until(self._idle)
        assert isinstance(pipeline.leases, _WatchedLeases)
        return pipeline.leases.latest

    async def _buffer_of(self, queue: QueueSpec) -> Buffer:
        for buffer in self._buffers:
            if buffer.pipeline.queue.name == queue.name:
                return buffer
        info = await self._broker.describe(queue.address)
        self._pipelines.append(self._open(queue, info, _WatchedLeases))
        return self._buffers[-1]

    async def _look_at(self, held: InFlight, address: str, most_seen: int) -> None:
        outcome, chaos, key = held.outcome, self._orders.chaos, (held.queue, held.id)
        error = outcome.error if outcome else None
        if outcome and outcome.kind is Kind.DEAD:
            if not held.deleting:
                self._stuck.add(held.delivery.id)
            # Ctrl-C, and pytest's own ways to end a test, are no failure of the job's.
            if self._orders.raises or not isinstance(error, Exception):
                self.error = self.error or error
        elif outcome is DONE and chaos and held.fifo_group is None and key not in chaos.repeated:
            chaos.repeated.add(key)
            await self._broker.on(address, lambda q: q.bring_back(held.delivery))
        is_stopped_by_chaos = chaos and held.wake and not held.run.waiting_for
        if not is_stopped_by_chaos:
            self._receives[key] += 1
        if not (self._orders.quota or self.error):
            self.error = self._endless_run_error(held, most_seen)

    def _endless_run_error(self, held: InFlight, most_seen: int) -> SuishaError | None:
        if self._receives[held.queue, held.id] >= _MOST_RETURNS:
            sign = f"{label(held)} has run {_MOST_RETURNS:,} times, and still snoozes or retries"
        elif len(self._receives) > most_seen:
            sign = f"Handlers have sent over {_MOST_OFFSPRING:,} messages, such as {label(held)}"
        else:
            return None
        return SuishaError(f"{sign}, so this may never end. To run a part, give max_messages.")
