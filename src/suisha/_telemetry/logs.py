"""Where log lines are written, and the wording that they share."""

import logging
import os
import threading
import traceback
from concurrent.futures import Future
from functools import partial
from types import TracebackType

from .._core import io
from .._core.threads import Threads

JOB_FIELDS = ("id", "name", "queue", "attempt")
"""What labels a job's log lines."""

_MAX_BEHIND = 10_000
_OWN_CODE = os.path.join(os.path.dirname(os.path.dirname(__file__)), "")


class _Writer:
    """Handles the I/O thread's records, so that a slow log handler cannot stall lease renewal."""

    def __init__(self) -> None:
        self.thread = Threads("suisha-log")
        self._room = threading.Semaphore(_MAX_BEHIND)
        self._skipped = 0

    def put(self, record: logging.LogRecord) -> None:
        if self._room.acquire(blocking=False):
            try:
                self.thread.put(partial(self._write, record, self._skipped))
            except RuntimeError:  # Early releases of Python 3.12 start no thread during the exit.
                log.callHandlers(record)
            self._skipped = 0
        else:
            self._skipped += 1

    def _write(self, record: logging.LogRecord, skipped: int) -> None:
        self._room.release()
        try:
            if skipped:
                log.error("Logging fell behind, so %d lines were skipped.", skipped)
            log.handle(record)
        except Exception:  # A log handler failed, so the error cannot be logged.
            traceback.print_exc()


def _unless_on_io_thread(record: logging.LogRecord) -> bool:
    if on_io_thread := io.is_here():
        _writer.get().put(record)
    return not on_io_thread


_writer = io.PerProcess(_Writer)
log = logging.getLogger("suisha")
log.addFilter(_unless_on_io_thread)
_unused_logger = logging.getLogger("suisha.unused")


def undo_disabling() -> bool:
    """Turn Suisha's logger back on if a configuration disabled it, and return whether one had.

    By default, `dictConfig` and `fileConfig` disable every logger that already exists, which would
    hide even a dead letter. An unused logger that no configuration names shows when that happened.
    """
    if was_disabled := _unused_logger.disabled:
        log.disabled = _unused_logger.disabled = False
    return was_disabled


def flushed() -> Future[None]:
    """Return a future that is done when every line so far has been written."""
    return _writer.existing.thread.submit(lambda: None) if _writer.existing else io.kept()


def users_traceback(
    error: BaseException | None,
) -> tuple[type[BaseException], BaseException, TracebackType] | None:
    """Return an `exc_info` that starts at the user's first frame, or None if there is none."""
    frames = None if error is None else error.__traceback__
    while frames and _is_own(frames.tb_frame.f_code.co_filename):
        frames = frames.tb_next
    return (type(error), error, frames) if error is not None and frames else None


def _is_own(filename: str) -> bool:
    return filename.startswith(_OWN_CODE) and not filename.endswith("demo_shop.py")


def span(seconds: float) -> str:
    """Return a duration in words, such as "30 s" or "5 min"."""
    if seconds < 120:
        return f"{round(seconds, 1):g} s"
    return f"{seconds / 60:.0f} min" if seconds < 7200 else f"{seconds / 3600:.0f} h"


def one_line(text: str, most: int = 300) -> str:
    """Shorten and escape untrusted text, so that it cannot forge a log line or steer a terminal."""
    cut = text if len(text) <= most else text[: most - 1] + "…"
    return cut if cut.isprintable() else repr(cut)[1:-1]
