"""Renews the leases of one queue's messages.

It alone has their receipts, so every delete and every change of visibility goes through it.
"""

import asyncio
import logging
import math
import time
from collections.abc import Awaitable, Callable, Sequence

from ..._brokers.protocol import Broker
from ..._core.background import Background
from ..._core.batcher import PATIENCE, Batcher, Entry
from ..._core.clock import Clock
from ..._core.errors import BrokerError
from ..._core.outage import Outage
from ..._core.specs import QueueSpec
from ..._core.sqs import MAX_VISIBILITY, Delivery
from ..inflight import InFlight
from ..reporting.reporter import label

log = logging.getLogger("suisha")

_DELETE_LINGER = 0.1
_STALL = 0.5
"""A longer gap between two ticks means that this process was not running."""
_CAP_MARGIN = PATIENCE + 2
"""Seconds to stay short of SQS's limit of 12 hours. SQS refuses a change that would pass the limit,
and a request may take this long to arrive."""


class Leases:
    """Lives on the I/O thread."""

    def __init__(
        self,
        queue: QueueSpec,
        seconds: int,
        broker: Broker,
        outage: Outage,
        clock: Clock,
        background: Background,
    ) -> None:
        self.seconds = seconds
        self.now = clock.monotonic
        self._queue = queue
        self._broker = broker
        self._outage = outage
        self._background = background
        self._held: dict[str, InFlight] = {}
        self._releasing = 0
        self._awake_at, self._stall = time.monotonic(), (-math.inf, -math.inf)
        self._last_polls: asyncio.Future[None] | None = None
        self._deletes = Batcher(
            "delete", self._delete_batch, background, self._outage, _DELETE_LINGER
        )
        self._changes = Batcher("change visibility", self._change_batch, background, self._outage)

    def __len__(self) -> int:
        return len(self._held) + self._releasing

    @property
    def writing(self) -> int:
        """How many messages have a delete or a release under way."""
        return self._deletes.unfinished + self._releasing

    def hold(self, deliveries: list[Delivery], waited: float) -> list[InFlight]:
        """Starts holding what a poll brought after `waited` seconds. Returns the messages that were
        not held already."""
        now, fresh = self.now(), []
        asked_at, expires_at = now - waited, now + self.seconds - min(waited, self._time_lost())
        for delivery in deliveries:
            if held := self._held.get(delivery.id):
                self.check(held)
                held.is_deleted = False  # If it was, that did not hold, so it is deleted again.
                held.delivery.receipt = delivery.receipt
                held.asked_at, held.expires_at, held.lost = asked_at, expires_at, False
            else:
                held = InFlight(delivery, self._queue.name, asked_at, expires_at)
                self._held[delivery.id] = held
                fresh.append(held)
        return fresh

    def renew_due(self) -> None:
        """Renews each lease that has less than two thirds left, which leaves time for a second
        try."""
        self._time_lost()
        renew_before = self.now() + self.seconds * 2 / 3
        for held in self._held.values():
            is_due = held.expires_at < renew_before and not held.is_deleted
            if is_due and self.check(held) and not held.renewal:
                self._renew(held)

    def check(self, held: InFlight) -> bool:
        """Returns whether the lease still stands, and logs it if the lease turns out to be lost."""
        if not held.lost and self.now() > held.expires_at and not held.is_deleted:
            capped = self.time_left(held) < self.seconds
            self._lose(
                held,
                "SQS keeps a message hidden for at most 12 hours."
                if capped
                else "It was not renewed in time: the broker was away, or this process stalled.",
            )
        return not held.lost

    def time_left(self, held: InFlight) -> int:
        """For how many more seconds the message can be kept hidden."""
        return max(int(held.asked_at + MAX_VISIBILITY - _CAP_MARGIN - self.now()), 0)

    def delete(self, held: InFlight) -> None:
        """Deletes the message with the next batch. Its lease is renewed until then."""
        self.check(held)
        held.deleting = True
        if held.is_deleted:
            self._forget(held)
            return
        entry: Entry[InFlight, None] = Entry(held, self._deleted, time.monotonic() + PATIENCE)
        self._deletes.add(entry, urgent=held.suspect)

    async def delete_now(self, messages: Sequence[InFlight]) -> bool:
        """Deletes the messages without waiting for a batch to fill, and returns whether all of them
        are gone."""
        deadline, deleted = time.monotonic() + PATIENCE, True
        for held in messages:
            self.check(held)
            held.deleting = True
            if held.is_deleted:
                self._forget(held)
        left = [held for held in messages if not held.is_deleted]
        for held, result in [(held, self._deletes.submit(held, deadline)) for held in left]:
            self._deleted(held, error := await result)
            deleted &= not error
        return deleted

    def delete_early(self, held: InFlight, then: Callable[[], object]) -> None:
        """Deletes a message that is about to run. It still counts as held until it is settled.

        It runs even if the delete fails, since that may have worked all the same. Its lease then
        goes on, and so do the tries.
        """

        def ask(done: Callable[[InFlight, BrokerError | None], None]) -> None:
            self._deletes.add(Entry(held, done, time.monotonic() + PATIENCE), urgent=True)

        def answered(_: object, error: BrokerError | None) -> None:
            held.is_deleted = not error
            if error and error.transient and not (held.deleting or held.settled):
                ask(answered)

        def answered_first(_: object, error: BrokerError | None) -> None:
            if error:
                log.warning("%s is not deleted yet, so it may run twice. %s", label(held), error)
            answered(held, error)
            then()

        ask(answered_first)

    async def release_in_order(
        self, messages: Sequence[InFlight], delay: float, before: Callable[[], Awaitable[None]]
    ) -> None:
        """Release a FIFO group, its head for `delay`, once `before` has ended.

        SQS hands out a visible head even while those behind it are hidden, so it goes last. All
        are forgotten first, so that the group's next receive is taken whole.
        """
        for held in messages:
            self.check(held)
            self._forget(held)
        self._releasing += 1
        try:
            await before()
            await asyncio.gather(*[self.release(held, 0) for held in reversed(messages[1:])])
            await self.release(messages[0], delay)
        finally:
            self._releasing -= 1

    async def release(self, held: InFlight, delay: float) -> None:
        """Stop holding it, and let it be received again after `delay`.

        A renewal that is under way must land first, or it would overwrite the delay.
        """
        self.check(held)
        self._forget(held)
        self._releasing += 1
        try:
            if held.renewal:
                await held.renewal
            if self._last_polls and not delay:
                await self._last_polls
            if held.is_deleted or (held.lost and not delay):
                return  # It is gone, or visible already, or another worker's by now.
            seconds = min(math.ceil(delay), self.time_left(held))
            if seconds < delay:
                log.warning("%s comes back early: SQS hides it for 12 hours at most.", label(held))
            error = await self._changes.submit((held, seconds), time.monotonic() + PATIENCE)
            if error and not held.lost:
                self._refused("come back when their lease ends", error)
        finally:
            self._releasing -= 1

    def hurry(self) -> None:
        self._deletes.hurry()

    def close(self, last_polls: asyncio.Future[None]) -> None:
        """Begins the shutdown. Hand-backs wait until `last_polls` have ended, or those polls would
        receive the same messages again."""
        self._last_polls = last_polls
        self._deletes.stop_lingering()

    def _time_lost(self) -> float:
        """If this process has just been frozen, returns the seconds since that began. A poll's
        reply may have lain unread for that long, while its lease ran."""
        now = time.monotonic()
        if now - self._awake_at > _STALL:
            self._stall = self._awake_at, now
        self._awake_at, (began, ended) = now, self._stall
        return now - began if now - ended < _STALL else 0

    def _renew(self, held: InFlight) -> None:
        seconds, began = min(self.seconds, self.time_left(held)), self.now()
        if began + seconds <= held.expires_at:
            return
        receipt = held.delivery.receipt
        renewal = held.renewal = asyncio.get_running_loop().create_future()

        def renewed(_: object, error: BrokerError | None) -> None:
            held.renewal = None
            if not renewal.done():
                renewal.set_result(None)
            if not error:
                held.expires_at = max(held.expires_at, began + seconds)
            elif not error.transient and receipt == held.delivery.receipt:
                self._lose(held, str(error))

        patience = min(max(self.seconds / 3, 0.75), PATIENCE)
        self._changes.add(Entry((held, seconds), renewed, time.monotonic() + patience))

    def _lose(self, held: InFlight, why: str) -> None:
        if not held.lost and not held.deleting:
            log.warning("%s lost its lease, so it may run twice. %s", label(held), why)
        held.lost = True

    def _deleted(self, held: InFlight, error: BrokerError | None) -> None:
        self._forget(held)
        if error:
            self._refused("were not deleted, so they will run again", error)

    def _forget(self, held: InFlight) -> None:
        held.settled = True
        if self._held.get(held.delivery.id) is held:
            del self._held[held.delivery.id]

    def _refused(self, consequence: str, error: BrokerError) -> None:
        self._outage.refused(f'Some messages of queue "{self._queue.name}" {consequence}.', error)

    async def _delete_batch(self, batch: list[InFlight]) -> list[BrokerError | None]:
        receipts = [held.delivery.receipt for held in batch]
        return list(await self._broker.delete(self._queue.address, receipts))

    async def _change_batch(self, batch: list[tuple[InFlight, int]]) -> list[BrokerError | None]:
        changes = [(held.delivery.receipt, seconds) for held, seconds in batch]
        return list(await self._broker.change_visibility(self._queue.address, changes))
