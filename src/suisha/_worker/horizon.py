"""Whether a worker is stopping, and by when it must have."""

import contextlib
import time
from concurrent.futures import Future, InvalidStateError

from .._core import io

_FLUSH_TIME = 2


class Horizon:
    """Any thread may read it, or stop it. Times are `time.monotonic`'s."""

    def __init__(self, grace: float) -> None:
        self.grace = grace
        self.stopping = False
        self.deadline: float | None = None
        self.stopped: Future[None] = io.promise()
        self.flush_time = min(_FLUSH_TIME, grace / 2)
        """How long before the deadline handlers are cancelled, to leave time for last writes."""

    @property
    def cut_off(self) -> float | None:
        """When handlers are cancelled."""
        return self.deadline and self.deadline - self.flush_time

    def stop(self) -> None:
        if self.deadline is None:
            self.deadline = time.monotonic() + self.grace
        self.stopping = True
        with contextlib.suppress(InvalidStateError):
            self.stopped.set_result(None)

    def longest_poll(self) -> float:
        """An abandoned poll still takes messages, so none may outlast a shutdown."""
        return self.grace - self.flush_time

    def allows(self, wait: float) -> bool:
        """Whether something could still be started after that wait."""
        return not self.stopping
