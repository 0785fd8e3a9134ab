"""Looks inside values: containers, and the records of every library that we know."""

import dataclasses
from collections import deque
from typing import Any

import msgspec

from . import annotations

SEQUENCES = (list, tuple, deque)
SETS = (set, frozenset)
SCALARS = frozenset({str, int, float, bool, type(None)})


def fields_of(value: Any) -> dict[str, Any] | None:
    """Returns a record's fields by name, or None for any other value."""
    kind = type(value)
    if annotations.is_model(kind):
        names = [*kind.__pydantic_fields__, *(getattr(value, "__pydantic_extra__", None) or ())]
    elif dataclasses.is_dataclass(kind):
        names = [field.name for field in dataclasses.fields(kind)]
    elif hasattr(kind, "__attrs_attrs__"):
        names = [field.name for field in kind.__attrs_attrs__]
    elif hasattr(kind, "__struct_fields__"):
        names = kind.__struct_fields__
    else:
        return None
    return {name: getattr(value, name, None) for name in names}


def assign(record: Any, name: str, value: Any) -> None:
    """Sets a field, even on a frozen class, and without running a validator."""
    if isinstance(record, msgspec.Struct):
        msgspec.structs.force_setattr(record, name, value)
    elif name in (extra := getattr(record, "__pydantic_extra__", None) or {}):
        extra[name] = value
    else:
        object.__setattr__(record, name, value)
