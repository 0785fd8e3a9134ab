"""Reads type annotations."""

import contextlib
import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Container, Iterator
from types import SimpleNamespace
from typing import Any

import msgspec

from ..._core.errors import ConfigError

DEFINE = "Define or import it at the top level of the module, outside `if TYPE_CHECKING`."


class NotDefinedYet(ConfigError):
    """An annotation names a class that does not exist. While a handler is being declared this is no
    error, because the class may be defined further down its module."""


@contextlib.contextmanager
def explained(
    where: str, function: Callable[..., Any], parameter: inspect.Parameter
) -> Iterator[Any]:
    """Yields the parameter's annotation, and puts `where` into any error that is raised about
    it."""
    try:
        annotation = of_parameter(function, parameter)
        yield annotation
    except NameError as error:
        raise NotDefinedYet(f"{where} has a type that cannot be found: {error}. {DEFINE}") from None
    except ConfigError as error:
        raise ConfigError(f"{where} is a {show(annotation)}. {error}") from None


def of_parameter(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Resolves this one annotation alone, because the others, such as the return type, may name
    something that is imported only for type checkers."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(source, "__module__", ""))
    names = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    return typing.get_type_hints(holder, names, include_extras=True)["it"]


def parts(
    annotation: Any, closed: Container[Any] = (), seen: dict[int, Any] | None = None
) -> Iterator[Any]:
    """Yields the annotation and every type that it mentions, including its classes' fields.

    It does not look inside the classes that are `closed`.
    """
    seen = {} if seen is None else seen
    if id(annotation) in seen:
        return
    seen[id(annotation)] = annotation
    yield annotation
    for part in () if annotation in closed else _mentioned(annotation):
        yield from parts(part, closed, seen)


def bare(annotation: Any) -> Any:
    """Returns the type without any `Annotated` or `NewType` around it."""
    if typing.get_origin(annotation) is typing.Annotated:
        return bare(typing.get_args(annotation)[0])
    return bare(annotation.__supertype__) if hasattr(annotation, "__supertype__") else annotation


def is_model(part: Any) -> bool:
    """Whether it is a pydantic model or pydantic dataclass. It does not import pydantic."""
    return isinstance(part, type) and hasattr(part, "__pydantic_fields__")


def is_record(part: Any) -> bool:
    """Whether it is a class that is written as a JSON object with named fields."""
    return isinstance(part, type) and (
        is_model(part)
        or dataclasses.is_dataclass(part)
        or hasattr(part, "__attrs_attrs__")
        or issubclass(part, msgspec.Struct)
        or (issubclass(part, dict) and hasattr(part, "__total__"))
    )


def field_types(part: Any) -> dict[str, Any]:
    """Returns the annotations of a record's or a named tuple's fields, by name."""
    if is_model(part):
        return {
            name: typing.Annotated[field.annotation, field]
            if field.discriminator
            else field.annotation
            for name, field in part.__pydantic_fields__.items()
        }
    if not (is_record(part) or (isinstance(part, type) and hasattr(part, "_fields"))):
        return {}
    hints = {field.name: field.type for field in getattr(part, "__attrs_attrs__", ()) if field.type}
    hints |= typing.get_type_hints(part, include_extras=True)
    return {n: hint for n, hint in hints.items() if typing.get_origin(hint) is not typing.ClassVar}


def field_names(annotation: Any, closed: Container[Any]) -> list[str]:
    """Returns the fields at any depth. A `closed` class may be any class, so its types need not be
    found."""
    names: list[str] = []
    for part in parts(annotation, closed):
        if part not in closed:
            names += field_types(part)
            continue
        names += [name for base in part.__mro__ for name in getattr(base, "__annotations__", ())]
        with contextlib.suppress(NameError):
            names += [name for inner in parts(part) for name in field_types(inner)]
    return names


def aliases(annotation: Any, holder: str, closed: Container[Any]) -> list[set[str]]:
    """Returns sets of names by which one and the same value may be found in JSON.

    A named tuple travels as an array, and a `closed` class in whatever form its codec gives it. So
    their fields go by the name of whatever holds them.
    """
    found: list[set[Any]] = [{name, holder} for name in _keyless_fields(annotation, closed)]
    for part in (each for each in parts(annotation, closed) if each not in closed):
        for field_name, hint in field_types(part).items():
            found += [{name, field_name} for name in _keyless_fields(hint, closed)]
        if is_model(part):
            for name, field in part.__pydantic_fields__.items():
                read_as = getattr(field.validation_alias, "choices", [field.validation_alias])
                paths = [getattr(each, "path", [each]) for each in read_as]
                found.append({name, field.serialization_alias, *(path[-1] for path in paths)})
        elif isinstance(part, type) and issubclass(part, msgspec.Struct):
            found += [{field.name, field.encode_name} for field in msgspec.structs.fields(part)]
    return [names for each in found if len(names := {n for n in each if isinstance(n, str)}) > 1]


def _keyless_fields(annotation: Any, closed: Container[Any]) -> list[str]:
    """Returns the fields of the array-like and `closed` classes in the annotation. It does not look
    inside classes that are written with keys."""
    if not isinstance(annotation, type) or typing.get_origin(annotation):
        inside = [typing.get_origin(annotation), *typing.get_args(annotation)]
        return [
            name for part in inside if part is not None for name in _keyless_fields(part, closed)
        ]
    is_array = getattr(getattr(annotation, "__struct_config__", None), "array_like", False)
    is_keyless = is_array or hasattr(annotation, "_fields") or annotation in closed
    return field_names(annotation, closed) if is_keyless else []


def is_path(part: Any) -> bool:
    """It does not import pathlib: a program that has paths has done that."""
    pathlib = sys.modules.get("pathlib")
    return pathlib is not None and isinstance(part, type) and issubclass(part, pathlib.PurePath)


def needs_pydantic(part: Any) -> bool:
    kind = part if isinstance(part, type) else type(part)
    return is_model(part) or kind.__module__.startswith(("pydantic", "annotated_types"))


def show(annotation: Any) -> str:
    plain = isinstance(annotation, type)
    return annotation.__name__ if plain else inspect.formatannotation(annotation)


def _mentioned(annotation: Any) -> list[Any]:
    if origin := typing.get_origin(annotation):
        return [origin, *typing.get_args(annotation)]
    if isinstance(annotation, type):
        return list(field_types(annotation).values())
    # A NewType, or an alias made by the `type` statement.
    return [
        getattr(annotation, a) for a in ("__supertype__", "__value__") if hasattr(annotation, a)
    ]
