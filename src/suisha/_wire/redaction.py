"""Keeping named arguments out of what is recorded and logged."""

import base64
import contextlib
import itertools
from collections.abc import Collection, Iterable, Iterator
from typing import Any, NamedTuple

import msgspec

from .._core.errors import ArgumentError
from . import text

MASK = "[redacted]"
_SHORTEST_SECRET = 4
"""Hiding every "1" in a traceback would only make it useless."""
_TELLING_START = 12


class Redacted(NamedTuple):
    json: str
    secrets: list[str]

    def scrub(self, words: str) -> str:
        """An error may quote the argument that caused it."""
        for secret in self.secrets:
            start = secret[:_TELLING_START]
            first, *rest = words.split(start)
            for part in rest:  # Python's own errors cut a long value short.
                same = itertools.takewhile(bool, map(str.__eq__, part, secret[len(start) :]))
                first += MASK + part[sum(same) :]
            words = first
        return words


def redact(json: str, names: Collection[str]) -> Redacted:
    """Hide those keys at any depth. What is not JSON is hidden whole."""
    hidden: list[Any] = []
    try:
        shown = _without(msgspec.json.decode(text.checked(json or "{}")), names, hidden)
    except (ValueError, ArgumentError):
        shown, hidden = MASK, [json]
    forms = {form for leaf in _leaves(hidden) for form in _forms(leaf)}
    secrets = [form for form in forms if len(form) >= _SHORTEST_SECRET]
    return Redacted(text.dump(shown), sorted(secrets, key=len, reverse=True))


def merged(several: Iterable[Redacted]) -> Redacted:
    secrets = {secret for each in several for secret in each.secrets}
    return Redacted("", sorted(secrets, key=len, reverse=True))


def _without(value: Any, names: Collection[str], hidden: list[Any]) -> Any:
    if isinstance(value, list):
        return [_without(each, names, hidden) for each in value]
    if not isinstance(value, dict):
        return value
    hidden += [each for key, each in value.items() if key in names]
    return {k: MASK if k in names else _without(each, names, hidden) for k, each in value.items()}


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _forms(secret: str) -> tuple[str, ...]:
    """As it is, as Python or JSON would quote it, and as the bytes that it may stand for."""
    forms = secret, repr(secret)[1:-1], text.dump(secret)[1:-1]
    with contextlib.suppress(ValueError):
        data = base64.b64decode(secret, validate=True)
        return *forms, repr(data)[2:-1], data.decode(errors="replace")
    return forms
