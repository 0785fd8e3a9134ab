"""Sends an app's messages: batched by queue, in order in a FIFO group, via S3 if large."""

import asyncio
import time
from collections.abc import Awaitable, Callable
from functools import partial
from typing import TYPE_CHECKING

from .._brokers.protocol import Broker
from .._core import sqs
from .._core.background import Background
from .._core.batcher import PATIENCE, Batcher, Entry, report, resolve
from .._core.errors import BrokerError, describe
from .._core.outage import Outage, log
from .._core.sqs import Outgoing

if TYPE_CHECKING:
    from .._brokers.payloads import Payloads

Result = str | BrokerError
"""The message's id, or why it has none."""
Done = Callable[[Outgoing, Result], None]
Veto = Callable[[], Awaitable[Result | None]]
"""Called just before a message is sent. If it returns a result, the message is not sent."""

HELD_BACK = "HeldBack"

_LEAST_TIME = 1
"""The seconds kept for a message's own request while it waits behind its group."""


class _NotStowed(BrokerError):
    """The message is too large for its queue, and S3 did not take it."""


class Sender:
    """Sends messages to the broker. Use it only on the I/O thread."""

    def __init__(self, broker: Broker, outage: Outage, payloads: "Payloads | None") -> None:
        self.payloads = payloads
        self._broker = broker
        self._outage = outage
        self._background = Background(log_unexpected)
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
        inline: bool = False,
    ) -> None:
        """Start sending a message. Unless this raises, `done` is called exactly once.

        For a `patient` message, the wait behind its own group does not count toward its deadline.
        An `inline` message never goes through S3.
        """
        deadline, size = time.monotonic() + PATIENCE, message.size
        may_stow = bool(self.payloads) and size > sqs.LEAST_MAX_BYTES and not inline
        if not (message.dedup or veto or (may_stow and size > sqs.MAX_BYTES)):
            if may_stow:
                done = partial(self._unless_too_large, queue, deadline, done)
            self._batcher(queue).add(Entry(message, done, deadline, size))
            return
        deliver = partial(self._deliver, queue, message, veto, may_stow)
        finish = partial(done, message)
        if message.dedup:
            group = queue, message.group
            before = self._last_in_group.get(group)
            sending = self._in_turn(deliver, finish, before, None if patient else deadline)
            task = self._last_in_group[group] = self._background.spawn("send in order", sending)
            task.add_done_callback(partial(self._leave_group, group))
        else:
            self._background.spawn("send", self._in_turn(deliver, finish, None, deadline))

    async def send(self, queue: str, message: Outgoing) -> Result:
        future: asyncio.Future[Result] = asyncio.get_running_loop().create_future()
        self.post(queue, message, partial(resolve, future))
        return await future

    async def flush(self) -> None:
        """Wait for the sends that are under way, for at most `PATIENCE` seconds.

        Anything posted before now ends within that time, so later sends cannot prolong the wait.
        """
        await self._background.until(
            lambda: (
                not (self._background or any(each.unfinished for each in self._batchers.values()))
            ),
            time.monotonic() + PATIENCE,
        )

    async def _in_turn(
        self,
        deliver: Callable[[float], Awaitable[Result]],
        finish: Callable[[Result], None],
        before: asyncio.Task[bool] | None,
        by: float | None,
    ) -> bool:
        """Send once the message before has gone, and say whether the next may follow.

        In a batch, SQS would accept the entries behind one that it refused, and nothing could put
        that order right afterwards. So a group has one message under way at a time.
        """
        result: Result
        if before:
            await asyncio.wait([before], timeout=by and by - time.monotonic() - _LEAST_TIME)
        if before and not before.done():
            result = BrokerError("Too many of its group were ahead of it.", transient=True)
        elif before and not before.result():
            result = held_back()
        else:
            try:
                result = await deliver(by or time.monotonic() + PATIENCE)
            except Exception as error:  # Not from a request to the queue: those end in a result.
                report(self._background, error)
                result = BrokerError(describe(error))
        self._background.guard(partial(finish, result))
        return await before if before and not before.done() else isinstance(result, str)

    def _leave_group(self, group: tuple[str, str | None], task: asyncio.Task[bool]) -> None:
        if self._last_in_group.get(group) is task:
            del self._last_in_group[group]

    async def _deliver(
        self, queue: str, message: Outgoing, veto: Veto | None, may_stow: bool, deadline: float
    ) -> Result:
        """Send a message, through S3 if it is too large for the queue.

        A queue may have a lower size limit of its own. Waiting for its refusal is cheaper than
        looking the limit up, which also needs another permission.
        """
        if veto and (result := await veto()) is not None:
            return result
        if not may_stow or message.size <= sqs.MAX_BYTES:
            result = await self._batcher(queue).submit(message, deadline, message.size)
            if not (may_stow and isinstance(result, BrokerError) and too_large(result)):
                return result
        return await self._through_s3(queue, message, deadline)

    def _unless_too_large(
        self, queue: str, deadline: float, done: Done, message: Outgoing, result: Result
    ) -> None:
        """Pass a result on, or resend through S3 if the queue found the message too large.

        This does what `_deliver` does, without the cost of a task for each message that fits.
        """
        if isinstance(result, BrokerError) and too_large(result):
            deliver = partial(self._through_s3, queue, message)
            self._background.spawn(
                "send", self._in_turn(deliver, partial(done, message), None, deadline)
            )
        else:
            done(message, result)

    async def _through_s3(self, queue: str, message: Outgoing, deadline: float) -> Result:
        assert self.payloads
        try:
            async with asyncio.timeout(deadline - time.monotonic()):
                message = await self.payloads.stow(message)
        except TimeoutError:
            return BrokerError("The upload to S3 did not end in time.", transient=True)
        except BrokerError as error:
            failure = _NotStowed(
                f"It is too large for the queue, and could not be stored in S3. {error}",
                code=error.code,
                transient=error.transient,
            )
            failure.__cause__ = error
            return failure
        return await self._batcher(queue).submit(message, deadline, message.size)

    def _batcher(self, queue: str) -> Batcher[Outgoing, str]:
        if queue not in self._batchers:
            send = partial(self._broker.send, queue)
            self._batchers[queue] = Batcher(
                f"send to {queue}", send, self._background, self._outage
            )
        return self._batchers[queue]


def log_unexpected(error: BaseException) -> None:
    log.critical("Sending a message met an unexpected error.", exc_info=error)


def held_back() -> BrokerError:
    """Return the error for a message that is not sent because an earlier one failed."""
    return BrokerError(
        "An earlier message failed, and this one may not pass it.", code=HELD_BACK, transient=True
    )


def too_large(error: BrokerError) -> bool:
    """Return whether a smaller message might be accepted. SQS has no code for exactly that."""
    refused = error.code in ("InvalidParameterValue", "BatchRequestTooLong")
    return refused or isinstance(error, _NotStowed)
