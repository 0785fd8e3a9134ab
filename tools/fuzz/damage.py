"""Ways to damage a valid input. Random bytes alone would seldom get past a parser's first step."""

import base64
import contextlib
import json
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from hypothesis import strategies as st

_DEEP = 30_000
_TIMES = [
    *("0001-01-01T00:00:00+23:59", "0001-01-01T00:00:00Z", "1969-12-31T23:59:59Z"),
    *("9999-12-31T23:59:59-23:59", "9999-12-31T23:59:59Z", "2026-02-30T00:00:00Z"),
    "2026-01-31T08:00:00",
]
_NUMBERS = [
    *("0", "-1", "1", "2", "0.5", "-0.0", "1e-400", "1e18", "1e308", "1e999", "1e9999999999"),
    *("NaN", "Infinity", "2147483647", "2147483648", "9223372036854775808", "9" * 400, "9" * 5000),
]
_WORDS = [
    *("", " ", "\0", "\n", "\r\n", "\ufeff", "\uffff", "\u2028", "\u00e9\U0001f600", "\u0663"),
    *('"', "'", "\\", "%", "%s", "%00", "%ff", "{}", "{0}", "*", "/", "..", ",", ";", "\t", "-"),
    *(":", "=", "&", "#", "L", "<b>", "a" * 5000, "[" * _DEEP, "enc1:0:x", "workflow", "child"),
]
FRAGMENTS = st.sampled_from([*_TIMES, *_NUMBERS, *_WORDS]) | st.text(max_size=8)
_JSON = st.one_of(
    FRAGMENTS.map(json.dumps),
    st.sampled_from(_NUMBERS),
    st.sampled_from(_TIMES).map(json.dumps),
    st.sampled_from(["null", "true", "[]", "{}", "[[]]", '{"":{}}', r'"\ud800"', r'["\udfff"]']),
    st.sampled_from(["[" * depth + "]" * depth for depth in (95, 101, 900, _DEEP)]),
)
_PLACES = st.integers(0, 9999)
_MARK = "\0the damaged value\0"


class Splice(NamedTuple):
    """Puts a fragment in the place of some characters."""

    place: int
    length: int
    fragment: str

    def __call__(self, text: str) -> str:
        start = self.place % (len(text) + 1)
        return text[:start] + self.fragment + text[start + self.length :]


class Swap(NamedTuple):
    """Replaces or removes one value of the JSON, even inside a string that holds more JSON."""

    place: int
    json: str | None

    def __call__(self, text: str) -> str:
        if not (opened := _opened(text)):
            return text
        tree, close = opened
        if not (slots := list(_slots(tree))):
            return text
        rest, chosen = divmod(self.place, len(slots))
        holder, key = slots[chosen]
        if rest % 4 and isinstance(holder[key], str) and _opened(holder[key]):
            holder[key] = Swap(rest // 4, self.json)(holder[key])
        elif self.json is None:
            del holder[key]
        else:
            holder[key] = _MARK
        return close(json.dumps(tree).replace(json.dumps(_MARK), self.json or ""))


class Damage(NamedTuple):
    sample: int
    changes: list[Splice | Swap]

    def to(self, samples: Sequence[str]) -> str:
        text = samples[self.sample % len(samples)]
        for change in self.changes:
            text = change(text)
        return text


def _of(changes: st.SearchStrategy[Splice | Swap]) -> st.SearchStrategy[Damage]:
    return st.builds(Damage, _PLACES, st.lists(changes, min_size=1, max_size=3))


_SPLICES = st.builds(Splice, _PLACES, st.sampled_from([0, 0, 1, 2, 5, 10**6]), FRAGMENTS)
_SWAPS = st.builds(Swap, _PLACES, _JSON | st.none())
TO_TEXT = _of(_SPLICES)
TO_JSON = _of(_SWAPS) | _of(_SWAPS | _SPLICES)


def _opened(text: str) -> tuple[Any, Callable[[str], str]] | None:
    """Returns the JSON in the text, which may be in base64, and the way to write it back."""
    with contextlib.suppress(ValueError, RecursionError):
        if text.startswith(("{", "[")):
            return json.loads(text), str
        tree = json.loads(base64.b64decode(text, validate=True))
        return tree, lambda inner: base64.b64encode(inner.encode()).decode()
    return None


def _slots(tree: Any, depth: int = 0) -> Iterator[tuple[Any, Any]]:
    if isinstance(tree, dict | list) and depth < 10:
        for key in list(tree) if isinstance(tree, dict) else range(len(tree)):
            yield tree, key
            yield from _slots(tree[key], depth + 1)
