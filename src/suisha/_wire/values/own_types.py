"""An app's own types, with the functions that `App(codecs=...)` gives to convert them."""

import contextlib
import copy
import inspect
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import msgspec

from ..._core.errors import ConfigError, describe
from . import annotations, members
from .members import SETS

_SIGNS_OF_A_MISFIT = (TypeError, ValueError, LookupError, AttributeError, ArithmeticError)
"""What a conversion raises for data of the wrong shape. Any other error is a fault of its own."""
_OF_FIXED_FORM = ("builtins", "datetime", "decimal", "uuid", "typing")
_BUILT_IN_WITHOUT_FORM = (complex, range, slice)


class OwnTypes:
    def __init__(self, codecs: object) -> None:
        if not isinstance(codecs, Mapping):
            raise ConfigError(
                f"codecs={codecs!r:.100} must be a dict, as in {{Money: (to_json, from_json)}}."
            )
        self._pairs = {_checked_class(kind): _checked_pair(kind, p) for kind, p in codecs.items()}
        self._serializers: dict[type, Any] = {}

    def __contains__(self, kind: object) -> bool:
        return isinstance(kind, type) and kind in self._pairs

    def to_json(self, kind: type, value: Any) -> Any:
        with _converting(f"The codec of {kind.__name__} could not write it"):
            data = self._pairs[kind][0](value)
        if isinstance(data, kind) and type(data) is type(value):
            raise ValueError(f"The codec of {kind.__name__} must write it as plain JSON data")
        return self.lowered(data)

    def from_json(self, kind: type, data: Any) -> Any:
        with _converting(f"The codec of {kind.__name__} could not read it"):
            value = self._pairs[kind][1](data)
        if not isinstance(value, kind):
            raise ValueError(f"The codec of {kind.__name__} read it as a {type(value).__name__}")
        return value

    def kind_of(self, value: object) -> type | None:
        """Returns the nearest of the value's classes that has a codec."""
        return next((kind for kind in type(value).__mro__ if kind in self._pairs), None)

    def lowered(self, value: Any) -> Any:
        """Returns the value with JSON data in place of our types. It changes nothing in place.

        A hook of the encoder would not do, since it is never asked about a dataclass or an enum.
        """
        if type(value) in members.SCALARS:
            return value
        if kind := self.kind_of(value):
            return self.to_json(kind, value)
        if isinstance(value, dict):
            return {self.lowered(key): self.lowered(item) for key, item in value.items()}
        if isinstance(value, (list, tuple, *SETS)):
            return [self.lowered(item) for item in value]
        if annotations.is_model(type(value)):
            return msgspec.Raw(self._json_of_model(value))
        twin = value
        for name, item in (members.fields_of(value) or {}).items():
            if (data := self.lowered(item)) is not item:
                twin = copy.copy(value) if twin is value else twin
                members.assign(twin, name, data)
        return twin

    def _json_of_model(self, model: Any) -> bytes:
        from . import own_in_pydantic

        if (kind := type(model)) not in self._serializers:
            self._serializers[kind] = own_in_pydantic.serializer_of(kind, self)
        json: bytes = self._serializers[kind].to_json(model, by_alias=True, fallback=self._fallback)
        return json

    def _fallback(self, value: object) -> Any:
        if kind := self.kind_of(value):
            return self.to_json(kind, value)
        raise TypeError(f"{type(value).__name__} cannot be written as JSON")


@contextlib.contextmanager
def _converting(failure: str) -> Iterator[None]:
    try:
        yield
    except _SIGNS_OF_A_MISFIT as error:
        raise ValueError(f"{failure}: {describe(error)}") from error


def _checked_class(kind: object) -> type:
    if not isinstance(kind, type):
        raise ConfigError(
            f"codecs has the key {kind!r:.100}, which is not a class. Give the class of the value "
            "itself. Its codec then applies inside lists, dicts and other classes too."
        )
    if kind.__module__ in _OF_FIXED_FORM and kind not in _BUILT_IN_WITHOUT_FORM:
        raise ConfigError(
            f"codecs cannot change how {kind.__name__} is written, since other programs rely on "
            "that. Leave it out, or wrap the value in a class of your own."
        )
    return kind


def _checked_pair(kind: type, pair: Any) -> tuple[Callable[[Any], Any], Callable[[Any], Any]]:
    name = kind.__name__
    if not (isinstance(pair, tuple | list) and len(pair) == 2 and all(map(callable, pair))):
        raise ConfigError(
            f"The codec of {name} is {pair!r:.100}, but must be two functions, as in "
            "(to_json, from_json)."
        )
    if any(map(inspect.iscoroutinefunction, pair)):
        raise ConfigError(f"The codec of {name} cannot be async, since enqueue is not.")
    return pair[0], pair[1]
