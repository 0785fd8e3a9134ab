"""Calls the `on` hooks. They run in the background, in order, on a thread of their own."""

import asyncio
import contextlib
import inspect
import logging
import sys
import threading
from collections.abc import Awaitable, Callable, Mapping, Sequence
from concurrent.futures import Future
from contextvars import ContextVar
from functools import partial
from typing import Any, Literal, Protocol

from msgspec import Struct

from .._core import forks, io
from .._core.errors import SuishaError
from .._core.threads import Threads

log = logging.getLogger("suisha")

EventName = Literal[
    "queued", "scheduled", "processing", "retrying", "success", "failed", "cancelled",
    "broker_error",
]  # fmt: skip

_MAX_BEHIND = 50_000
_MAX_TEXT_BEHIND = 2**26
"""How many characters of arguments, headers and results may wait for the hooks."""
_in_hook = ContextVar("suisha.in_hook", default=False)


class Event(Struct, frozen=True, kw_only=True):
    """Something that happened to a job or message, as an `@app.on` hook receives it.

    A `broker_error` event has only its `status` and `error`.
    """

    status: EventName
    id: str = ""
    name: str = ""
    queue: str = ""
    attempt: int = 0
    duration: float | None = None
    """How many seconds the handler ran, or None if it has not run yet."""
    error: BaseException | None = None
    arguments: Any = None
    """A job's arguments by name, or a message's body, as JSON values and redacted. It is None if
    this process has no handler to say what must be redacted."""
    headers: Mapping[str, str] = {}
    """The headers that the job was enqueued with."""
    result: Any = None
    """In a `success` event, what the job returned, as its record shows it."""

    def __hash__(self) -> int:
        """The fields that hold JSON values cannot be hashed."""
        return hash((self.status, self.id, self.attempt))


class Details(Protocol):
    """An event's arguments, headers and result, which are decoded only on the hooks' thread."""

    @property
    def size(self) -> int: ...

    def added_to(self, event: Event) -> Event: ...


Hook = Callable[[Event], object]


class Events:
    """Queues events and delivers them to an app's hooks."""

    def __init__(self, hooks: Mapping[str, Sequence[Hook]]) -> None:
        self.hooks = hooks
        """Test `status in hooks` before making an event: most apps want few or none."""
        self.loops: list[asyncio.AbstractEventLoop] = []
        """Where async handlers run now. Async hooks run there too, to share their resources."""
        self.overdue = False
        """A worker's deadline has passed, so the program's exit is not to wait for hooks again."""
        self._thread = Threads("suisha-events")
        self._room = threading.Semaphore(_MAX_BEHIND)
        self._text_behind, self._counting = 0, threading.Lock()
        self._used = self._dropping = False
        self._own_loop = io.PerProcess(partial(io.start_loop, "suisha-hooks"))

    def emit(self, event: Event, details: Details | None = None) -> None:
        """Queue an event for its hooks. If they are too far behind, it is skipped."""
        if event.status not in self.hooks or not self._take_room():
            return
        size = details.size if details else 0
        with self._counting:
            if self._text_behind > _MAX_TEXT_BEHIND:
                details, size = None, 0
            self._text_behind += size
        self._thread.put(partial(self._deliver, event, details, size))

    def defer(self, work: Callable[[], None]) -> None:
        """Queue some other reporting that runs the user's code, on the same terms as an event."""
        if self._take_room():
            self._thread.put(self._room.release)
            self._thread.put(work)

    def flushed(self) -> Future[None]:
        """Return a future that is done when the hooks, and Sentry, have had everything so far."""
        if "sentry_sdk" in sys.modules:
            from . import sentry

            if self._used or sentry.is_owed():
                return self._thread.submit(sentry.flush)
        return self._thread.submit(lambda: None) if self._used else io.kept()

    def leave_behind(self) -> None:
        """Give later events a new thread, so that they do not wait for a hook that is stuck."""
        stuck, self._thread, self._used = self._thread, Threads("suisha-events"), False
        stuck.close()

    def refuse_inside_hook(self) -> None:
        if _in_hook.get():
            raise SuishaError("A hook cannot flush or close its app: it would wait for itself.")

    def refuse_to_block_hooks(self) -> None:
        """Raise if blocking here would stop the event loop that async hooks need."""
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
            io.stop_loop(loop)

    def _take_room(self) -> bool:
        if has_room := self._room.acquire(blocking=False):
            self._used = True
        elif not self._dropping:
            self._dropping = True
            log.error("Hooks are %d events behind, so events are being skipped.", _MAX_BEHIND)
        return has_room

    def _deliver(self, event: Event, details: Details | None, size: int) -> None:
        _in_hook.set(True)
        self._room.release()
        with self._counting:
            self._text_behind -= size
        event = details.added_to(event) if details else event
        for hook in self.hooks[event.status]:
            if (error := self._call(hook, event)) is not None:
                name = getattr(hook, "__qualname__", type(hook).__qualname__)
                with contextlib.suppress(Exception):  # Printing a traceback runs the error's code.
                    raised = type(error), error, error.__traceback__
                    log.error('The "%s" hook %s failed.', event.status, name, exc_info=raised)

    def _call(self, hook: Hook, event: Event) -> BaseException | None:
        depth = forks.depth
        try:
            result: Any = hook(event)
            forks.exit_if_forked(depth)
            return self._await(result) if issubclass(type(result), Awaitable) else None
        except BaseException as error:
            forks.exit_if_forked(depth, error)
            return error

    def _await(self, result: Awaitable[object]) -> BaseException | None:
        async def run() -> BaseException | None:
            """Return the hook's error, since a `sys.exit` raised in a task would stop the loop."""
            _in_hook.set(True)
            depth, failure = forks.depth, None
            try:
                await result
            except BaseException as error:
                failure = error
            forks.exit_if_forked(depth, failure)
            return failure

        loop = next(reversed(self.loops), None) or self._own_loop.get()
        future = io.submit(run(), loop)
        while not loop.is_closed():  # A closed loop would never resolve the future.
            try:
                future.exception(timeout=1)
            except TimeoutError:
                continue
            return future.result()
        return None
