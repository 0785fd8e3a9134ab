"""The stream that a program reads, in its own loop, sync or async."""

import asyncio
import concurrent.futures
import contextlib
from collections import deque
from collections.abc import Callable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future
from functools import partial
from typing import Any, Generic, Self, TypeVar

from ..._core import io
from ..._core.batcher import PATIENCE
from ..._core.errors import SuishaError
from ..._core.message import Message
from ..._core.outcomes import DONE, HAND_BACK
from ..._core.specs import Plan
from ..._core.sqs import MAX_WAIT
from ..call import Input
from ..execution import decoding
from ..inflight import InFlight
from ..queue.receiver import SHORT_WAIT
from ..services import Services
from ..shutdown import Shutdown
from .stream_engine import StreamEngine

T_co = TypeVar("T_co", covariant=True)


class Stream(Generic[T_co]):
    """A queue's messages, read at the program's own pace. `app.stream()` makes one.

    Open it with `with` or `async with`, and iterate over it. It can be opened only once.
    """

    def __init__(self, prepare: Callable[[], tuple[Plan, Services]], limit: int) -> None:
        self._prepare = prepare
        self._limit = limit
        self._shutdown = Shutdown(MAX_WAIT + SHORT_WAIT)
        self._opened: StreamEngine | None = None
        self._stopped = False
        self._decoded: deque[Message[Any]] = deque()

    def stop(self) -> None:
        """End the iteration, from any thread or a signal handler.

        What has been read can still be settled, until the block is left.
        """
        self._stopped = True
        if self._opened:
            self._opened.end_reading()

    def __enter__(self) -> Self:
        with self._opening() as started:
            concurrent.futures.wait(started, PATIENCE, FIRST_COMPLETED)
        return self

    async def __aenter__(self) -> Self:
        with self._opening() as started:
            awaitable = [asyncio.wrap_future(future) for future in started]
            try:
                await asyncio.wait(awaitable, timeout=PATIENCE, return_when=FIRST_COMPLETED)
            finally:
                for each in awaitable:
                    _ = each.cancel() or each.exception()
        return self

    def __exit__(self, *_: object) -> None:
        self._shutdown.stop()
        io.wait(self._engine.closed)

    async def __aexit__(self, *_: object) -> None:
        self._shutdown.stop()
        await asyncio.wrap_future(self._engine.closed)

    def __iter__(self) -> Self:
        return self

    def __aiter__(self) -> Self:
        return self

    def __next__(self) -> Message[T_co]:
        while isinstance(found := self._next(), Future):
            try:
                io.wait(found)
            finally:
                found.cancel()
        if found is None:
            raise StopIteration
        return found

    async def __anext__(self) -> Message[T_co]:
        while isinstance(found := self._next(), Future):
            await asyncio.wrap_future(found)
        if found is None:
            raise StopAsyncIteration
        return found

    @property
    def _engine(self) -> StreamEngine:
        if self._opened is None:
            raise SuishaError("Open the stream first: with app.stream(...) as stream.")
        return self._opened

    @contextlib.contextmanager
    def _opening(self) -> Iterator[list[Future[None]]]:
        """Starts the engine, and yields two futures. One resolves if the start succeeds, and the
        other if it fails."""
        if self._opened:
            raise SuishaError("A stream opens once. Call app.stream() again for a new one.")
        engine = self._opened = StreamEngine(*self._prepare(), self._limit, self._shutdown)
        io.submit(engine.run())
        try:
            yield [engine.ready, engine.closed]
        except BaseException:
            self._shutdown.stop()
            raise
        if engine.closed.done():
            engine.closed.result()

    def _next(self) -> Message[T_co] | Future[None] | None:
        """Takes the next message without waiting. None is ever taken during a wait, so a reader
        that is cancelled loses none."""
        engine = self._engine
        while not (self._stopped or self._shutdown.stopping):
            with contextlib.suppress(IndexError):
                return self._decoded.popleft()
            held = engine.take()
            if not isinstance(held, InFlight):
                return held
            reason = HAND_BACK if held.lost or held.settled else held.outcome
            if type(records := reason or decoding.records_of(held)) is not list:
                engine.settle(Input(held), records)  # type: ignore[arg-type]
                continue
            for record in records:
                record._tell = partial(_settle_if_whole, engine, Input(held, records))
            self._decoded += records
        return None


def _settle_if_whole(engine: StreamEngine, message: Input) -> None:
    if all(record._verdict for record in message.records):
        engine.settle(message, DONE)
