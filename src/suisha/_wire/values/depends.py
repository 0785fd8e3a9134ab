"""`Depends`, and how to tell which of a function's parameters have it."""

import functools
import inspect
import typing
from collections.abc import Callable
from typing import Any

from msgspec import Struct

from ..._core.errors import ConfigError
from . import annotations, decorators


class _Marker(Struct, frozen=True, eq=False):
    """Its field has the name that FastAPI's has."""

    dependency: Callable[..., Any] | None

    def __repr__(self) -> str:
        return f"Depends({name_of(self.dependency) if self.dependency else ''})"


def Depends(provider: Callable[..., Any] | None = None, /) -> Any:
    """Mark a parameter as one that `provider` supplies in each attempt, so that it is never sent.

    For example: `db: Session = Depends(get_db)`. A provider is a function that returns the value,
    or a generator that yields it and then cleans up. Without one, the parameter's class is called.
    """
    if provider is not None and not callable(provider):
        raise ConfigError(
            f"Depends was given {provider!r:.100}, which cannot be called. Pass the provider "
            "itself, as in Depends(get_db), without calling it."
        )
    return _Marker(provider)


def marked(function: Callable[..., Any]) -> list[str]:
    """Returns the names of the parameters that providers are to supply."""
    try:
        parameters = inspect.signature(function).parameters.values()
    except ValueError:  # It is written in C.
        return []
    given = function.keywords if isinstance(function, functools.partial) else ()
    return [
        parameter.name
        for position, parameter in enumerate(parameters)
        if parameter.name not in given and _is_marked(function, parameter, position)
    ]


def notes_of(function: Callable[..., Any], parameter: inspect.Parameter) -> list[Any]:
    """Returns the default, and then what `Annotated` adds, from the outside in.

    It raises `NameError` if the annotation is needed and cannot be resolved.
    """
    if is_marker(parameter.default) or type(parameter.annotation) is type:
        return [parameter.default]
    annotation = annotations.of_parameter(function, parameter)
    annotation = getattr(annotation, "__value__", annotation)  # Made by the `type` statement.
    is_annotated = typing.get_origin(annotation) is typing.Annotated
    return [parameter.default, *reversed(annotation.__metadata__ if is_annotated else ())]


def is_marker(note: object) -> bool:
    return type(note) is _Marker or is_fastapis(note, "Depends")


def is_fastapis(note: object, *classes: str) -> bool:
    """Whether it is an instance of one of those classes of FastAPI, which is not imported."""
    return any(
        kind.__module__ == "fastapi.params" and kind.__name__ in classes
        for kind in type(note).__mro__
    )


def name_of(provider: object) -> str:
    return str(getattr(getattr(provider, "func", provider), "__name__", type(provider).__name__))


def _is_marked(function: Callable[..., Any], parameter: inspect.Parameter, position: int) -> bool:
    try:
        marker = next(filter(is_marker, notes_of(function, parameter)), None)
    except Exception:  # Whatever needs the annotation reports that, once the app has loaded.
        return "Depends(" in str(parameter.annotation)
    if marker is None or type(marker) is _Marker:
        return marker is not None
    # A function that a web app shares may have a decorator that supplies the value in a worker.
    is_supplied = position < decorators.count_added(function)
    return not is_supplied and parameter.name not in decorators.names_mentioned(function)
