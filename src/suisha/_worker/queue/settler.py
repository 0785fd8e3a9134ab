"""Carries out an outcome. A message is deleted only after success or a confirmed copy."""

import asyncio
import contextlib
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..._brokers.protocol import Broker
from ..._core import io, sqs
from ..._core.background import Background
from ..._core.batcher import PATIENCE
from ..._core.clock import Clock
from ..._core.errors import BrokerError, StoreError
from ..._core.outage import Outage, log
from ..._core.outcomes import DONE, QUEUES_OWN, REDUNDANT, SUPERSEDED, Kind, Outcome
from ..._core.retry import Retry
from ..._core.specs import QueueSpec
from ..._core.sqs import Outgoing, QueueInfo
from ..._producer.sender import Sender, too_large
from ..inflight import InFlight
from ..reporting.reporter import Reporter, label
from ..shutdown import Shutdown
from . import copies
from .attempts import Attempts
from .leases import Leases

if TYPE_CHECKING:
    from ..._stores.storage import Storage

_ENDINGS = (Kind.DONE, Kind.DUPLICATE, Kind.DEAD, Kind.CANCELLED)
_TRIES_IN_A_BUDGET = 10
_LEAST_WAIT = 1
"""If a message's copy cannot be sent, the original stays hidden for at least this many seconds, so
that it does not come back in a tight loop."""


class Settler:
    """Lives on the I/O thread. `queue.dead_letters` is the address of the target, if any."""

    def __init__(
        self,
        queue: QueueSpec,
        *,
        info: QueueInfo | None,
        retry: Retry,
        leases: Leases,
        attempts: Attempts,
        reporter: Reporter,
        broker: Broker,
        sender: Sender,
        storage: "Storage | None",
        outage: Outage,
        clock: Clock,
        background: Background,
        shutdown: Shutdown,
    ) -> None:
        """With no `info`, the queue's settings are read when they are first needed."""
        self._queue = queue
        self._retry = retry
        self._leases = leases
        self._attempts = attempts
        self._reporter = reporter
        self._broker = broker
        self._sender = sender
        self._storage = storage
        self._outage = outage
        self._clock = clock
        self._background = background
        self._shutdown = shutdown
        self._info = info
        self._describing = asyncio.Lock()
        self.moving = 0

    def settle(self, held: InFlight) -> None:
        if held.outcome is DONE and not (held.unique or held.features):
            self._reporter.success(held)
            self._leases.delete(held)
        else:
            self.moving += 1
            self._background.spawn("settle", self._settle(held))

    async def _settle(self, held: InFlight) -> None:
        try:
            wait = await self.move(held)
        finally:
            self.moving -= 1
        if wait is None:
            self._leases.delete(held)
            return
        if held.in_place:
            await self._attempts.remember([held])
        await self._leases.release(held, wait)

    async def release_group(self, messages: list[InFlight], wait: float) -> None:
        """Lets go of what is left of a FIFO group. Its first message stays hidden for `wait`."""
        for held in messages[1:]:
            self._reporter.handed_back(held)
        remember = partial(self._attempts.remember, messages)
        await self._leases.release_in_order(messages, wait, remember)

    async def move(self, held: InFlight) -> float | None:
        """Send whatever copy the outcome calls for.

        Returns None if the message may now be deleted, or else how long it is to stay hidden.
        """
        for feature in held.features:
            await feature.before_settling(held)
        wait = await self._move(held)
        for feature in held.features:
            await feature.after_settling(held, wait is None)
        return wait

    async def _move(self, held: InFlight) -> float | None:
        outcome = held.outcome
        assert outcome is not None
        if outcome is REDUNDANT:
            return None
        if self._storage:
            await self._storage.keep_unique(held.id, held.unique, outcome.delay)
        wait = await self._carry_out(held, outcome)
        has_ended = wait is None and outcome.kind in _ENDINGS and outcome is not SUPERSEDED
        if has_ended and held.unique and not await self._release_key(held, held.unique):
            return _LEAST_WAIT
        return wait

    async def _release_key(self, held: InFlight, key: str) -> bool:
        """Releases a job's unique key, and returns whether that worked. The message is not deleted
        until then, because a key that stayed claimed would keep later jobs from being sent."""
        storage, shutdown, tries = self._storage, self._shutdown, 0
        while storage:
            with contextlib.suppress(StoreError):
                await storage.release((key, held.id, 0))
                return True
            tries += 1
            if shutdown.stopping or (shutdown.deadline and tries > _TRIES_IN_A_BUDGET):
                log.warning("%s will run again, as its unique key is not released.", label(held))
                return False
            await io.sleep(0.2)
        return True

    async def _carry_out(self, held: InFlight, outcome: Outcome) -> float | None:
        if outcome.kind is Kind.DONE:
            self._reporter.success(held)
            return None
        if outcome.kind in (Kind.DUPLICATE, Kind.CANCELLED):
            self._reporter.dropped(held, outcome)
            return None
        if outcome.is_handled:
            self._reporter.handled(held, outcome)
            return None
        if outcome.kind is Kind.DEAD:
            return await self._dead_letter(held, outcome)
        if outcome.kind is Kind.HAND_BACK:
            self._reporter.handed_back(held)
            return 0
        return await self._postpone(held, outcome)

    async def _postpone(self, held: InFlight, outcome: Outcome) -> float | None:
        if outcome.delay == QUEUES_OWN:
            outcome = replace(outcome, delay=(await self._settings()).visibility)
        self._reporter.postponed(held, outcome)
        if not (held.in_place or outcome.stays):
            forms = copies.later(held, outcome, self._clock.now())
        elif outcome.kind is not Kind.EARLY:
            return outcome.delay
        elif (wait := await self._wait_within_retention(held, outcome.delay)) > 0:
            return wait
        else:
            log.warning("%s goes to the back of its group, before SQS would drop it.", label(held))
            forms = copies.at_the_back(held)
        if error := await self._send(self._queue.address, forms):
            self._outage.refused(
                f'A job\'s next copy could not be sent to queue "{self._queue.name}", so the '
                "original waits in its place and this attempt is not counted.",
                error,
            )
            return max(outcome.delay, _LEAST_WAIT)
        return None

    async def _wait_within_retention(self, held: InFlight, delay: float) -> float:
        """A message that is not due holds its FIFO group up, for half the retention at most."""
        age = self._clock.now() - held.delivery.sent_at
        return min(delay, (await self._settings()).retention / 2 - age)

    async def _dead_letter(self, held: InFlight, outcome: Outcome) -> float | None:
        is_known = self._queue.dead_letters or self._queue.blocks
        error = None if is_known else await self._describe()
        target = self._queue.dead_letters
        if error:
            obstacle = f"Its dead-letter queue could not be looked up. {error}"
        elif self._queue.blocks:
            obstacle = "Its group waits behind it, since the queue blocks on failure."
        elif target is None:
            obstacle = f"Its queue has no dead-letter queue. Run: {self._queue.create_command}"
        else:
            # Alerts quote the reason.
            told = replace(outcome, reason=held.scrub(outcome.reason))
            now, source = self._clock.now(), self._queue.address
            forms = copies.dead_letter(held, told, now, source, target)
            if not (error := await self._send(target, forms)):
                self._reporter.dead(held, outcome, sqs.name_in(target))
                return None
            obstacle = f"Its dead letter could not be sent. {error}"
        if held.is_deleted:
            self._reporter.gone(held, outcome, obstacle)
            return None
        wait = max((held.handler.retry if held.handler else self._retry).max_delay, _LEAST_WAIT)
        self._reporter.kept(held, outcome, wait, obstacle)
        return wait

    async def _settings(self) -> QueueInfo:
        await self._describe()
        return self._info or QueueInfo()

    async def _describe(self) -> BrokerError | None:
        async with self._describing:
            if not self._info:
                describe = partial(self._broker.describe, self._queue.address)
                try:
                    self._info = await self._outage.outlast(describe, PATIENCE)
                except BrokerError as error:
                    return error
                if not (self._queue.dead_letters or self._queue.blocks):
                    self._queue = replace(self._queue, dead_letters=self._info.dead_letters)
        return None

    async def _send(self, queue: str, forms: list[Outgoing]) -> BrokerError | None:
        """Send the first form that is not too large for the queue."""
        result = await self._sender.send(queue, forms[0])
        if not isinstance(result, BrokerError):
            return None
        return await self._send(queue, forms[1:]) if too_large(result) and forms[1:] else result
