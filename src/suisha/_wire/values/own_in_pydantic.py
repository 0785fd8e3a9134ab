"""Teaches pydantic an app's own types, on a copy of its schema. The user's models stay as they are,
so two apps may write one model in different ways."""

from collections.abc import Callable
from functools import partial
from typing import Any, Protocol

import pydantic
from pydantic_core import SchemaSerializer, SchemaValidator, core_schema

from ..._core.errors import ConfigError

_NOT_SCHEMAS = ("default", "metadata", "config")


class _Conversions(Protocol):
    def __contains__(self, kind: object) -> bool: ...

    def to_json(self, kind: type, value: Any) -> Any: ...

    def from_json(self, kind: type, data: Any) -> Any: ...


def functions_for(
    annotation: Any, own: _Conversions
) -> tuple[Callable[..., Any], Callable[..., Any]]:
    """Returns what stands for a `TypeAdapter`'s `dump_json` and `validate_json`."""
    # An adapter takes no config for a class that could have its own, so it is given a list of it.
    config = pydantic.ConfigDict(arbitrary_types_allowed=True)
    adapter: Any = pydantic.TypeAdapter(list[annotation], config=config)
    adapter.rebuild()
    schema = _taught(adapter.core_schema, own)
    if schema["type"] == "definitions":
        schema["schema"] = schema["schema"]["items_schema"]
    else:
        schema = schema["items_schema"]
    return _built(SchemaSerializer, schema).to_json, _built(SchemaValidator, schema).validate_json


def serializer_of(model: Any, own: _Conversions) -> Any:
    schema = _taught(model.__pydantic_core_schema__, own)
    if schema == model.__pydantic_core_schema__:
        return model.__pydantic_serializer__
    return _built(SchemaSerializer, schema)


def _built(kind: Any, schema: Any) -> Any:
    """Left to itself, pydantic would ignore the copy, and use what it has built for each model."""
    try:
        return kind(schema, _use_prebuilt=False)
    except TypeError:
        raise ConfigError(
            f"pydantic {pydantic.VERSION} cannot use the app's codecs inside a model. "
            "Run: pip install 'pydantic>=2.13'"
        ) from None


def _taught(node: Any, own: _Conversions) -> Any:
    if type(node) in (list, tuple):
        return type(node)(_taught(each, own) for each in node)
    if type(node) is not dict:
        return node
    # Some releases build a named tuple by a call of its class.
    kind = node.get("function") if node.get("type") == "call" else node.get("cls")
    if kind in own:
        return core_schema.no_info_plain_validator_function(
            partial(_read, own, kind),
            ref=node.get("ref"),
            serialization=core_schema.plain_serializer_function_ser_schema(
                partial(_write, own, kind)
            ),
        )
    is_schema = isinstance(node.get("type"), str)  # Otherwise its keys are the names of fields.
    return {
        key: each if is_schema and key in _NOT_SCHEMAS else _taught(each, own)
        for key, each in node.items()
    }


def _read(own: _Conversions, kind: Any, data: Any) -> Any:
    """The model's own validator may have built the value already."""
    return data if isinstance(data, kind) else own.from_json(kind, data)


def _write(own: _Conversions, kind: Any, value: Any) -> Any:
    """In a union, it is offered the values of the other types too."""
    return own.to_json(kind, value) if isinstance(value, kind) else value
