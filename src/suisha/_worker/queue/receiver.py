"""Polls one queue, with more polls at once while it is busy."""

import asyncio
import contextlib
import os
import time
from collections.abc import Callable, Sequence
from functools import partial

from msgspec import Struct

from ..._brokers.protocol import Broker
from ..._core.background import Background
from ..._core.errors import BrokerError
from ..._core.outage import Outage, pause
from ..._core.specs import QueueSpec
from ..._core.sqs import MAX_BATCH, MAX_WAIT, Delivery, is_fifo

_MAX_WIDTH = 32
_EXTRA_WAIT = 1
"""Polls beyond the first are short, so that they are gone soon after the load is."""
_PROMPT = 0.25
_OVERDUE = 120
_LONGEST_RECOVERY = 60
"""How long a lost reply is asked for. With the poll itself, that stays under `_OVERDUE`."""
SHORT_WAIT = 2
"""The seconds of a poll for a drain or a busy stream, which must wait for their polls before they
can return."""


Take = Callable[[list[Delivery], float], None]
"""Gets what a poll has brought, and the seconds that it took."""


class _Poll(Struct, eq=False):
    most: int
    expected: int
    opened_at: float
    wait: int


class Receiver:
    """It lives on the I/O thread. The caller, which knows how much room there is, decides when to
    `poll`."""

    def __init__(
        self,
        queue: QueueSpec,
        lease: int,
        broker: Broker,
        outage: Outage,
        background: Background,
    ) -> None:
        self._queue = queue
        self._lease = lease
        self._broker = broker
        self._outage = outage
        self._background = background
        self._polls: dict[_Poll, None] = {}
        """The oldest is first."""
        self._expected = 0
        self._width = 1
        self._last_count = self._failures = 0
        self._resume_at = 0.0
        self.has_worked = False
        self._hang_up = asyncio.Event()
        self.found_empty_at = -1.0
        """When the last long poll that brought nothing began."""
        self.asked = 0
        """The most messages that the open polls can bring."""

    @property
    def is_well(self) -> bool:
        return not self._failures

    @property
    def is_overdue(self) -> bool:
        """Whether a poll has been open for far longer than any request may take."""
        return any(time.monotonic() > poll.opened_at + _OVERDUE for poll in self._polls)

    def can_poll(self, now: float) -> bool:
        return len(self._polls) < self._width and now >= self._resume_at

    def expected(self, now: float) -> int:
        """How many messages the open polls are likely to bring.

        A poll that has not answered promptly is on an idle queue. It counts as none, so that it
        does not keep room from a busy queue.
        """
        expected = self._expected
        for poll in self._polls:
            if now < poll.opened_at + _PROMPT:
                break
            expected -= poll.expected
        return expected

    def poll(self, most: int, longest: float, take: Take) -> None:
        """Opens a poll for `most` messages, that waits `longest` seconds at most."""
        wait = max(int(min(longest, _EXTRA_WAIT if self._polls else MAX_WAIT)), 0)
        poll = _Poll(most, min(most, self._last_count), time.monotonic(), wait)
        self._polls[poll] = None
        self._expected += poll.expected
        self.asked += most
        self._background.spawn("receive", self._receive(poll, take))

    def close(self) -> None:
        self._hang_up.set()

    async def short_polls_ended(self) -> None:
        short = {poll for poll in self._polls if poll.wait <= SHORT_WAIT}
        latest = max([poll.opened_at + poll.wait for poll in short], default=0)
        await self._background.until(lambda: short.isdisjoint(self._polls), latest + _PROMPT)

    async def _receive(self, poll: _Poll, take: Take) -> None:
        try:
            deliveries = await self._ask(poll)
        except BrokerError as error:
            self._back_off(error)
        else:
            self._outage.succeeded()
            self.has_worked, self._failures = True, 0
            self._adapt(poll.most, len(deliveries))
            if deliveries:
                take(list(deliveries), time.monotonic() - poll.opened_at)
            elif poll.wait:
                self.found_empty_at = max(self.found_empty_at, poll.opened_at)
            else:
                self._resume_at = time.monotonic() + _PROMPT
        finally:
            del self._polls[poll]
            self._expected -= poll.expected
            self.asked -= poll.most

    async def _ask(self, poll: _Poll) -> Sequence[Delivery]:
        """On a FIFO queue, a reply that is lost would hold its groups up for a whole lease. So it
        is asked for again under the same id, within the same poll, which keeps the room for it."""
        receive = partial(self._broker.receive, self._queue.address, poll.most)
        if not is_fifo(self._queue.address):
            return await receive(poll.wait, self._lease, self._hang_up)
        attempt, give_up_at = os.urandom(16).hex(), None
        while True:
            is_last = give_up_at and (self._hang_up.is_set() or time.monotonic() > give_up_at)
            try:
                return await receive(poll.wait, self._lease, self._hang_up, attempt)
            except BrokerError as error:
                if is_last or not error.transient or not (error.maybe_applied or give_up_at):
                    raise
                self._back_off(error)
            give_up_at = give_up_at or time.monotonic() + min(self._lease, _LONGEST_RECOVERY)
            poll.wait = 0  # What was taken is there at once, and nothing proves the queue empty.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(self._hang_up.wait(), self._resume_at - time.monotonic())

    def _adapt(self, asked: int, count: int) -> None:
        self._last_count = MAX_BATCH if count == asked else count
        if count == asked:
            self._width = min(self._width + 1, _MAX_WIDTH)
        elif count * 2 < asked:
            self._width = max(self._width - 1, 1) if count else 1

    def _back_off(self, error: BrokerError) -> None:
        if error.transient:
            self._outage.failed(error)
        elif self.has_worked:
            self._outage.refused(f'Queue "{self._queue.name}" cannot be read.', error)
        else:
            raise error  # A fault in the set-up, which is better met at the start of a deploy.
        if (now := time.monotonic()) >= self._resume_at:
            self._failures += 1
            self._width, self._resume_at = 1, now + pause(self._failures)
