"""Reading type annotations."""

import dataclasses
import inspect
import sys
import typing
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import msgspec

from .._core.errors import ConfigError


class NotDefinedYet(ConfigError):
    """At declaration this is no error: the class may stand further down the module."""


@contextmanager
def explained(
    where: str, function: Callable[..., Any], parameter: inspect.Parameter
) -> Iterator[Any]:
    """Gives the parameter's annotation, and says `where` in any complaint about it."""
    try:
        annotation = _of_parameter(function, parameter)
        yield annotation
    except NameError as error:
        raise NotDefinedYet(
            f"{where} has a type that cannot be found: {error}. Define or import it at the "
            "top level of the module, outside `if TYPE_CHECKING`."
        ) from None
    except ConfigError as error:
        raise ConfigError(f"{where} is a {show(annotation)}. {error}") from None


def _of_parameter(function: Callable[..., Any], parameter: inspect.Parameter) -> Any:
    """Only this one is resolved: a return type may name something imported for checkers alone."""
    if parameter.annotation is parameter.empty:
        return Any
    source = inspect.unwrap(getattr(function, "func", function))
    module = sys.modules.get(getattr(source, "__module__", ""))
    names = getattr(source, "__globals__", None) or getattr(module, "__dict__", {})
    holder = SimpleNamespace(__annotations__={"it": parameter.annotation})
    return typing.get_type_hints(holder, names, include_extras=True)["it"]


def parts(annotation: Any, seen: dict[int, Any] | None = None) -> Iterator[Any]:
    """The annotation and all that it mentions, down through the fields of its classes."""
    seen = {} if seen is None else seen
    if id(annotation) in seen:
        return
    seen[id(annotation)] = annotation
    yield annotation
    for part in _mentioned(annotation):
        yield from parts(part, seen)


def bare(annotation: Any) -> Any:
    """Without any `Annotated` or `NewType` around it."""
    if typing.get_origin(annotation) is typing.Annotated:
        return bare(typing.get_args(annotation)[0])
    return bare(annotation.__supertype__) if hasattr(annotation, "__supertype__") else annotation


def is_model(part: Any) -> bool:
    """A pydantic model or dataclass, told without importing pydantic."""
    return isinstance(part, type) and hasattr(part, "__pydantic_fields__")


def is_record(part: Any) -> bool:
    """A class that is a JSON object of named fields."""
    return isinstance(part, type) and (
        is_model(part)
        or dataclasses.is_dataclass(part)
        or issubclass(part, msgspec.Struct)
        or (issubclass(part, dict) and hasattr(part, "__total__"))
    )


def needs_pydantic(part: Any) -> bool:
    kind = part if isinstance(part, type) else type(part)
    return is_model(part) or kind.__module__.startswith(("pydantic", "annotated_types"))


def show(annotation: Any) -> str:
    plain = isinstance(annotation, type)
    return annotation.__name__ if plain else inspect.formatannotation(annotation)


def _mentioned(annotation: Any) -> list[Any]:
    if origin := typing.get_origin(annotation):
        return [origin, *typing.get_args(annotation)]
    if is_model(annotation):
        return [
            typing.Annotated[field.annotation, field] if field.discriminator else field.annotation
            for field in annotation.__pydantic_fields__.values()
        ]
    if is_record(annotation) or (isinstance(annotation, type) and hasattr(annotation, "_fields")):
        hints = typing.get_type_hints(annotation, include_extras=True).values()
        return [hint for hint in hints if typing.get_origin(hint) is not typing.ClassVar]
    if isinstance(annotation, type):
        return []
    # A NewType, or an alias made by the `type` statement.
    return [
        getattr(annotation, a) for a in ("__supertype__", "__value__") if hasattr(annotation, a)
    ]
