"""Buffers one queue's messages until a slot is free, and says how many more it has room for."""

import math
import time
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import TYPE_CHECKING

from ..._core.background import Background
from ..._core.specs import HandlerSpec
from ..._core.sqs import MAX_BATCH
from ..inflight import InFlight
from ..queue.pipeline import Pipeline
from ..shutdown import TICK, Shutdown
from .batches import BatchCollector
from .circuits import Circuit
from .slots import Blocked, Finished, Run, Share, Slots
from .suspects import Suspects

if TYPE_CHECKING:
    from .limiter import Limiter

_LONGEST_WAIT = 1.5
"""Seconds that a message waits for a slot. After that, another worker may start it sooner."""
_MOST_HAND_BACKS = 3
"""Each hand-back costs a receive, and many receives make a message look as if it kills workers."""
_MOST_PARKED = 250
"""Suspects and limited messages do not wait for slots. At this many, their queue stops polling."""
_OLDEST_LEFT_WAITING = 3600
_SWEEP_ENDS_AFTER = 60
"""Seconds without an old job that end a sweep. SQS keeps no order, so one young job proves nothing
about the rest."""


class _Pace:
    """`count` is the number of quick runs that ended in the last second.

    A slow run that ends says nothing of when the next slot will come free, so it does not count.
    """

    def __init__(self) -> None:
        self.count = 0
        self._earlier_ticks = deque([0] * (round(1 / TICK) - 1))

    def record(self, duration: float) -> None:
        self.count += duration < 1

    def tick(self) -> None:
        self._earlier_ticks.append(self.count - sum(self._earlier_ticks))
        self.count -= self._earlier_ticks.popleft()


class Buffer:
    """The sink of a queue's pipeline. It counts in slots, of which a whole batch takes one.

    It lives on the I/O thread.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        handlers: Sequence[HandlerSpec],
        slots: Slots,
        suspects: Suspects,
        limiter: "Limiter | None",
        circuits: Mapping[str, Circuit],
        background: Background,
        shutdown: Shutdown,
        now: Callable[[], float],
    ) -> None:
        self.pipeline = pipeline
        limit = min(pipeline.queue.concurrency or slots.size, slots.size)
        self.share = Share(
            pipeline.queue.weight,
            pipeline.queue.priority,
            limit,
            pipeline.leases.seconds,
            self._finished,
            pipeline.delete_early,
        )
        self.unit = min(map(_unit_of, handlers), default=1)
        """How many messages one slot can take, going by the last that came."""
        self._slots = slots
        self._suspects = suspects
        self._limiter = limiter
        self._shutdown = shutdown
        self._now = now
        self._pace = _Pace()
        self._collectors = {
            handler: BatchCollector(
                consuming.batch,
                min(consuming.window, shutdown.longest_window),
                background,
                self._offer_batch,
            )
            for handler in handlers
            if (consuming := handler.consuming) and consuming.batch
        }
        breakers = [circuits[each.breaker.name] for each in handlers if each.breaker]
        self._circuits = breakers if len(breakers) == len(handlers) else []
        self._sole_limit = _sole_limit(handlers)
        self._sweep_at, self._sweep_until = math.inf, -math.inf
        if not self._sole_limit:
            self.share.spare_receives = (pipeline.info.max_receives or 1000) // 2
        slots.add(self.share)
        pipeline.connect(self)

    @property
    def waiting(self) -> float:
        pipeline = self.pipeline
        on_the_way = pipeline.looking_up + (pipeline.groups.moving if pipeline.groups else 0)
        waiting = len(self.share.ready) + on_the_way / self.unit
        for collector in self._collectors.values():
            waiting += len(collector.messages) / collector.size
        return waiting

    @property
    def startable(self) -> float:
        """The waiting runs that want nothing but a slot. Only these take room from other queues."""
        share = self.share
        return min(len(share.ready), share.limit - share.running + self.prefetch)

    @property
    def is_held_up(self) -> bool:
        """Whether so much is parked that receiving more would be of no use.

        Where one limit covers the whole queue, nothing in it could pass what is parked, so the
        backlog is left in the broker, where it costs nothing. Jobs that grow old there are received
        and sent back after all, since a copy's retention starts afresh.
        """
        if self.share.parks_all and self.share.limited >= MAX_BATCH + self._pace.count:
            return True
        return self.share.parked >= _MOST_PARKED

    @property
    def is_paused(self) -> bool:
        """With every handler's breaker open, the backlog is left in the broker, as in a pause."""
        circuits = self._circuits
        return self.pipeline.paused or bool(circuits and all(each.holds_back for each in circuits))

    @property
    def prefetch(self) -> float:
        """How many runs to fetch ahead: as many as ended in the last second, less those that
        already wait in FIFO groups."""
        groups = self.pipeline.groups
        return max(self._pace.count - groups.behind / self.unit, 0) if groups else self._pace.count

    @property
    def room(self) -> int:
        """How many more messages this queue could start within about a second."""
        if self.pipeline.backed_up or self.is_paused or (self.share.parked and self.is_held_up):
            return 0
        free = self.share.limit - self.share.running
        return self.messages_for(free + self.prefetch - self.waiting) - self.pipeline.receiver.asked

    def messages_for(self, slots: float) -> int:
        return math.ceil(round(slots * self.unit, 6))

    def width(self, head: InFlight) -> int:
        collector = self._collector_of(head)
        return collector.size - len(collector.messages) if collector else 1

    def offer(self, messages: Sequence[InFlight]) -> None:
        now, runs = time.monotonic(), []
        if self._collectors and messages:
            self.unit = min(_unit_of(held.handler) for held in messages)
        if self._sole_limit and messages:
            self._look_at_backlog(messages)
        for held in messages:
            assert held.handler
            if self._collectors and (collector := self._collector_of(held)):
                collector.add(held)
            elif held.suspect:
                self._suspects.add(Run(held.handler, [held], self.share, now))
            else:
                runs.append(Run(held.handler, [held], self.share, now))
        self._slots.offer(self.share, runs)

    def tick(self) -> None:
        self._pace.tick()
        self.share.parks_all &= self._now() < self._sweep_at
        if self.pipeline.paused or (self._shutdown.quota and not self._shutdown.quota.left):
            self.close()
        elif self.share.ready:
            too_old = time.monotonic() - _LONGEST_WAIT
            # A redrive policy counts hand-backs, and must leave the message receives to run in.
            most = min((self.pipeline.info.max_receives or math.inf) / 3, _MOST_HAND_BACKS)
            self._hand_back(lambda run: _is_stale(run, too_old, most))

    def close(self) -> None:
        """Hands back every message that has not started."""
        self._hand_back(lambda _: True)
        at_limiter = self._limiter.withdraw(self.share) if self._limiter else []
        for run in self._suspects.withdraw(self.share) + at_limiter:
            self.pipeline.hand_back(run.messages)
        for collector in self._collectors.values():
            self.pipeline.hand_back(collector.withdraw())

    def _look_at_backlog(self, messages: Sequence[InFlight]) -> None:
        handlers = [held.handler for held in messages if held.handler]
        if _sole_limit(handlers) != self._sole_limit:  # `using(queue=...)` sends others here too.
            self._sole_limit = None
        elif not messages[0].in_place:
            patience = min(self.pipeline.info.retention / 4, _OLDEST_LEFT_WAITING)
            now, old_at = self._now(), min(held.delivery.sent_at for held in messages) + patience
            if old_at <= now:
                self._sweep_at, self._sweep_until = old_at, now + _SWEEP_ENDS_AFTER
            elif now >= self._sweep_until:
                self._sweep_at = old_at
        self.share.parks_all = bool(self._sole_limit) and self._now() < self._sweep_at

    def _collector_of(self, held: InFlight) -> BatchCollector | None:
        """Returns None for a suspect, which runs alone as a batch of one."""
        return None if held.suspect or not held.handler else self._collectors.get(held.handler)

    def _offer_batch(self, messages: list[InFlight]) -> None:
        assert messages[0].handler
        run = Run(messages[0].handler, messages, self.share, time.monotonic())
        self._slots.offer(self.share, [run])

    def _finished(self, finished: Finished) -> None:
        run = finished.run
        for held, outcome, report in finished.conclusions:
            held.outcome, held.run = outcome, report
        if run.messages[0].suspect:
            self._suspects.has_ended(run)
        if finished.blocked:
            self._park(run, finished.blocked, list(finished.waiting))
            return
        self._pace.record(finished.duration or 0)
        if run.handler.guard and self._limiter:
            self._limiter.release(finished, partial(self.pipeline.take_back, run.messages))
        else:
            self.pipeline.take_back(run.messages)

    def _park(self, run: Run, blocked: Blocked, waiting: list[InFlight]) -> None:
        """The messages of a batch that could not be decoded need not wait with the others."""
        assert self._limiter
        if len(waiting) < len(run.messages):
            staying = set(waiting)
            self.pipeline.take_back([held for held in run.messages if held not in staying])
            run.messages = waiting
        self._limiter.park(run, blocked)
        if self._shutdown.stopping:
            self.close()

    def _hand_back(self, unwanted: Callable[[Run], bool]) -> None:
        for run in self._slots.withdraw(self.share, unwanted):
            self.pipeline.hand_back(run.messages)


def _sole_limit(handlers: Sequence[HandlerSpec]) -> str | None:
    """The name of the limit that all of them share, if there is one and it has no `per`."""
    limits = [handler.guard.limit if handler.guard else None for handler in handlers]
    names = {limit.name if limit and not limit.per else None for limit in limits}
    return names.pop() if len(names) == 1 else None


def _unit_of(handler: HandlerSpec | None) -> int:
    return (handler and handler.consuming and handler.consuming.batch) or 1


def _is_stale(run: Run, too_old: float, most: float) -> bool:
    """One that waits in place is handed back only once, as it may have few receives to spare."""
    first = run.messages[0]
    most = min(most, 1) if first.in_place else most
    return first.lost or (run.offered_at < too_old and first.delivery.receive_count <= most)
