"""Converts values of one type to and from JSON, with pydantic for its types and else msgspec."""

import types
import typing
from collections.abc import Callable
from datetime import date, datetime, time
from functools import partial
from typing import TYPE_CHECKING, Any, TypeAlias

import msgspec
from msgspec import Struct

from ..._core.errors import ConfigError
from . import annotations

if TYPE_CHECKING:
    from .own_types import OwnTypes

Own: TypeAlias = "OwnTypes | None"
"""The types for which the app has codecs, if it has any."""

BAD_VALUE = (TypeError, ValueError, OverflowError, RecursionError)


class UnknownClass(ConfigError):
    """A class that could travel only if the app had a codec for it."""


class Codec(Struct, frozen=True):
    """`encode` and `decode` raise one of `BAD_VALUE` for a value that does not fit."""

    encode: Callable[[Any], bytes]
    decode: Callable[[Any], Any]
    needs_notes: bool = False
    """Whether a decoded value can equal the original and yet differ, as in its time zone."""
    has_fields: bool = False
    """Whether the type includes a class with named fields, to which a later deploy may add."""


def for_type(annotation: Any, own: Own, *, round_trip: bool) -> Codec:
    """Raises `ConfigError` for a type that JSON cannot carry, and `NameError` for one that
    mentions a class which is not defined yet."""
    try:
        return _made(annotation, own, round_trip)
    except ConfigError as error:
        raise type(error)(f"{_culprit(annotation, own, round_trip)}{error}") from None


def lowering(key: Callable[[Any], Any], own: Own) -> Callable[[Any], Any]:
    """Lets a key function return one of the app's own types."""
    return (lambda subject: own.lowered(key(subject))) if own else key


def explain(error: Exception) -> str:
    """Returns the field and the reason on one line, without pydantic's copy of the input."""
    if not hasattr(error, "errors") or not annotations.needs_pydantic(error):
        return str(error).rstrip(".")
    return "; ".join(
        f"{problem['msg']} - at `{'.'.join(['$', *map(str, problem['loc'])])}`"
        for problem in error.errors()[:5]
    )


def _made(annotation: Any, own: Own, round_trip: bool) -> Codec:
    annotation, ours = Any if annotation is object else annotation, own or ()
    every = list(annotations.parts(annotation, ours))
    parts = [part for part in every if part not in ours]
    own = own if len(parts) < len(every) else None
    is_pydantic = any(map(annotations.needs_pydantic, parts))
    if is_pydantic and round_trip:
        _refuse_lossy(parts)
    made = _by_pydantic(annotation, parts, own) if is_pydantic else _by_msgspec(annotation, own)
    has_fields = any(map(annotations.is_record, parts))
    has_times = any(part is datetime or part is time for part in parts)
    has_hooks = own is not None or any(map(annotations.is_path, parts))
    needs_notes = is_pydantic or has_fields or has_times or has_hooks
    return Codec(made.encode, made.decode, needs_notes, has_fields)


def _culprit(annotation: Any, own: Own, round_trip: bool) -> str:
    """Returns a sentence that names the innermost field whose type cannot be sent, or ""."""
    ours = own or ()
    for part in reversed([p for p in annotations.parts(annotation, ours) if p not in ours]):
        for name, hint in annotations.field_types(part).items():
            if any(map(annotations.is_record, annotations.parts(hint, ours))):
                continue
            try:
                _made(hint, own, round_trip)
            except ConfigError:
                return f"Its field {part.__name__}.{name} is a {annotations.show(hint)}. "
    return ""


def _plain(value: object) -> object:
    if annotations.is_model(type(value)):
        return msgspec.Raw(value.__pydantic_serializer__.to_json(value, by_alias=True))  # type: ignore[attr-defined]
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, date):  # A subclass of it or of datetime, as freezegun and pendulum make.
        return value.isoformat()
    if annotations.is_path(type(value)):
        return str(value)
    raise TypeError(f"{type(value).__name__} cannot be written as JSON. Pass its id, or its data")


encode_any = msgspec.json.Encoder(enc_hook=_plain).encode


def _built(kind: type, data: Any) -> Any:
    """msgspec asks for each class that it does not know, even where a codec has built the value."""
    if isinstance(data, typing.get_origin(kind) or kind):
        return data
    if not isinstance(data, str):
        raise TypeError(f"Expected `str`, got `{type(data).__name__}`")
    return kind(data)


def _check_class(kind: type) -> dict[str, Any]:
    """Returns the schema of a class that msgspec does not know, if `_built` can build it."""
    if not annotations.is_path(kind):
        raise UnknownClass(
            "JSON cannot carry it. Use built-in types, dataclasses, msgspec structs or pydantic "
            "models, or give the class a codec with App(codecs=...). In place of a live object, "
            "pass its id, or use Depends."
        )
    return {"type": "string"}


def _by_msgspec(annotation: Any, own: Own) -> Codec:
    try:
        if own:
            from .own_in_msgspec import decoder

            decode = decoder(annotation, own, _built, _check_class)
            return Codec(lambda value: encode_any(own.lowered(value)), decode)
        decode = msgspec.json.Decoder(annotation, dec_hook=_built).decode
        # Unlike a decoder, a schema shows up the classes that cannot be built.
        msgspec.json.schema(annotation, schema_hook=_check_class)
    except TypeError as error:
        raise ConfigError(f"{error}.") from None
    return Codec(encode_any, decode)


def _by_pydantic(annotation: Any, parts: list[Any], own: Own) -> Codec:
    import pydantic

    try:
        if own:
            from .own_in_pydantic import functions_for

            dump_json, validate_json = functions_for(annotation, own)
        else:
            adapter = pydantic.TypeAdapter(annotation)
            adapter.rebuild()
            dump_json, validate_json = adapter.dump_json, adapter.validate_json
    except pydantic.PydanticUserError as error:
        kind = UnknownClass if error.code == "schema-for-unknown-type" else ConfigError
        raise kind(error.message.partition("\n")[0]) from None
    # An alias that is only written, or only read, would not find its way back to its field.
    symmetric = all(
        field.validation_alias == field.serialization_alias
        for model in filter(annotations.is_model, parts)
        for field in model.__pydantic_fields__.values()
    )
    validate = partial(validate_json, by_name=None if symmetric else True)
    return Codec(
        partial(dump_json, by_alias=symmetric, round_trip=True, warnings="error"),
        lambda json: validate(json if isinstance(json, str) else bytes(json)),
    )


def _refuse_lossy(parts: list[Any]) -> None:
    tagged = [
        typing.get_args(part)[0]
        for part in parts
        if typing.get_origin(part) is typing.Annotated
        and any(getattr(note, "discriminator", None) for note in part.__metadata__)
    ]
    for part in parts:
        if isinstance(part, type) and hasattr(part, "get_secret_value"):
            raise ConfigError(
                f"{part.__name__} would arrive as asterisks. Pass the secret's name instead."
            )
        if typing.get_origin(part) in (typing.Union, types.UnionType) and part not in tagged:
            records = list(filter(annotations.is_record, typing.get_args(part)))
            if len(records) > 1:
                raise ConfigError(
                    f"A {records[1].__name__} could arrive as a {records[0].__name__}. "
                    "Tag the union: Annotated[A | B, Field(discriminator=...)]."
                )
