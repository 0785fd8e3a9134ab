"""Checks the options that decide when a handler may start: `once`, `limit`, `breaker`, `cron`."""

import inspect
from collections.abc import Callable
from datetime import tzinfo
from typing import TYPE_CHECKING, Any

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.limit import Limit
from .._core.specs import BreakerSpec, Guard, LimitSpec

if TYPE_CHECKING:
    from .._core.cron import Cron
    from .breaker import Breaker

KeyFunction = Callable[..., Any]
Adapter = Callable[[str, KeyFunction], Callable[[Any], Any]]
"""Makes an option's key function take a job's call or a `Message`, given the option's name."""


def guard_of(
    name: str,
    once: bool | KeyFunction,
    once_for: Duration | None,
    limit: Limit | None,
    adapt: Adapter,
) -> Guard | None:
    """Check the `once` and `limit` options, and return them as a `Guard`, or None if unset."""
    if not (isinstance(once, bool) or callable(once)):
        raise ConfigError(f"once={once!r} must be True, or a function from the arguments to a key.")
    if once_for is not None and not once:
        raise ConfigError("once_for is how long once remembers, so give once too.")
    if limit is not None and not isinstance(limit, Limit):
        raise ConfigError(f'limit={limit!r} must be a Limit, as in Limit(rate="100/m").')
    for function in (once, limit and limit._per):
        if inspect.iscoroutinefunction(function):
            raise ConfigError(f'The key function of "{name}" cannot be async.')
    if not (once or limit):
        return None
    return Guard(
        once=bool(once),
        key=adapt("once", once) if callable(once) else None,
        once_for=checks.seconds("once_for", 86_400 if once_for is None else once_for, least=1),
        limit=_spec_of(limit, name, adapt) if limit else None,
    )


def _spec_of(limit: Limit, name: str, adapt: Adapter) -> LimitSpec:
    return LimitSpec(
        name=limit._name or name,
        rate=limit._rate,
        concurrency=limit._concurrency,
        terms=(limit._terms, bool(limit._per)),
        per=limit._per and adapt("per", limit._per),
    )


def breaker_of(name: str, breaker: "Breaker | None") -> BreakerSpec | None:
    if breaker is None:
        return None
    from .breaker import Breaker

    if not isinstance(breaker, Breaker):
        raise ConfigError(f"breaker={breaker!r} must be a Breaker, as in Breaker(failures=5).")
    return BreakerSpec(breaker._name or name, breaker._failures, breaker._cool, breaker._on)


def cron_of(
    needed: Callable[[], list[str]], cron: str | None, timezone: str | tzinfo | None
) -> "Cron | None":
    """Check the `cron` and `timezone` options, and return the schedule, or None."""
    if cron is None:
        if timezone is not None:
            raise ConfigError("timezone is that of a cron schedule, so give cron too.")
        return None
    if names := ", ".join(needed()):
        raise ConfigError(f"A cron job is called with no arguments, but this one needs {names}.")
    from .._core.cron import Cron

    return Cron(cron, timezone)
