"""Sends any number of items in bounded memory, and tracks which were sent."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable
from concurrent.futures import Future
from typing import Generic, Protocol, TypeVar

from msgspec import Struct

from .._core import io, sqs
from .._core.errors import BrokerError, EnqueueError, describe
from .producer import Producer, failure
from .sender import Result, held_back
from .submission import Submission

T = TypeVar("T")
R = TypeVar("R")

_CHUNKS_UNDER_WAY = 64
_MOST_GATHERED = 10_000
"""How many submissions may wait for their batch to fill. It is enough for a thousand queues."""
_BYTES_UNDER_WAY = 16 * sqs.MAX_BYTES


class Writer(Protocol):
    """Writes a submission to its transaction's outbox, and returns the row's id."""

    def write(self, submission: Submission, handle: object = None) -> str: ...

    async def awrite(self, submission: Submission, handle: object = None) -> str: ...


class _Chunk(Struct):
    """The next batch for one queue."""

    submissions: list[Submission] = []
    positions: list[int] = []
    size: int = 0


class Bulk(Generic[T, R]):
    """Sends the items of one call, and stops taking more at the first failure.

    `pack` turns an item into a submission. `receipt` makes the item's result from the submission
    and the message's id.
    """

    def __init__(
        self,
        producer: Producer,
        pack: Callable[[T], Submission],
        receipt: Callable[[Submission, str], R],
        writer: Writer | None = None,
    ) -> None:
        self._writer = writer
        self._producer = producer
        self._pack = pack
        self._receipt = receipt
        self._chunks: dict[str, _Chunk] = {}
        self._gathered = self._gathered_bytes = self._bytes_under_way = 0
        self._under_way: deque[tuple[Future[None], int]] = deque()
        self._receipts: list[R | None] = []
        self._uncertain: list[int] = []
        self._failure: Exception | None = None
        self._refused = self._has_sent = self._has_written = False

    def run(self, items: Iterable[T]) -> list[R]:
        try:
            for item in items:
                if (each := self._pack(item)).transaction is None or not self._writer:
                    self._add(each)
                else:
                    self._has_written = True
                    self._receipts.append(self._receipt(each, self._writer.write(each)))
                while self._full():
                    io.wait(self._oldest())
                if self._failure:
                    break
        except Exception as error:
            self._fail(error)
        while self._send_rest():
            io.wait(self._oldest())
        return self._conclusion()

    async def arun(self, items: Iterable[T] | AsyncIterable[T]) -> list[R]:
        try:
            async for item in items if isinstance(items, AsyncIterable) else _streamed(items):
                if (each := self._pack(item)).transaction is None or not self._writer:
                    self._add(each)
                else:
                    self._has_written = True
                    self._receipts.append(self._receipt(each, await self._writer.awrite(each)))
                while self._full():
                    await asyncio.wrap_future(self._oldest())
                if self._failure:
                    break
        except Exception as error:
            self._fail(error)
        while self._send_rest():
            await asyncio.wrap_future(self._oldest())
        return self._conclusion()

    def _add(self, submission: Submission) -> None:
        self._has_sent = True
        size, queue = self._producer.check(submission), submission.address
        chunk = self._chunks.get(queue) or self._chunks.setdefault(queue, _Chunk())
        chunk.submissions.append(submission)
        chunk.positions.append(len(self._receipts))
        chunk.size += size
        self._receipts.append(None)
        self._gathered += 1
        self._gathered_bytes += size
        if len(chunk.submissions) == sqs.MAX_BATCH or chunk.size > sqs.MAX_BYTES:
            self._send_chunk(queue)
        while self._gathered > _MOST_GATHERED or self._gathered_bytes > _BYTES_UNDER_WAY:
            self._send_chunk(next(iter(self._chunks)))

    def _send_rest(self) -> bool:
        """Send as many of the partial batches as there is room for, and say if any is under way."""
        while self._chunks and not self._full():
            self._send_chunk(next(iter(self._chunks)))
        return bool(self._under_way)

    def _full(self) -> bool:
        return len(self._under_way) >= _CHUNKS_UNDER_WAY or self._bytes_under_way > _BYTES_UNDER_WAY

    def _oldest(self) -> Future[None]:
        future, size = self._under_way.popleft()
        self._bytes_under_way -= size
        return future

    def _send_chunk(self, queue: str) -> None:
        chunk, future = self._chunks.pop(queue), io.promise()
        submissions, positions, left = chunk.submissions, chunk.positions, len(chunk.submissions)
        self._under_way.append((future, chunk.size))
        self._bytes_under_way += chunk.size
        self._gathered -= left
        self._gathered_bytes -= chunk.size

        def done(index: int, result: Result) -> None:
            nonlocal left
            if isinstance(result, BrokerError):
                self._refused = True
                self._uncertain += [positions[index]] * result.maybe_applied
                self._fail(failure(submissions[index], result))
            else:
                self._receipts[positions[index]] = self._receipt(submissions[index], result)
            left -= 1
            if not left:
                future.set_result(None)

        io.call(self._post, submissions, done)

    def _post(self, chunk: list[Submission], done: Callable[[int, Result], None]) -> None:
        """Post a chunk unless a message has been refused, so that a FIFO group gets no gap.

        It runs on the I/O thread, which is the first to learn of a refusal.
        """
        if self._refused:
            for index in range(len(chunk)):
                done(index, held_back())
        else:
            self._producer.post(chunk, done, patient=True)

    def _fail(self, error: Exception) -> None:
        self._failure = self._failure or error

    def _conclusion(self) -> list[R]:
        error = self._failure
        if error is None:
            return [receipt for receipt in self._receipts if receipt is not None]
        if self._has_written and not self._has_sent:  # The transaction decides for them all.
            raise error
        sent = [position for position, receipt in enumerate(self._receipts) if receipt is not None]
        cause = error if isinstance(error, EnqueueError) else describe(error)
        raise EnqueueError(
            f"Stopped with {len(sent):,} sent and {len(self._uncertain):,} uncertain; this error's "
            f"`sent` and `uncertain` give their positions. {cause}",
            maybe_sent=bool(self._uncertain),
            sent=sent,
            uncertain=sorted(self._uncertain),
        ) from error


async def _streamed(items: Iterable[T]) -> AsyncIterable[T]:
    for item in items:
        yield item
