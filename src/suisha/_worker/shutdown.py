"""Says whether the worker is stopping, and by when it must have stopped."""

import asyncio
import contextlib
import math
import threading
import time
from collections import defaultdict, deque
from concurrent.futures import Future, InvalidStateError

from .._core import io
from .._core.errors import ConfigError

TICK = 0.1
"""Seconds between an engine's looks at its leases, its waiting messages and its deadline."""
_FLUSH_TIME = 2
GRACE = 25
"""The default, which is below the 30 seconds that ECS and Kubernetes allow."""
_LONGEST_MARGIN = 60
_RETURN_TIME = 0.25
"""Seconds that are kept back from a budget, so that there is time to return to the caller."""


class Quota:
    """How many more messages a process may start. Any thread may take from it."""

    def __init__(self, size: int) -> None:
        self.size = self.left = size
        self._lock = threading.Lock()

    def take(self, count: int) -> bool:
        """A batch that reaches past the end is let through whole."""
        with self._lock:
            had_room, self.left = self.left > 0, max(self.left - count, 0)
        return had_room


class Shutdown:
    """One engine's shutdown. Any thread may read it, or start it with `stop`.

    Its times are those of `time.monotonic`.
    """

    longest_backoff = longest_window = longest_park = math.inf
    """The longest that a FIFO group's backoff, a batch's window and a wait for a limit may be spent
    in this process. Modes with little time lower them."""
    runs_to_judge_by = 3
    """How many runs of a handler must be known before they are taken to show that the next would
    not finish in time."""
    quota: Quota | None = None
    max_memory: int | None = None
    """The bytes past which this process, or a child that runs its jobs, is replaced."""
    outlasts_sigterm = False
    """Only SIGINT, as a second signal, exits at once."""

    def __init__(self, grace: float) -> None:
        self.grace = grace
        self.stopping = self.ran_out = False
        self.deadline: float | None = None
        self.stopped: Future[None] = io.promise()
        self.flush_time = min(_FLUSH_TIME, grace / 2)
        """How long before the deadline handlers are cancelled, to leave time for last writes."""

    @property
    def cut_off(self) -> float | None:
        """The time at which async handlers are cancelled, or None before there is a deadline."""
        return self.deadline and self.deadline - self.flush_time

    def stop(self, grace: float | None = None) -> None:
        self.deadline = min(self.deadline or math.inf, time.monotonic() + (grace or self.grace))
        self._start_no_more()

    def longest_poll(self) -> float:
        """The most seconds that a poll may wait. A poll that is abandoned still takes messages, so
        none may outlast a shutdown."""
        return self.grace - self.flush_time

    def admits(self, handler: object) -> bool:
        """Whether a run of that handler may start now."""
        return not self.stopping

    def record(self, handler: object, duration: float) -> None:
        """Notes how long a run of that handler took."""

    def _start_no_more(self) -> None:
        self.stopping = True
        with contextlib.suppress(InvalidStateError):
            self.stopped.set_result(None)


class Budget(Shutdown):
    """A shutdown whose deadline is known from the start, and which begins by itself in time to meet
    it."""

    def __init__(self, seconds: float, margin: float | None, grace: float) -> None:
        if margin and margin >= seconds:
            raise ConfigError(
                f"margin={margin:g} leaves no time to start anything in {seconds:g} s."
            )
        super().__init__(grace)
        self.seconds = seconds
        self.flush_time = min(_FLUSH_TIME, seconds / 10)
        end = time.monotonic() + seconds
        self.deadline = self._end = end - min(_RETURN_TIME, seconds / 40)
        margin = min(seconds / 5, _LONGEST_MARGIN) if margin is None else margin
        self._last_start = min(end - margin, self._end - self.flush_time)
        self._durations = defaultdict[object, deque[float]](lambda: deque(maxlen=3))
        io.call(self._set_timer)

    def longest_poll(self) -> float:
        return min(1, self._end - self.flush_time - time.monotonic())

    def admits(self, handler: object) -> bool:
        """Also refuses a handler whose recent runs show that it could not finish in time."""
        now, recent = time.monotonic(), tuple(self._durations[handler])
        needed = min(recent) if len(recent) >= self.runs_to_judge_by else 0
        if now >= self._last_start or now + needed > self._end - self.flush_time:
            self._run_out()
        return not self.stopping

    def record(self, handler: object, duration: float) -> None:
        self._durations[handler].append(duration)

    def _run_out(self) -> None:
        self.ran_out |= not self.stopping
        self._start_no_more()

    def _set_timer(self) -> None:
        wait = self._last_start - time.monotonic()
        timer = asyncio.get_running_loop().call_later(wait, self._run_out)
        self.stopped.add_done_callback(lambda _: io.call(timer.cancel))
