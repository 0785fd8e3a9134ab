"""Rate and concurrency limits that hold across all workers."""

import inspect
import re
from collections.abc import Callable
from typing import Any

from . import checks
from .errors import ConfigError

_UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86_400}
_RATE = r"\s*([0-9]{1,7})\s*/\s*([0-9]{0,5})\s*(s|sec|second|m|min|minute|h|hour|d|day)s?\s*"


class Limit:
    """Limits how often a handler starts, or how many runs it has at once, across all workers.

    `rate="100/m"` allows 100 starts in any minute. The units are s, m, h and d, and may have a
    number, as in "5/10s". `concurrency` is the most that may run at once.

    `per` takes the handler's arguments and returns a key, and each key has a limit of its own.
    `rate` and `concurrency` may then be functions of the key, which return None for no limit.
    Handlers whose limits have the same `name` share one limit.
    """

    def __init__(
        self,
        *,
        rate: str | Callable[[Any], str | None] | None = None,
        concurrency: int | Callable[[Any], int | None] | None = None,
        per: Callable[..., Any] | None = None,
        name: str | None = None,
    ) -> None:
        if rate is None and concurrency is None:
            raise ConfigError('A Limit needs a rate, as in rate="100/m", or a concurrency.')
        if per is not None and not callable(per):
            raise ConfigError(f"per={per!r} must be a function from the arguments to a key.")
        for term in filter(callable, (rate, concurrency)):
            if per is None or inspect.iscoroutinefunction(term):
                raise ConfigError(
                    "A rate or a concurrency that is a function must not be async, and needs per, "
                    "which gives it its key."
                )
        self._terms = rate if callable(rate) else _rate(rate), concurrency
        self._rate = (lambda key: _rate(rate(key))) if callable(rate) else _rate(rate)
        self._concurrency = (
            (lambda key: _count(concurrency(key))) if callable(concurrency) else _count(concurrency)
        )
        self._per = per
        self._name = name


def _count(concurrency: int | None) -> int | None:
    return None if concurrency is None else checks.count("concurrency", concurrency)


def _rate(rate: str | None) -> tuple[int, int] | None:
    """Return a rate as the number of starts and the length of their window in seconds."""
    if rate is None:
        return None
    found = re.fullmatch(_RATE, rate) if isinstance(rate, str) and "ms" not in rate else None
    if not found or not int(found[1]) or not int(found[2] or 1):
        raise ConfigError(f'rate={rate!r} is not a rate. Write it as in "100/m" or "5/10s".')
    return int(found[1]), int(found[2] or 1) * _UNITS[found[3][0]]
