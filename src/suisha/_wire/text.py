"""JSON as text that SQS accepts and that is safe to parse."""

import itertools
import re

import msgspec

from .._core.errors import ArgumentError

MAX_DEPTH = 100

_STRING_OR_FILLER = re.compile(r'"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++', re.DOTALL)
_STEP = {"[": 1, "{": 1, "]": -1, "}": -1}
_encode = msgspec.json.Encoder().encode


def dump(value: object) -> str:
    return escaped(_encode(value).decode())


def escaped(text: str) -> str:
    """Escape the two characters that JSON allows unescaped and SQS forbids."""
    if text.isascii():
        return text
    return text.replace("\ufffe", r"\ufffe").replace("\uffff", r"\uffff")


def checked(text: str) -> str:
    """Return the text without a byte-order mark, or raise if it is nested too deeply to parse."""
    if len(text) > MAX_DEPTH and ("[" in text and text.count("[")) + text.count("{") > MAX_DEPTH:
        steps = map(_STEP.__getitem__, _STRING_OR_FILLER.sub("", text))
        if any(map(MAX_DEPTH.__lt__, itertools.accumulate(steps))):
            raise ArgumentError(f"The JSON is nested more than {MAX_DEPTH} levels deep.")
    return text.removeprefix("\ufeff")
