"""Checks on what users pass as options. Each returns the value in its plain form."""

import math
import re
from collections.abc import Callable, Iterable, Mapping
from datetime import datetime, timedelta
from typing import NoReturn

from .errors import ConfigError

Duration = float | timedelta

_LONGEST = 100 * 365 * 86_400
_SQS_ID = re.compile(r"[!-~]{1,128}")
_QUEUE_NAME = re.compile(r"[\w-]{1,80}|[\w-]{1,75}\.fifo", re.ASCII)


def seconds(option: str, value: Duration, *, least: float = 0, most: float = _LONGEST) -> float:
    amount = value.total_seconds() if isinstance(value, timedelta) else value
    is_nan = isinstance(amount, float) and math.isnan(amount)
    if isinstance(amount, bool) or not isinstance(amount, int | float) or is_nan:
        raise ConfigError(f"{option}={value!r} is not a duration. Give seconds or a timedelta.")
    if amount < least:
        raise ConfigError(f"{option}={value!r} is too short: the least is {least:g} seconds.")
    if amount > most:
        raise ConfigError(f"{option}={value!r} is too long: the most is {most:,.0f} seconds.")
    return amount


def moment(option: str, value: datetime) -> float:
    if not isinstance(value, datetime):
        raise ConfigError(f"{option}={value!r} is not a datetime.")
    if value.utcoffset() is None:
        raise ConfigError(
            f"{option}={value.isoformat()} has no time zone, so it could mean many moments. "
            "Give it one, as in datetime.now(UTC)."
        )
    if not 1970 < value.year < 2200:
        raise ConfigError(f"{option}={value.isoformat()} must lie between 1971 and 2199.")
    return value.timestamp()


def count(option: str, value: int, *, most: float = math.inf) -> int:
    if isinstance(value, bool) or not isinstance(value, int) or not 1 <= value <= most:
        span = "of 1 or more" if most == math.inf else f"from 1 to {most:,}"
        raise ConfigError(f"{option}={value!r} must be a whole number {span}.")
    return value


def strings(option: str, value: Mapping[str, str]) -> dict[str, str]:
    if not isinstance(value, Mapping):
        raise ConfigError(f"{option} must be a dict of strings, not {type(value).__name__}.")
    for key, item in value.items():
        if not isinstance(key, str) or not isinstance(item, str):
            raise ConfigError(f"{option} must hold only strings, but {key!r} is {item!r}.")
    return dict(value)


def names(option: str, value: Iterable[str]) -> list[str]:
    if isinstance(value, str):
        raise ConfigError(f"{option} takes a list. Write {option}=[{value!r}].")
    return list(dict.fromkeys(value))


def queue_name(name: str) -> str:
    if isinstance(name, str) and _QUEUE_NAME.fullmatch(name):
        return name
    hint = " Give a URL or ARN a short name with queue_urls." if ":" in str(name) else ""
    raise ConfigError(
        f"{name!r} is not a queue name: that is up to 80 letters, digits, - and _, "
        f'with ".fifo" at the end for a FIFO queue.{hint}'
    )


def sqs_id(option: str, value: str) -> str:
    if isinstance(value, str) and _SQS_ID.fullmatch(value):
        return value
    raise ConfigError(
        f"{option}={value!r:.200} must be a string of 1 to 128 ASCII letters, digits and "
        "punctuation, with no spaces."
    )


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a "Did you mean" sentence to append, or "" if no known name is close."""
    import difflib

    close = difflib.get_close_matches(name[:200], list(known), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""


def hinting(**instead: str) -> Callable[[object, str], NoReturn]:
    """Return a `__getattr__` whose error says what to write in place of another library's name."""

    def missing(self: object, name: str) -> NoReturn:
        hint = f". In Suisha, write .{instead[name]}" if name in instead else ""
        text = f"{type(self).__name__!r} object has no attribute {name!r}{hint}"
        raise AttributeError(text, name=name, obj=self)

    return missing
