"""Every call to the store: with a deadline, and failing at once while the store is known down."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Generic, TypeVar

from .._core.errors import StoreError, describe
from .._core.outage import log
from .protocol import Store

T = TypeVar("T")
R = TypeVar("R")

_TIMEOUT = 3
_PROBE_EVERY = 1
_MOST_AT_ONCE = 500


class Link:
    """Lives on the I/O thread. It reports an outage once, and its end once."""

    def __init__(self, store: Store) -> None:
        self.store = store
        self.failure: StoreError | None = None
        self._probe_at = 0.0

    @property
    def is_down(self) -> bool:
        """And it is too soon to try again."""
        return self.failure is not None and time.monotonic() < self._probe_at

    async def ask(self, call: Callable[[Store], Awaitable[T]], *, insist: bool = False) -> T:
        """To `insist` is for a person who is waiting: it always tries, and logs nothing."""
        if self.failure and not insist:
            if self.is_down:
                raise StoreError(str(self.failure))
            self._probe_at = time.monotonic() + _TIMEOUT
        try:
            async with asyncio.timeout(_TIMEOUT):
                answer = await call(self.store)
        except Exception as error:
            failure = self._explained(error)
            if not insist:
                self._failed(failure)
            raise failure from error.__cause__
        if self.failure:
            self.failure = None
            log.warning("The store has recovered.")
        return answer

    def _explained(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            return error
        late = isinstance(error, TimeoutError)
        what = f"did not answer within {_TIMEOUT} s." if late else f"failed: {describe(error)}"
        return StoreError(f"{self.store.whereabouts()} {what}")

    def _failed(self, failure: StoreError) -> None:
        if not self.failure:
            log.warning(
                "The store is failing. Work goes on, but what needs once or a limit waits. %s",
                failure,
            )
        self.failure, self._probe_at = failure, time.monotonic() + _PROBE_EVERY


class Pooled(Generic[T, R]):
    """Calls of one kind, which share a request with those that come while another is out."""

    def __init__(
        self, link: Link, call: Callable[[Store, list[T]], Awaitable[Sequence[R] | None]]
    ) -> None:
        self._link = link
        self._call = call
        self._waiting: list[tuple[T, asyncio.Future[R]]] = []
        self._task: asyncio.Task[None] | None = None

    def __call__(self, item: T) -> asyncio.Future[R]:
        future: asyncio.Future[R] = asyncio.get_running_loop().create_future()
        self._waiting.append((item, future))
        self._task = self._task or asyncio.create_task(self._serve())
        return future

    async def _serve(self) -> None:
        while batch := self._waiting[:_MOST_AT_ONCE]:
            del self._waiting[:_MOST_AT_ONCE]
            await self._send(batch)
        self._task = None

    async def _send(self, batch: list[tuple[T, asyncio.Future[R]]]) -> None:
        items, failure = [item for item, _ in batch], None
        try:
            answers = await self._link.ask(lambda store: self._call(store, items))
        except StoreError as error:
            failure = str(error)
        for position, (_, future) in enumerate(batch):
            if future.cancelled():
                continue
            if failure:
                future.set_exception(StoreError(failure))
            else:
                future.set_result(answers[position] if answers else None)  # type: ignore[arg-type]
