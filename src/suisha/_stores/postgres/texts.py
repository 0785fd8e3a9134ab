"""Arguments and replies of the store's functions, as text that PostgreSQL accepts.

Its text cannot hold U+0000, and a job's id can. So U+0000 is stored as U+0001 U+0001, and U+0001
as U+0001 U+0002, which keeps the order of any two strings.
"""

import re
from collections.abc import Callable
from typing import Any

import msgspec

_ESCAPES = {0: "\1\1", 1: "\1\2"}
_encode = msgspec.json.Encoder().encode


def encode(argument: object) -> bytes:
    """Return a string as it is, and anything else as JSON."""
    if isinstance(argument, str):
        return _escape(argument).encode()
    json = _encode(argument)
    return _encode(_each_string(msgspec.json.decode(json), _escape)) if b"\\u000" in json else json


def decode(reply: bytes) -> Any:
    value = msgspec.json.decode(reply)
    return _each_string(value, _unescape) if b"\\u0001" in reply else value


def _escape(text: str) -> str:
    return text.translate(_ESCAPES)


def _unescape(text: str) -> str:
    return re.sub("\1([\1\2])", lambda found: chr(ord(found[1]) - 1), text)


def _each_string(value: Any, change: Callable[[str], str]) -> Any:
    if isinstance(value, list):
        return [_each_string(item, change) for item in value]
    return change(value) if isinstance(value, str) else value
