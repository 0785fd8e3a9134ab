"""Every send of one app: batched by queue, in order within a FIFO group, large ones through S3."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from .._brokers.protocol import Broker
from .._core import sqs
from .._core.batcher import PATIENCE, Batcher, Entry, resolve
from .._core.crew import Crew
from .._core.errors import BrokerError
from .._core.outage import Outage, log
from .._core.sqs import Outgoing

if TYPE_CHECKING:
    from .._brokers.payloads import Payloads

Result = str | BrokerError
"""The message's id, or why it has none."""
Done = Callable[[Outgoing, Result], None]
Veto = Callable[[], Awaitable[Result | None]]
"""Asked when the message's turn has come. A result stands in for sending it."""

_LEAST_TIME = 1
"""Left for its own request, by a message that waits for its turn."""


class Outbox:
    """Lives on the I/O thread."""

    def __init__(self, broker: Broker, outage: Outage, payloads: "Payloads | None") -> None:
        self.payloads = payloads
        self._broker = broker
        self._outage = outage
        self._crew = Crew(lambda error: log.critical("A send was dropped.", exc_info=error))
        self._batchers: dict[str, Batcher[Outgoing, str]] = {}
        self._last_in_group: dict[tuple[str, str | None], asyncio.Task[bool]] = {}

    def post(
        self,
        queue: str,
        message: Outgoing,
        done: Done,
        *,
        patient: bool = False,
        veto: Veto | None = None,
    ) -> None:
        """For a `patient` message, the wait behind its own group does not count as time spent."""
        deadline, size = time.monotonic() + PATIENCE, message.size
        if message.dedup:
            group = queue, message.group
            before = self._last_in_group.get(group)
            sending = self._in_turn(
                queue, message, done, veto, before, None if patient else deadline
            )
            task = self._last_in_group[group] = self._crew.spawn("send in order", sending)
            task.add_done_callback(partial(self._leave_group, group))
        elif veto or (self.payloads and size > sqs.OLD_MAX_BYTES):
            self._crew.spawn("send", self._in_turn(queue, message, done, veto, None, deadline))
        else:
            self._batcher(queue).add(Entry(message, done, deadline, size))

    async def send(self, queue: str, message: Outgoing) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.post(queue, message, partial(resolve, future))
        return await future

    async def flush(self) -> None:
        """Anything posted before now ends within `PATIENCE`, so later sends cannot prolong this."""
        await self._crew.until(
            lambda: not (self._crew or any(each.unfinished for each in self._batchers.values())),
            time.monotonic() + PATIENCE,
        )

    async def _in_turn(
        self,
        queue: str,
        message: Outgoing,
        done: Done,
        veto: Veto | None,
        before: asyncio.Task[bool] | None,
        by: float | None,
    ) -> bool:
        """Send once the message before has gone, and say whether the next may follow.

        In a batch, SQS would accept the entries behind one that it refused, and nothing could put
        that order right afterwards. So a group has one message under way at a time.
        """
        if before:
            await asyncio.wait([before], timeout=by and by - time.monotonic() - _LEAST_TIME)
            if not before.done():
                done(
                    message, BrokerError("Too many of its group were ahead of it.", transient=True)
                )
                return await before
            if not before.result():
                done(message, held_back())
                return False
        deadline = by or time.monotonic() + PATIENCE
        result = await veto() if veto else None
        if result is None:
            result = await self._deliver(queue, message, deadline)
        done(message, result)
        return isinstance(result, str)

    def _leave_group(self, group: tuple[str, str | None], task: asyncio.Task[bool]) -> None:
        if self._last_in_group.get(group) is task:
            del self._last_in_group[group]

    async def _deliver(self, queue: str, message: Outgoing, deadline: float) -> Result:
        """A queue may have SQS's older size limit, which its refusal tells more cheaply than a
        look-up that needs a permission of its own."""
        batcher, size = self._batcher(queue), message.size
        payloads = self.payloads if size > sqs.OLD_MAX_BYTES else None
        if not payloads or size <= sqs.MAX_BYTES:
            result = await batcher.submit(message, deadline, size)
            if not (payloads and isinstance(result, BrokerError) and too_large(result)):
                return result
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                message = await payloads.stow(message)
        except TimeoutError:
            return BrokerError("The upload to S3 did not end in time.", transient=True)
        except BrokerError as error:
            return error
        return await batcher.submit(message, deadline, message.size)

    def _batcher(self, queue: str) -> Batcher[Outgoing, str]:
        if queue not in self._batchers:
            send = partial(self._broker.send, queue)
            self._batchers[queue] = Batcher(f"send to {queue}", send, self._crew, self._outage)
        return self._batchers[queue]


def held_back() -> BrokerError:
    return BrokerError("An earlier message failed, and this one may not pass it.", transient=True)


def too_large(error: BrokerError) -> bool:
    """Whether a smaller message might be accepted. SQS has no code for just that."""
    return error.code in ("InvalidParameterValue", "BatchRequestTooLong")
