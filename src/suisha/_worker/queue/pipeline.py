"""Joins the parts that serve one queue, and passes each message from one to the next.

A message is received, leased, looked up if need be, and routed. It then goes to a sink, which runs
it and gives it back with its outcome. Last, it is settled.
"""

import threading
from collections.abc import Container, Coroutine, Sequence
from typing import Any

from ..._core import io, sqs
from ..._core.background import Background
from ..._core.outcomes import HAND_BACK
from ..._core.specs import QueueSpec
from ..._core.sqs import Delivery, QueueInfo
from ..inflight import InFlight
from ..shutdown import Shutdown
from .attempts import Attempts
from .fifo import Groups, Sink
from .leases import Leases
from .lookups import Lookups, points_to_s3
from .receiver import Receiver
from .router import Router
from .settler import Settler

_MOST_SETTLING = 1000


class Pipeline:
    """Lives on the I/O thread. It must be connected to a sink before its first poll."""

    def __init__(
        self,
        queue: QueueSpec,
        info: QueueInfo,
        *,
        receiver: Receiver,
        leases: Leases,
        attempts: Attempts,
        lookups: Lookups,
        router: Router,
        settler: Settler,
        paused: Container[str],
        background: Background,
        shutdown: Shutdown,
    ) -> None:
        self.queue = queue
        self.info = info
        self.receiver = receiver
        self.leases = leases
        self.groups: Groups | None = None
        self.looking_up = 0
        """How many messages wait for an answer from S3 or the store."""
        self._attempts = attempts
        self._lookups = lookups
        self._router = router
        self._settler = settler
        self._paused = paused
        self._background = background
        self._shutdown = shutdown
        self._waits_in_place = router.has_consumers or sqs.is_fifo(queue.address)

    def connect(self, sink: Sink) -> None:
        self._sink = sink
        if sqs.is_fifo(self.queue.address):
            parts = self.leases, self._router, self._settler, sink
            self.groups = Groups(*parts, self._is_halted, self._background, self._shutdown)

    @property
    def backed_up(self) -> bool:
        """Whether so many messages wait to be settled that no more should be received."""
        return self._settler.moving + self.leases.writing > _MOST_SETTLING

    @property
    def paused(self) -> bool:
        return self.queue.name in self._paused

    @property
    def idle(self) -> bool:
        return not (self.leases or self.receiver.asked)

    def poll(self, most: int, longest: float) -> None:
        self.receiver.poll(most, min(longest, self.queue.longest_poll or longest), self.take)

    def take(self, deliveries: list[Delivery], waited: float) -> None:
        """Takes in what a poll has brought after `waited` seconds."""
        fresh, whole, returned = self.leases.hold(deliveries, waited), [], []
        if self.groups:
            self.groups.admit(fresh)
        for held in fresh:
            is_pointer = points_to_s3(held)
            if (self._waits_in_place or is_pointer) and self._attempts.recall(held):
                returned.append(held)
            elif is_pointer:
                self._look_up("fetch", [held], self._fetch(held))
            else:
                whole.append(held)
        if returned:
            self._look_up("recall attempts", returned, self._recall(returned))
        self._route(whole)

    def take_back(self, messages: Sequence[InFlight]) -> None:
        """Takes messages back from the sink, with their outcomes, and settles them."""
        if self.groups:
            self.groups.take_back(messages)
        else:
            for held in messages:
                self._settler.settle(held)

    def hand_back(self, messages: Sequence[InFlight]) -> None:
        """Makes messages that have not run visible again, for another worker to take."""
        for held in messages:
            held.outcome = HAND_BACK
        self.take_back(messages)

    def delete_early(self, held: InFlight) -> None:
        """Unlike the other methods, it is called on a handler's thread, and blocks that."""
        answered = threading.Lock()
        answered.acquire()
        io.call(self.leases.delete_early, held, answered.release)
        answered.acquire()

    def tick(self) -> None:
        self.leases.renew_due()
        if self.groups:
            self.groups.tick()

    def close(self) -> None:
        """Stops receiving. The sink must itself hand back whatever it has not started."""
        self.receiver.close()
        self.leases.close(self._background.spawn("last polls", self.receiver.short_polls_ended()))
        self.tick()

    def _is_halted(self) -> bool:
        return self._shutdown.stopping or self.paused

    def _route(self, messages: list[InFlight]) -> None:
        if self._is_halted():
            self.hand_back(messages)
            return
        for held in messages:
            self._router.route(held)
        if self.groups:
            self.groups.take_back(messages)
            return
        runnable = []
        for held in messages:
            if held.outcome:
                self._settler.settle(held)
            elif held.features or (
                held.job and held.job.suisha and self._lookups.is_retry_by_hand(held)
            ):
                self._look_up("admit", [held], self._admit(held))
            else:
                runnable.append(held)
        self._sink.offer(runnable)

    def _look_up(
        self, name: str, messages: list[InFlight], work: Coroutine[Any, Any, None]
    ) -> None:
        """The messages are away until `work`, which asks S3 or the store, passes them on."""

        def ended(_: object) -> None:
            self.looking_up -= len(messages)

        for held in messages:
            held.away = True
        self.looking_up += len(messages)
        self._background.spawn(name, work).add_done_callback(ended)

    async def _recall(self, messages: list[InFlight]) -> None:
        await self._attempts.recall_from_store(messages)
        pointers = list(filter(points_to_s3, messages))
        for held in pointers:
            self._look_up("fetch", [held], self._fetch(held))
        self._route([held for held in messages if held not in pointers])

    async def _fetch(self, held: InFlight) -> None:
        if not self._is_halted():
            await self._lookups.fetch_body(held)
        if held.outcome:
            self.take_back([held])
        else:
            self._route([held])

    async def _admit(self, held: InFlight) -> None:
        if self._lookups.is_retry_by_hand(held):
            await self._lookups.check_earlier_run(held)
        for feature in held.features:
            if not held.outcome:
                await feature.admit(held)
        if held.outcome:
            self.take_back([held])
        elif self._is_halted():
            self.hand_back([held])
        else:
            self._sink.offer([held])
