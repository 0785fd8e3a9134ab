"""Checks that every handler's declaration goes through."""

import inspect
from collections.abc import Callable, Sequence
from typing import Any

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ConfigError
from .._core.retry import Retry
from .._core.specs import Call, HandlerSpec


def name_of(function: Callable[..., Any], name: str | None) -> str:
    if not callable(function):
        raise ConfigError(
            f"{function!r} is not a function. Options go by keyword, as in @app.job(queue=...)."
        )
    name = getattr(function, "__name__", "") if name is None else name
    if not isinstance(name, str) or not name.isprintable() or name in ("", "<lambda>"):
        raise ConfigError(f"{function!r} needs a name: pass name=... when you declare it.")
    return name


def policy(retry: Retry | None, default: Retry) -> Retry:
    if retry is not None and not isinstance(retry, Retry):
        raise ConfigError(f"retry={retry!r} must be a Retry, as in Retry(attempts=3).")
    return retry or default


def spec_of(
    function: Callable[..., Any],
    name: str,
    queue: str,
    retry: Retry,
    timeout: Duration | None,
    bind: Callable[[Any], Sequence[Call]],
) -> HandlerSpec:
    if inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function):
        raise ConfigError(f'"{name}" yields, so calling it would do none of its work.')
    callables = (function, type(function).__call__)
    return HandlerSpec(
        name=name,
        queue=checks.queue_name(queue),
        is_async=any(map(inspect.iscoroutinefunction, callables)),
        retry=retry,
        timeout=None if timeout is None else checks.seconds("timeout", timeout, least=0.001),
        bind=bind,
    )
