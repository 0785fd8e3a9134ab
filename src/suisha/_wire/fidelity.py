"""Whether a value came through JSON as the same value."""

import dataclasses
import math
import reprlib
from collections.abc import Mapping
from datetime import datetime
from typing import Any

from . import annotations, codec

_SEQUENCES = (list, tuple)
_SETS = (set, frozenset)


def difference(sent: Any, arrived: Any, path: str) -> str | None:
    """Say where and how the two differ. A tuple that arrives as a list is no difference.

    Decoding alone would accept much that changes on the way: bytes for a `str` arrive as base64,
    a datetime for an unannotated parameter as text, and NaN as None.
    """
    if sent == arrived:
        return None
    if isinstance(sent, _SEQUENCES + _SETS) and isinstance(arrived, _SETS):
        return (
            None
            if len(sent) == len(arrived) and all(v in arrived for v in sent)
            else (_changed(sent, arrived, path))
        )
    if isinstance(sent, datetime) and isinstance(arrived, datetime):
        # In a repeated hour, times in different zones never compare equal.
        return None if sent.isoformat() == arrived.isoformat() else _changed(sent, arrived, path)
    before, after = _members(sent), _members(arrived)
    comparable = type(sent) is type(arrived) or any(
        isinstance(sent, kind) and isinstance(arrived, kind) for kind in (_SEQUENCES, Mapping)
    )
    if not comparable or before is None or after is None or before.keys() != after.keys():
        return _changed(sent, arrived, path)
    differences = (difference(before[key], after[key], f"{path}.{key}") for key in before)
    return next(filter(None, differences), None)


def untyped_json(value: object) -> str:
    """With no type to decode by, it refuses the two losses that encoding alone makes."""
    json = codec.encode_any(value).decode()
    if "null" in json or "**********" in json:
        _refuse_losses(value, "$")
    return json


def _refuse_losses(value: Any, path: str) -> None:
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} at `{path}` would arrive as null")
    if hasattr(value, "get_secret_value"):
        raise ValueError(f"The secret at `{path}` would arrive as asterisks")
    for key, member in (_members(value) or {}).items():
        _refuse_losses(member, f"{path}.{key}")


def _members(value: Any) -> Mapping[Any, Any] | None:
    if isinstance(value, Mapping):
        return value
    if isinstance(value, _SEQUENCES):
        return dict(enumerate(value))
    if annotations.is_model(type(value)):
        names = type(value).__pydantic_fields__
    elif dataclasses.is_dataclass(value):
        names = [field.name for field in dataclasses.fields(value)]
    else:
        names = getattr(value, "__struct_fields__", None)
    return None if names is None else {name: getattr(value, name) for name in names}


def _changed(sent: object, arrived: object, path: str) -> str:
    return (
        f"{path} is the {type(sent).__name__} {reprlib.repr(sent)}, but would arrive as the "
        f"{type(arrived).__name__} {reprlib.repr(arrived)}"
    )
