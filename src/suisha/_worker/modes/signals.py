"""Waits on the main thread for work that runs elsewhere, and turns a signal into a shutdown."""

import contextlib
import logging
import os
import signal
import threading
import time
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from queue import Empty, SimpleQueue
from typing import Any

from ..._telemetry.logs import span
from ..shutdown import Shutdown

log = logging.getLogger("suisha")

ECHO = 0.1
"""A signal to a process group often arrives twice, because the parent passes it on as well. A
second one within this many seconds is ignored."""
_LOOK_EVERY = 0.1
"""Windows runs signal handlers only between waits."""
_caught: set[signal.Signals] = set()


def wait(work: Future[Any], shutdown: Shutdown) -> int | None:
    """Waits until the work ends or the deadline comes, even if a handler blocks its loop.

    Returns the signal that was caught, if any.
    """
    caught = None
    inbox: SimpleQueue[int] = SimpleQueue()  # The one queue that a signal handler can safely use.
    work.add_done_callback(lambda _: inbox.put(0))
    with _catching(inbox.put, shutdown.outlasts_sigterm):
        while not work.done():
            left = shutdown.deadline - time.monotonic() if shutdown.deadline else _LOOK_EVERY
            if left <= 0:
                break
            with contextlib.suppress(Empty):
                if number := inbox.get(timeout=min(left, _LOOK_EVERY)):
                    caught = number
                    shutdown.stop()
                    log.info(
                        "%s: stopping within %s. %s exits at once.",
                        *(signal.Signals(number).name, span(shutdown.grace)),
                        "Ctrl-C" if shutdown.outlasts_sigterm else "A second signal",
                    )
    return caught


@contextlib.contextmanager
def _catching(on_first: Callable[[int], None], outlasts_sigterm: bool) -> Iterator[None]:
    first_at: float | None = None

    def caught(number: int, _frame: object) -> None:
        nonlocal first_at
        if first_at is None:
            first_at = time.monotonic()
            on_first(number)
        elif outlasts_sigterm and number == signal.SIGTERM:
            return
        elif time.monotonic() > first_at + ECHO:
            os._exit(128 + number)

    on_main = threading.current_thread() is threading.main_thread()
    numbers = (signal.SIGINT, signal.SIGTERM) if on_main else ()
    previous = {number: signal.signal(number, caught) for number in numbers}
    _caught.update(numbers)
    try:
        yield
    finally:
        _caught.difference_update(numbers)
        for number, handler in previous.items():
            signal.signal(number, handler)


def _restore_in_child() -> None:
    """Gives a forked child the default signal handlers back. Otherwise it would ignore SIGTERM, and
    the job that tries to terminate it would hang."""
    while _caught:
        number = _caught.pop()
        is_interrupt = number == signal.SIGINT
        signal.signal(number, signal.default_int_handler if is_interrupt else signal.SIG_DFL)


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_restore_in_child)
