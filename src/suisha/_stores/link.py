"""Gives each call to the store a deadline, and fails at once while the store is down."""

import asyncio
import time
from collections.abc import Awaitable, Callable, Sequence
from typing import Final, Generic, TypeVar

from .._core.errors import StoreError, describe
from .._core.outage import log
from .protocol import Role, WritesRefused
from .workflows import Store

T = TypeVar("T")
R = TypeVar("R")
S_co = TypeVar("S_co", bound=Role, covariant=True)

_TIMEOUT = 3
_PROBE_EVERY = 1
_QUIET = 5
"""A full store accepts a small write now and then, so recovery takes this long with no failure."""
_MOST_AT_ONCE = 500


class Link(Generic[S_co]):
    """Calls the store from the I/O thread, and logs an outage once and its end once.

    Only a write shows that an outage is over, since a store that is full can still be read.
    """

    def __init__(self, store: S_co) -> None:
        self.store: Final = store
        self.failure: StoreError | None = None
        self._probe_at = 0.0
        self._is_loaded = False
        self._reported: StoreError | None = None
        """The failure that was logged. It is cleared when the recovery is logged."""
        self._writes_at_failure = 0
        self._all_clear: asyncio.TimerHandle | None = None

    @property
    def is_down(self) -> bool:
        """Whether the last call failed, and it is too soon to try again."""
        return self.failure is not None and time.monotonic() < self._probe_at

    async def ask(self, call: Callable[[S_co], Awaitable[T]], *, insist: bool = False) -> T:
        """Call the store, and raise `StoreError` on any failure.

        Pass `insist` when a person is waiting: the call is then always tried, and a failure is not
        logged.
        """
        # A refusal comes at once, so it is no reason to hold back the calls that still work.
        if self.failure and not insist and not isinstance(self.failure, WritesRefused):
            if self.is_down:
                raise StoreError(str(self.failure))
            self._probe_at = time.monotonic() + _TIMEOUT
        try:
            if not self._is_loaded:  # On a busy machine an import alone can outlast the deadline.
                await self.store.load()
                self._is_loaded = True
            async with asyncio.timeout(_TIMEOUT):
                answer = await call(self.store)
        except Exception as error:
            failure = self._explained(error)
            if not insist:
                self._failed(failure)
            raise failure from error.__cause__
        if self._reported:
            self._succeeded()
        return answer

    def _explained(self, error: Exception) -> StoreError:
        if isinstance(error, StoreError):
            return error
        late = isinstance(error, TimeoutError)
        what = f"did not answer within {_TIMEOUT} s." if late else f"failed: {describe(error)}"
        return StoreError(f"{self.store.whereabouts()} {what}")

    def _failed(self, failure: StoreError) -> None:
        if self._all_clear:
            self._all_clear.cancel()
            self._all_clear = None
        # A store that comes back full, or as a replica, has a new cause that is worth logging.
        is_refusal = isinstance(failure, WritesRefused)
        if not self._reported or (is_refusal and not isinstance(self._reported, WritesRefused)):
            self._reported = failure
            log.warning(
                "The store is failing. Work goes on, but what needs once or a limit waits. %s",
                failure,
            )
        self.failure, self._probe_at = failure, time.monotonic() + _PROBE_EVERY
        self._writes_at_failure = self.store.writes

    def _succeeded(self) -> None:
        has_written = self.store.writes > self._writes_at_failure
        if has_written or not isinstance(self.failure, WritesRefused):
            self.failure = None
        if has_written and not isinstance(self._reported, WritesRefused):
            self._recovered()
        elif has_written and not self._all_clear:
            self._all_clear = asyncio.get_running_loop().call_later(_QUIET, self._recovered)

    def _recovered(self) -> None:
        self._reported = self._all_clear = None
        log.warning("The store has recovered.")


class Pooled(Generic[T, R]):
    """Batches calls of one kind. Those that arrive during a request share the next request."""

    def __init__(
        self,
        link: Link[Store],
        call: Callable[[Store, list[T]], Awaitable[Sequence[R] | None]],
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
