"""Hooks on what happens to jobs. They run behind the work, in order, on a thread of their own."""

import asyncio
import inspect
import logging
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Literal

from msgspec import Struct

from .._core import io
from .._core.errors import SuishaError
from .._core.threads import Threads

log = logging.getLogger("suisha")

EventName = Literal[
    "queued", "scheduled", "processing", "retrying", "success", "failed", "cancelled",
    "broker_error",
]  # fmt: skip

_MAX_BEHIND = 50_000
_in_hook = ContextVar("suisha.in_hook", default=False)


class Event(Struct, frozen=True, kw_only=True):
    """What an `on` hook is given. A `broker_error` has only its `error`."""

    status: EventName
    id: str = ""
    name: str = ""
    queue: str = ""
    attempt: int = 0
    duration: float | None = None
    """Seconds that the handler ran, once it has."""
    error: BaseException | None = None


Hook = Callable[[Event], object]


class Events:
    def __init__(self, hooks: Mapping[str, Sequence[Hook]]) -> None:
        self.hooks = hooks
        """Test `status in hooks` before making an event: most apps want few or none."""
        self.loops: list[asyncio.AbstractEventLoop] = []
        """Where async handlers run now. Async hooks run there too, to share their resources."""
        self.overdue = False
        """A worker's deadline has passed, so the program's exit is not to wait for hooks again."""
        self._thread = Threads("suisha-events")
        self._room = threading.Semaphore(_MAX_BEHIND)
        self._used = self._dropping = False
        self._own_loop = io.PerProcess(partial(io.start_loop, "suisha-hooks"))

    def emit(self, event: Event) -> None:
        if event.status not in self.hooks:
            return
        if self._room.acquire(blocking=False):
            self._used = True
            self._thread.put(partial(self._deliver, event))
        elif not self._dropping:
            self._dropping = True
            log.error("Hooks are %d events behind, so events are being skipped.", _MAX_BEHIND)

    def flushed(self) -> Future[None]:
        """Resolves when the hooks have seen every event so far."""
        return self._thread.submit(lambda: None) if self._used else io.kept()

    def leave_behind(self) -> None:
        """Later events get a new thread, and do not wait for a hook that is stuck."""
        stuck, self._thread, self._used = self._thread, Threads("suisha-events"), False
        stuck.close()

    def refuse_inside_hook(self) -> None:
        if _in_hook.get():
            raise SuishaError("A hook cannot flush or close its app: it would wait for itself.")

    def refuse_to_block_hooks(self) -> None:
        hooks = (hook for each in self.hooks.values() for hook in each)
        if asyncio._get_running_loop() in self.loops and any(
            map(inspect.iscoroutinefunction, hooks)
        ):
            raise SuishaError("Async hooks need this loop. Await app.aflush() or app.aclose().")

    def close(self) -> None:
        self._used = False
        self._thread.close()
        if loop := self._own_loop.existing:
            self._own_loop.existing = None
            loop.call_soon_threadsafe(loop.stop)

    def _deliver(self, event: Event) -> None:
        _in_hook.set(True)
        for hook in self.hooks[event.status]:
            try:
                result = hook(event)
                if inspect.isawaitable(result):
                    self._await(result)
            except BaseException:
                name = getattr(hook, "__qualname__", hook)
                log.exception('The "%s" hook %s failed.', event.status, name)
        self._room.release()

    def _await(self, result: Awaitable[object]) -> None:
        async def run() -> None:
            _in_hook.set(True)
            await result

        loop = next(reversed(self.loops), None) or self._own_loop.get()
        future = io.submit(run(), loop)
        while not loop.is_closed():  # A closed loop would never resolve the future.
            try:
                future.exception(timeout=1)
            except TimeoutError:
                continue
            return future.result()
        return None
