"""Checks that every handler's declaration goes through."""

import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from .._core import checks
from .._core.checks import Duration
from .._core.errors import ArgumentError, ConfigError
from .._core.message import AttributeValue
from .._core.retry import Retry
from .._core.specs import BoundCall, Consuming, HandlerSpec
from .._wire import attributes

if TYPE_CHECKING:
    from .._wire.values.codec import Own

When = Mapping[str, AttributeValue | Collection[AttributeValue]]

_LARGEST_BATCH = 10_000
_LONGEST_WINDOW = 3600


def name_of(function: Callable[..., Any], name: str | None) -> str:
    """Check that a function can be a handler, and return the handler's name."""
    if not callable(function):
        raise ConfigError(
            f"{function!r} is not a function. Options go by keyword, as in @app.job(queue=...)."
        )
    name = getattr(function, "__name__", "") if name is None else name
    if not isinstance(name, str) or not name.isprintable() or name in ("", "<lambda>"):
        raise ConfigError(f"{function!r} needs a name: pass name=... when you declare it.")
    if next(iter(inspect.signature(function).parameters), None) in ("self", "cls"):
        raise ConfigError(f'"{name}" is a method, and a worker has no object to call it on.')
    return name


def aliases_of(name: str, aliases: Iterable[str]) -> list[str]:
    former = checks.names("aliases", aliases)
    for alias in former:
        if not (isinstance(alias, str) and alias.isprintable() and alias) or alias == name:
            raise ConfigError(f'{alias!r} cannot be an alias of "{name}". List its former names.')
    return former


def policy(retry: Retry | None, default: Retry) -> Retry:
    """Check the `retry` option, and return it or the default."""
    if retry is not None and not isinstance(retry, Retry):
        raise ConfigError(f"retry={retry!r} must be a Retry, as in Retry(attempts=3).")
    return retry or default


def redacted(names: list[str], *aliases: Callable[[], list[set[str]]]) -> Collection[str]:
    """Return the names to redact, together with their aliases."""
    from .._wire.redaction import Names

    return Names(names, *aliases) if names else ()


def spec_of(
    function: Callable[..., Any],
    name: str,
    queue: str,
    retry: Retry,
    timeout: Duration | None,
    bind: Callable[..., Sequence[BoundCall]],
    **others: Any,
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
        **others,
    )


def consuming_of(
    read: Callable[[str], Sequence[Any]],
    when: When | None,
    unwrap: bool,
    batch: int | None,
    window: Duration | None,
) -> Consuming:
    """Check the options that only a consumer has, and return them together."""
    if batch is None and window is not None:
        raise ConfigError("window is how long a batch may take to fill, so give batch too.")
    if not isinstance(when or {}, Mapping):
        raise ConfigError(
            f'when={when!r} must be a dict of attributes, as in {{"type": "credit"}}.'
        )
    return Consuming(
        read=read,
        when={name: _choices(name, wanted) for name, wanted in (when or {}).items()},
        unwrap=unwrap,
        batch=None if batch is None else checks.count("batch", batch, most=_LARGEST_BATCH),
        window=checks.seconds("window", 1 if window is None else window, most=_LONGEST_WINDOW),
    )


def _choices(name: str, wanted: Any) -> frozenset[object]:
    """Return the wanted values as they would arrive, so that Decimal("1.5") equals 1.5."""
    several = isinstance(wanted, list | tuple | set | frozenset) and wanted
    try:
        sent = [attributes.encode({name: each}) for each in several or [wanted]]
    except ArgumentError as error:
        raise ConfigError(f"when could never match. {error}") from None
    return frozenset(attributes.decode(each)[name] for each in sent)


def reader_of(
    queue: str, value_type: Any, retry: Retry, unwrap: bool, limit: int, own: "Own"
) -> HandlerSpec:
    """Describe a stream as a consumer, which is how the router treats it."""
    from .._wire.values import bodies

    try:
        read = bodies.reader(value_type, own)
    except (ConfigError, NameError) as error:
        raise ConfigError(f"A stream cannot read {value_type!r}. {error}") from None
    return HandlerSpec(
        name="stream",
        queue=checks.queue_name(queue),
        is_async=False,
        retry=retry,
        timeout=None,
        bind=lambda _: (),
        consuming=Consuming(read=read, unwrap=unwrap, batch=limit),
    )
