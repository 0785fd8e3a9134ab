"""Sending any number of items in bounded memory, and knowing afterwards which were sent."""

import asyncio
from collections import deque
from collections.abc import AsyncIterable, Callable, Iterable
from concurrent.futures import Future
from typing import Generic, TypeVar

from .._core import io, sqs
from .._core.errors import BrokerError, EnqueueError, describe
from .outbox import Result, held_back
from .parcel import Parcel
from .producer import Producer, failure

T = TypeVar("T")
R = TypeVar("R")

_CHUNKS_UNDER_WAY = 64
_BYTES_UNDER_WAY = 16 * sqs.MAX_BYTES


class Bulk(Generic[T, R]):
    """One call with many items. It stops taking them at the first failure.

    `pack` makes an item's parcel, and `receipt` its result from the parcel and the message's id.
    """

    def __init__(
        self, producer: Producer, pack: Callable[[T], Parcel], receipt: Callable[[Parcel, str], R]
    ) -> None:
        self._producer = producer
        self._pack = pack
        self._receipt = receipt
        self._chunk: list[Parcel] = []
        self._chunk_bytes = self._bytes_under_way = 0
        self._under_way: deque[tuple[Future[None], int]] = deque()
        self._receipts: list[R | None] = []
        self._uncertain: list[int] = []
        self._failure: Exception | None = None
        self._refused = False

    def run(self, items: Iterable[T]) -> list[R]:
        try:
            for item in items:
                self._add(item)
                while self._full():
                    io.wait(self._oldest())
                if self._failure:
                    break
        except Exception as error:
            self._fail(error)
        self._send_chunk()
        while self._under_way:
            io.wait(self._oldest())
        return self._conclusion()

    async def arun(self, items: Iterable[T] | AsyncIterable[T]) -> list[R]:
        try:
            async for item in items if isinstance(items, AsyncIterable) else _streamed(items):
                self._add(item)
                while self._full():
                    await asyncio.wrap_future(self._oldest())
                if self._failure:
                    break
        except Exception as error:
            self._fail(error)
        self._send_chunk()
        while self._under_way:
            await asyncio.wrap_future(self._oldest())
        return self._conclusion()

    def _add(self, item: T) -> None:
        parcel = self._pack(item)
        self._chunk_bytes += self._producer.check(parcel)
        self._chunk.append(parcel)
        if len(self._chunk) == sqs.MAX_BATCH or self._chunk_bytes > sqs.MAX_BYTES:
            self._send_chunk()

    def _full(self) -> bool:
        return len(self._under_way) >= _CHUNKS_UNDER_WAY or self._bytes_under_way > _BYTES_UNDER_WAY

    def _oldest(self) -> Future[None]:
        future, size = self._under_way.popleft()
        self._bytes_under_way -= size
        return future

    def _send_chunk(self) -> None:
        chunk, first, left = self._chunk, len(self._receipts), len(self._chunk)
        if not chunk:
            return
        future = io.promise()
        self._receipts += [None] * left
        self._under_way.append((future, self._chunk_bytes))
        self._bytes_under_way += self._chunk_bytes
        self._chunk, self._chunk_bytes = [], 0

        def done(index: int, result: Result) -> None:
            nonlocal left
            if isinstance(result, BrokerError):
                self._refused = True
                self._uncertain += [first + index] * result.maybe_applied
                self._fail(failure(chunk[index], result))
            else:
                self._receipts[first + index] = self._receipt(chunk[index], result)
            left -= 1
            if not left:
                future.set_result(None)

        io.call(self._post, chunk, done)

    def _post(self, chunk: list[Parcel], done: Callable[[int, Result], None]) -> None:
        """On the I/O thread, which hears of a refusal first: a FIFO group must get no gap."""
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
