"""Keeping named arguments out of what is recorded and logged."""

from collections.abc import Collection, Iterator
from typing import Any, NamedTuple

import msgspec

from .._core.errors import ArgumentError
from . import text

MASK = "[redacted]"
_SHORTEST_SECRET = 4
"""Hiding every "1" in a traceback would only make it useless."""


class Redacted(NamedTuple):
    json: str
    secrets: list[str]

    def scrub(self, words: str) -> str:
        """An error may quote the argument that caused it."""
        for secret in self.secrets:
            words = words.replace(secret, MASK)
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
    return secret, repr(secret)[1:-1], text.dump(secret)[1:-1]
