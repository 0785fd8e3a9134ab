"""The I/O thread: one for each process, whose event loop owns every socket and timer."""

import asyncio
import contextlib
import contextvars
import os
import sys
import threading
import weakref
from collections.abc import Callable, Coroutine
from concurrent.futures import Future
from typing import Any, Generic, TypeVar

from .errors import ConfigError, SuishaError

T = TypeVar("T")

sleep = asyncio.sleep
"""The real sleep. Users' tests may patch `asyncio.sleep`, which would make Suisha's loops spin."""

_IO_THREAD = "suisha-io"
_CLEAN_UP_TIME = 20
_made: "weakref.WeakSet[PerProcess[Any]]" = weakref.WeakSet()
_making = threading.RLock()
_stopped: "weakref.WeakSet[asyncio.AbstractEventLoop]" = weakref.WeakSet()


class PerProcess(Generic[T]):
    """A value that is made on first use, and made again in a forked child."""

    def __init__(self, make: Callable[[], T]) -> None:
        self._make = make
        self.existing: T | None = None

    def get(self) -> T:
        if self.existing is None:
            with _making:
                if self.existing is None:
                    self.existing = self._make()
                    _made.add(self)
        return self.existing


def _abandon_inherited() -> None:
    """In a forked child, leak what the parent made, so that it is never closed.

    Closing an inherited socket, even in a finalizer at exit, would take it out of the epoll set
    that parent and child share, and the parent would wait on it in vain.
    """
    global _making
    _making = threading.RLock()
    for holder in list(_made):
        import ctypes

        _made.discard(holder)
        ctypes.pythonapi.Py_IncRef(ctypes.py_object(holder.existing))
        holder.existing = None


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_abandon_inherited)


def start_loop(name: str) -> asyncio.AbstractEventLoop:
    """Start an event loop on a daemon thread. Only `stop_loop` ends it."""
    monkey = sys.modules.get("gevent.monkey")
    if monkey and monkey.is_module_patched("threading"):
        raise ConfigError(
            "gevent has patched threading, and Suisha needs real threads. "
            "Use threads or asyncio in this process, such as gunicorn's gthread worker."
        )
    try:
        from uvloop import new_event_loop
    except ImportError:
        from asyncio import new_event_loop  # type: ignore[assignment]
    loop = new_event_loop()

    def serve() -> None:
        # On the way out the runner ends what is left. That takes a new thread, which early
        # releases of Python 3.12 refuse while the program exits.
        with contextlib.suppress(RuntimeError), asyncio.Runner(loop_factory=lambda: loop):
            while loop not in _stopped:
                # A task's sys.exit() also escapes from the loop. Whoever awaits the task gets it.
                with contextlib.suppress(SystemExit, KeyboardInterrupt):
                    loop.run_forever()

    threading.Thread(target=serve, name=name, daemon=True).start()
    return loop


def stop_loop(loop: asyncio.AbstractEventLoop) -> None:
    """Stop a loop, from any thread.

    A handler's own `loop.stop()` is ignored, since it would leave the other handlers stuck.
    """

    def stop() -> None:
        _stopped.add(loop)
        loop.stop()

    with contextlib.suppress(RuntimeError):  # It is closed already.
        loop.call_soon_threadsafe(stop)


_loop = PerProcess(lambda: start_loop(_IO_THREAD))


def started() -> bool:
    return _loop.existing is not None


def call(function: Callable[..., object], *args: object) -> None:
    """Have the I/O thread call a function, free of the caller's context variables."""
    _loop.get().call_soon_threadsafe(function, *args, context=contextvars.Context())


def submit(
    coroutine: Coroutine[Any, Any, T], loop: asyncio.AbstractEventLoop | None = None
) -> Future[T]:
    """Run a coroutine on the I/O thread, or on `loop` if one is given."""
    return contextvars.Context().run(
        asyncio.run_coroutine_threadsafe, coroutine, loop or _loop.get()
    )


def is_here() -> bool:
    """Return whether the caller is on the I/O thread."""
    return threading.current_thread().name == _IO_THREAD


def wait(future: Future[T]) -> T:
    if is_here():
        raise SuishaError("Suisha's I/O thread cannot wait for itself.")
    return future.result()


def block(coroutine: Coroutine[Any, Any, T]) -> T:
    """Is a cheaper `wait(submit(coroutine))`, for a thread that is never interrupted."""
    ended, tasks = threading.Lock(), list[asyncio.Task[T]]()

    def start() -> None:
        tasks.append(asyncio.ensure_future(coroutine))
        tasks[0].add_done_callback(lambda _: ended.release())

    ended.acquire()
    call(start)
    ended.acquire()
    return tasks[0].result()


def run(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine on the I/O thread, and wait for its result.

    An interrupt cancels the coroutine, and waits for its clean-up.
    """
    ended = threading.Event()

    async def watched() -> T:
        try:
            return await coroutine
        finally:
            ended.set()

    future = submit(watched())
    try:
        return wait(future)
    finally:
        if future.cancel():
            ended.wait(_CLEAN_UP_TIME)


async def arun(coroutine: Coroutine[Any, Any, T]) -> T:
    return await asyncio.wrap_future(submit(coroutine))


def promise() -> Future[Any]:
    """Return a future that cannot be cancelled, so its work goes on if its waiter is cancelled."""
    future: Future[Any] = Future()
    future.set_running_or_notify_cancel()
    return future


def kept() -> Future[None]:
    """Return a future that is already done."""
    future = promise()
    future.set_result(None)
    return future


def fulfil(future: Future[T], function: Callable[[], T]) -> None:
    """Call the function, and put its result or its exception in the future."""
    try:
        future.set_result(function())
    except BaseException as error:
        future.set_exception(error)


def offload(function: Callable[[], T]) -> asyncio.Future[T]:
    """Make a rare blocking call on a thread of its own.

    Unlike an executor's, that thread cannot hold up the program's exit.
    """
    future = promise()
    try:
        threading.Thread(
            target=fulfil, args=(future, function), name="suisha-blocking", daemon=True
        ).start()
    except RuntimeError:  # Early releases of Python 3.12 refuse while the program exits.
        fulfil(future, function)
    return asyncio.wrap_future(future)
