"""Keeps named arguments out of records and logs."""

import base64
import contextlib
import itertools
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from functools import cached_property
from typing import Any, NamedTuple

import msgspec

from .._core.errors import ArgumentError
from . import text

MASK = "[redacted]"
_SHORTEST_SECRET = 4
"""Shorter values are not looked for in text. Hiding every "1" would ruin a traceback."""
_TELLING_START = 12
_ELLIPSIS = re.compile(r"(\.{3}|…)")
_SHORTEST_PIECE, _LONGEST_PIECE = 2, 100
WHOLE_BODY, WHOLE_RESULT = "<body>", "<result>"
"""Among a handler's names, these mean that a redacted field has no key to be found by."""


class Names(Collection[str]):
    """What a handler redacts: the names that it was given, and those that such fields have in JSON.

    The aliases are looked up at first use, because a class may be defined after its handler.
    """

    def __init__(self, given: Iterable[str], *aliases: Callable[[], list[set[str]]]) -> None:
        self._given = frozenset(given)
        self._aliases = aliases

    def __len__(self) -> int:
        return len(self._all)

    def __iter__(self) -> Iterator[str]:
        return iter(self._all)

    def __contains__(self, name: object) -> bool:
        return name in self._all

    @cached_property
    def _all(self) -> frozenset[str]:
        wanted = set(map(_folded, self._given))
        fields = (names for find in self._aliases for names in find())
        return self._given.union(*(f for f in fields if not wanted.isdisjoint(map(_folded, f))))


class Redacted(NamedTuple):
    json: str
    secrets: list[str]
    has_hidden: bool = False

    def scrub(self, words: str) -> str:
        """Hides the redacted values in text, since an error may quote the argument that caused
        it."""
        for secret in self.secrets:
            start = secret[:_TELLING_START]
            first, *rest = words.split(start)
            for part in rest:  # Python's own errors cut a long value short.
                same = itertools.takewhile(bool, map(str.__eq__, part, secret[len(start) :]))
                first += MASK + part[sum(same) :]
            words = first
        return words

    def scrub_pieces(self, words: str) -> str:
        """Also hides a value's two ends, which pydantic and reprlib keep around an ellipsis."""
        parts = _ELLIPSIS.split(self.scrub(words))
        if len(parts) == 1:
            return parts[0]
        lengths = range(_LONGEST_PIECE, _SHORTEST_PIECE - 1, -1)
        heads = {secret[:n] for secret in self.secrets for n in lengths if n < _TELLING_START}
        tails = {secret[-n:] for secret in self.secrets for n in lengths if n <= len(secret)}
        for gap in range(1, len(parts), 2):
            before, after = parts[gap - 1], parts[gap + 1]
            if head := next((before[-n:] for n in lengths if before[-n:] in heads), ""):
                parts[gap - 1] = before.removesuffix(head) + MASK
            if tail := next((after[:n] for n in lengths if after[:n] in tails), ""):
                parts[gap + 1] = MASK + after.removeprefix(tail)
        return "".join(parts)


def redact(json: str, names: Collection[str]) -> Redacted:
    """Hide those keys at any depth, and in any style of case. What is not JSON is hidden whole."""
    hidden: list[Any] = []
    names = set(map(_folded, names))
    try:
        value = msgspec.json.decode(text.checked(json or "{}"))
        shown = _without({WHOLE_BODY: value}, names, hidden)[WHOLE_BODY]
    except (ValueError, ArgumentError):
        shown, hidden = MASK, [json]
    forms = {form for leaf in _leaves(hidden) for form in _forms(leaf)}
    secrets = [form for form in forms if len(form) >= _SHORTEST_SECRET]
    return Redacted(text.dump(shown), sorted(secrets, key=len, reverse=True), bool(hidden))


def matcher(names: Collection[str]) -> Callable[[str], bool]:
    """Returns a test of whether a key is one of those names, in any style of case."""
    wanted = set(map(_folded, names))
    return lambda key: _folded(key) in wanted


def merged(several: Iterable[Redacted]) -> Redacted:
    secrets = {secret for each in several for secret in each.secrets}
    return Redacted("", sorted(secrets, key=len, reverse=True))


def _without(value: Any, names: Collection[str], hidden: list[Any]) -> Any:
    if isinstance(value, list):
        return [_without(each, names, hidden) for each in value]
    if not isinstance(value, dict):
        return value
    keys = {key for key in value if _folded(key) in names}
    hidden += [value[key] for key in keys]
    return {k: MASK if k in keys else _without(each, names, hidden) for k, each in value.items()}


def _folded(name: str) -> str:
    """Returns the same text for api_token, apiToken, ApiToken and api-token."""
    return name.replace("_", "").replace("-", "").casefold()


def _leaves(value: Any) -> Iterator[str]:
    if isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _leaves(each)
    elif value is not None and not isinstance(value, bool):
        yield str(value)


def _forms(secret: str) -> tuple[str, ...]:
    """Returns the ways a secret can be printed: plain, quoted by Python or JSON, or as bytes."""
    forms = secret, repr(secret)[1:-1], text.dump(secret)[1:-1]
    with contextlib.suppress(ValueError):
        data = base64.b64decode(secret, validate=True)
        return *forms, repr(data)[2:-1], data.decode(errors="replace")
    return forms
