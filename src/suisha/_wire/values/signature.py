"""Works out which of a job's parameters are sent in its message, and the codec of each."""

import inspect
from collections.abc import Callable
from functools import cached_property
from itertools import takewhile
from typing import Any

from msgspec import NODEFAULT, UNSET, defstruct, json
from msgspec.structs import asdict

from ..._core.errors import ConfigError
from . import annotations, codec, decorators, depends
from .annotations import NotDefinedYet
from .codec import Codec, Own


class Signature:
    """Raises `ConfigError` for a parameter that cannot travel, unless a decorator may supply it.

    Until the app is `loaded`, a type that cannot be found raises `NotDefinedYet` instead.
    """

    def __init__(self, job: str, function: Callable[..., Any], own: Own, *, loaded: bool) -> None:
        self._own = own
        self.codecs: dict[str, Codec] = {}
        self.types: dict[str, Any] = {}
        self.supplied: dict[str, str] = {}
        """The parameters that are left to a decorator, each with the reason."""
        is_decorated = decorators.is_decorated(function)
        self.provided = depends.marked(function)
        """The parameters that have `Depends`. Callers see the function as if it lacked them."""
        every = inspect.signature(function).parameters
        declared = [p for p in every.values() if p.name not in self.provided]
        for parameter in declared:
            try:
                self._add(job, function, parameter)
            except ConfigError as error:
                if not is_decorated or (isinstance(error, NotDefinedYet) and not loaded):
                    raise
                self.supplied[parameter.name] = str(error)
        paths = self._leave_paths(function, list(every)) if is_decorated else set()
        parameters, is_shifted = [], False
        for parameter in declared:
            if parameter.name in self.supplied:
                # A value given by position would land in it, unless the wrapper puts its own first.
                is_shifted = is_shifted or not decorators.adds_positional(function)
            elif is_shifted and parameter.kind is parameter.POSITIONAL_OR_KEYWORD:
                parameters.append(parameter.replace(kind=parameter.KEYWORD_ONLY))
            else:
                parameters.append(parameter)
        self.call = inspect.Signature(parameters)
        self.rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self.positional = [p.name for p in parameters if p.kind < p.KEYWORD_ONLY]
        before = set(takewhile(lambda name: name not in self.provided, every))
        self.leading = [name for name in self.positional if name in before]
        """Those of `positional` that the function itself can be given by position."""
        self.positional_only = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self.required = (required(function) & self.codecs.keys()) - paths
        self.keeps_positions = decorators.takes_positional(function)

    @cached_property
    def decode_plain(self) -> Callable[[str], dict[str, Any]] | None:
        """Decodes a whole payload in one pass, which is faster than one value at a time.

        It is None unless every value is plain data that goes by name. It raises `ValueError` for
        any payload that does not fit exactly, and leaves the explanation to `Arguments`.
        """
        if self.rest or self.positional_only or any(c.needs_notes for c in self.codecs.values()):
            return None
        fields = [
            (name, Any if kind is object else kind, NODEFAULT if name in self.required else UNSET)
            for name, kind in self.types.items()
        ]
        try:
            payload = defstruct("Payload", fields, kw_only=True, forbid_unknown_fields=True)
            decode = json.Decoder(payload).decode
        except TypeError:  # A struct cannot have a field of that name, such as `__dict__`.
            return None
        if len(self.required) == len(fields):
            return lambda text: asdict(decode(text))
        return lambda text: {k: v for k, v in asdict(decode(text)).items() if v is not UNSET}

    def _leave_paths(self, function: Callable[..., Any], names: list[str]) -> set[str]:
        """Returns the parameters with paths, which a call may leave out. A decorator often supplies
        one, such as a temporary folder, and its code need not show that."""
        paths = {
            name
            for name, kind in self.types.items()
            if not any(
                map(
                    annotations.needs_pydantic,
                    parts := list(annotations.parts(kind, self._own or ())),
                )
            )
            and any(map(annotations.is_path, parts))
        }
        for name in paths.intersection(names[: decorators.count_added(function)] if paths else ()):
            del self.codecs[name], self.types[name]
            self.supplied[name] = f'"{name}" stands where the decorator passes a value of its own.'
        return paths

    def _add(self, job: str, function: Callable[..., Any], parameter: inspect.Parameter) -> None:
        where = f'Parameter "{parameter.name}" of job "{job}"'
        with annotations.explained(where, function, parameter) as annotation:
            self.codecs[parameter.name] = codec.for_type(annotation, self._own, round_trip=True)
            self.types[parameter.name] = annotation


def required(function: Callable[..., Any]) -> set[str]:
    """Returns the parameters without a default, except those that a decorator may supply."""
    parameters = inspect.signature(function).parameters.values()
    names = {p.name for p in parameters if p.default is p.empty and p.kind is not p.VAR_KEYWORD}
    return names - decorators.names_mentioned(function)
