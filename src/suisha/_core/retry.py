"""How a handler's failures are treated: its retry policy, and the two ways to overrule it."""

import logging
from dataclasses import dataclass

from . import checks
from .checks import Duration
from .errors import ConfigError, SuishaError

Kinds = type[BaseException] | tuple[type[BaseException], ...]


@dataclass(frozen=True, init=False)
class Retry:
    """A retry policy. `attempts` counts all runs, including the first.

    The wait after failure n is `min(delay * factor**(n-1), max_delay)`, shortened at random by up
    to the fraction `jitter`. An exception that is not an instance of `on` dead-letters the message
    at once.
    """

    attempts: int
    delay: float
    factor: float
    max_delay: float
    jitter: float
    on: Kinds

    def __init__(
        self,
        *,
        attempts: int = 6,
        delay: Duration = 30,
        factor: float = 2,
        max_delay: Duration = 900,
        jitter: float = 0.2,
        on: Kinds = Exception,
    ) -> None:
        if not isinstance(factor, int | float) or not factor >= 1:
            raise ConfigError(f"factor={factor!r} must be a number of 1 or more.")
        if not isinstance(jitter, int | float) or not 0 <= jitter <= 1:
            raise ConfigError(f"jitter={jitter!r} must be a number from 0 to 1.")
        vars(self).update(
            attempts=checks.count("attempts", attempts),
            delay=checks.seconds("delay", delay),
            factor=factor,
            max_delay=checks.seconds("max_delay", max_delay),
            jitter=jitter,
            on=checked_kinds(on),
        )
        if self.delay > self.max_delay == 900:
            logging.getLogger("suisha").warning(
                "Retry(delay=%g) will wait only 900 s, its max_delay. Raise that too.", self.delay
            )


def checked_kinds(on: Kinds) -> Kinds:
    for kind in on if isinstance(on, tuple) else (on,):
        if not (isinstance(kind, type) and issubclass(kind, BaseException)):
            raise ConfigError(f"on={on!r} must be an exception class or a tuple of them.")
    return on


def backoff(retry: Retry, failures: int, chance: float) -> float:
    """Return the wait after that many failures. `chance`, from 0 to 1, sets the jitter."""
    try:
        wait = min(retry.delay * float(retry.factor) ** (failures - 1), retry.max_delay)
    except OverflowError:
        wait = retry.max_delay if retry.delay else 0
    return wait * (1 - retry.jitter * chance)


class Snooze(SuishaError):
    """Raise this in a handler to run it again after `delay`. It does not use up an attempt."""

    def __init__(self, delay: Duration) -> None:
        self.delay = checks.seconds("delay", delay)
        super().__init__(self.delay)


class Reject(SuishaError):
    """Raise this in a handler to dead-letter the message now, without retrying it."""

    def __init__(self, reason: str = "rejected") -> None:
        self.reason = str(reason)
        super().__init__(self.reason)


class RetryRequested(SuishaError):
    """The error that `message.retry()` records. It is retried whatever the policy's `on` says."""

    def __init__(self, delay: float | None) -> None:
        self.delay = delay
        super().__init__("message.retry() was called")
