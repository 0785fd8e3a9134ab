"""A task's `rate_limit`, which spaces its starts evenly in each worker."""

import threading

from .._core.sqs import MAX_DELAY

LONGEST_IN_A_SLOT = 1


class RateLimit:
    """Any thread may use it."""

    def __init__(self, per_second: float) -> None:
        self._gap = 1 / per_second
        self._next_start = self._last_turn = 0.0
        self._lock = threading.Lock()

    def wait(self, now: float) -> float:
        """Returns the seconds until the task may start.

        A wait of up to `LONGEST_IN_A_SLOT` is a promise of that start. With a longer one the task
        is to go back to the broker and ask again. Those get turns at the limit's pace, so that a
        backlog returns about as fast as it can run.
        """
        with self._lock:
            if (wait := self._next_start - now) <= LONGEST_IN_A_SLOT:
                self._next_start = max(self._next_start, now) + self._gap
                return max(wait, 0)
            turn = max(self._last_turn + self._gap, self._next_start)
            if turn > now + MAX_DELAY:
                return MAX_DELAY
            self._last_turn = turn
            return turn - now
