"""The state of a circuit breaker in this process."""

import logging
import threading
from collections.abc import Callable

from ..._core import sqs
from ..._core.outcomes import DONE, Kind, Outcome, Verdict
from ..._core.retry import Reject, Snooze
from ..._core.specs import BreakerSpec
from ..._telemetry.logs import span

log = logging.getLogger("suisha")

_LEAST_WAIT = 1


class Circuit:
    """Any thread may use it. A run is whatever object stands for one, until it has ended."""

    def __init__(self, breaker: BreakerSpec, now: Callable[[], float]) -> None:
        self._breaker, self._now = breaker, now
        self._lock = threading.Lock()
        self._failures = 0
        self._open_until: float | None = None
        self._opened_at = 0.0
        self._trial: object = None

    @property
    def holds_back(self) -> bool:
        return self._open_until is not None and bool(self._trial or self._now() < self._open_until)

    def refusal(self) -> Outcome | None:
        if not self.holds_back:
            return None
        now = self._now()
        # Each wait may cost a receive, which a redrive policy counts, so they grow with the outage.
        least = min(max((now - self._opened_at) / 4, _LEAST_WAIT), sqs.MAX_DELAY)
        delay = max((self._open_until or 0) - now, least)
        return Outcome(Kind.WAIT, delay, cause=("breaker", self._breaker.name))

    def start(self, run: object) -> Outcome | None:
        """Returns the refusal, or lets the run start. After a cooling, that is the trial."""
        with self._lock:
            if not (refusal := self.refusal()) and self._open_until is not None:
                self._trial = run
        return refusal

    def end(self, run: object, ending: Verdict | None) -> None:
        """`ending` is None if the handler was not called after all."""
        breaker, error = self._breaker, ending.error if type(ending) is Outcome else ending
        kind = type(error)
        has_failed = issubclass(kind, breaker.on) and not issubclass(kind, Snooze | Reject)
        with self._lock:
            is_trial = self._trial is run
            self._trial = None if is_trial else self._trial
            if self._open_until is not None and not is_trial:
                return  # It began before the breaker opened, and so says nothing of now.
            if ending is DONE:
                self._failures, self._open_until = 0, None
            elif has_failed:
                self._failures += 1
                if self._failures == breaker.failures:
                    self._opened_at = self._now()
                if self._failures >= breaker.failures:
                    self._open_until = self._now() + breaker.cool
        if is_trial and ending is DONE:
            log.warning('Breaker "%s" has closed, since its trial succeeded.', breaker.name)
        elif has_failed and self._failures == breaker.failures:
            log.warning(
                'Breaker "%s" has opened after %d failures in a row. It holds its messages back, '
                "and tries one every %s.",
                *(breaker.name, breaker.failures, span(breaker.cool)),
            )
