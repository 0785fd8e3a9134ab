"""A job's arguments, to and from its payload: a JSON object, typed by the function's signature."""

import contextlib
import inspect
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec import Raw

from .._core.checks import did_you_mean
from .._core.errors import ArgumentError, ConfigError, UnknownArgument
from .._core.specs import Call
from . import annotations, codec, fidelity, text
from .codec import BAD_VALUE, Codec

_split = msgspec.json.Decoder(dict[str, Raw] | None).decode
_join = msgspec.json.Encoder().encode


class Arguments:
    def __init__(self, job: str, function: Callable[..., Any]) -> None:
        self._job = job
        self._function = function
        self._signature = inspect.signature(function)
        self._parameters = parameters = self._signature.parameters.values()
        if starred := [p.name for p in parameters if p.kind is p.VAR_POSITIONAL]:
            raise ConfigError(
                f'Job "{job}" takes *{starred[0]}, but arguments travel by name. Take a list.'
            )
        self._rest = next((p.name for p in parameters if p.kind is p.VAR_KEYWORD), None)
        self._positional = [p.name for p in parameters if p.kind < p.KEYWORD_ONLY]
        self._positional_only = [p for p in parameters if p.kind is p.POSITIONAL_ONLY]
        self._required = {p.name for p in parameters if p.default is p.empty} - {self._rest}
        with contextlib.suppress(annotations.NotDefinedYet):
            self.check()

    def check(self) -> None:
        """Raise `ConfigError` unless every parameter has a type that survives the trip."""
        _ = self._codecs

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> str:
        """Each value is decoded again, so what a worker would refuse or misread fails here."""
        named = dict(zip(self._positional, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs) or not self._required <= named.keys():
            try:
                self._signature.bind(*args, **kwargs)
            except TypeError as error:
                self._check_names(kwargs)
                raise ArgumentError(f"{self._job}(): {error}.") from None
        codecs, encoded = self._codecs, {}
        for name, value in named.items():
            encode, decode = codecs.get(name) or self._codec_of_rest(name)
            try:
                encoded[name] = Raw(encode(value))
                arrived = decode(encoded[name])
            except BAD_VALUE as error:
                raise self._misfit(name, error) from None
            if value != arrived and (change := fidelity.difference(value, arrived, name)):
                raise ArgumentError(f"{self._job}(): {change}. Check the parameter's annotation.")
        return text.checked(_join(encoded).decode())

    def bind(self, payload: str | None) -> tuple[Call]:
        try:
            encoded = (_split(text.checked(payload)) if payload else None) or {}
        except ValueError as error:
            raise ArgumentError(f"The payload is not a JSON object: {error}.") from None
        codecs, values = self._codecs, {}
        if not encoded.keys() <= codecs.keys():
            self._check_names(encoded)
        if not self._required <= encoded.keys():
            missing = ", ".join(sorted(self._required - encoded.keys()))
            raise ArgumentError(f"{self._job}(): the payload lacks {missing}.")
        for name, json in encoded.items():
            try:
                values[name] = (codecs.get(name) or self._codec_of_rest(name)).decode(json)
            except BAD_VALUE as error:
                raise self._misfit(name, error) from None
        if self._positional_only:
            leading = [values.pop(p.name, p.default) for p in self._positional_only]
            return (partial(self._function, *leading, **values),)
        return (partial(self._function, **values),)

    def by_name(self, payload: str | None) -> dict[str, Any]:
        """The values that the function would get, its defaults too."""
        values = dict(self._bound(*self.bind(payload)).arguments)
        rest: dict[str, Any] = values.pop(self._rest) if self._rest else {}
        return values | rest

    def json_for(self, name: str, typed: str) -> bytes:
        """What someone typed for an argument: as JSON where that fits its type, else as text."""
        decode = (self._codecs.get(name) or self._codec_of_rest(name)).decode
        with contextlib.suppress(*BAD_VALUE):
            if not isinstance(decode(text.checked(typed)), str):
                return typed.encode()
        return _join(typed.encode(errors="replace").decode())

    def keyed_by(self, option: str, function: Callable[..., Any]) -> Callable[[Any], Any]:
        """A function of a call, from one that takes all of the job's arguments, or some by name."""
        wanted = inspect.signature(function).parameters
        by_name = all(
            name in self._signature.parameters
            and name != self._rest
            and p.kind != p.POSITIONAL_ONLY
            for name, p in wanted.items()
        )
        if not by_name:
            named = [p.name for p in self._parameters if p.kind is p.KEYWORD_ONLY]
            try:
                inspect.signature(function).bind(*self._positional, **dict.fromkeys(named))
            except TypeError:
                raise ConfigError(
                    f'The {option} function of "{self._job}" must take its arguments, or some of '
                    f"them by their names: {', '.join(self._signature.parameters)}."
                ) from None

        def key(call: Any) -> Any:
            bound = self._bound(call)
            if by_name:
                return function(**{name: bound.arguments[name] for name in wanted})
            return function(*bound.args, **bound.kwargs)

        return key

    def check_redacted(self, names: Iterable[str]) -> None:
        """A misspelt name would hide nothing. It may also be a field inside an argument."""
        for name in names:
            if name not in self._signature.parameters and (
                hint := did_you_mean(name, self._signature.parameters)
            ):
                raise ConfigError(f'Job "{self._job}" has no argument "{name}" to redact.{hint}')

    def decode_result(self, json: str) -> Any:
        """By the return annotation, where that can be read and fits; else as plain JSON."""
        returned = inspect.Parameter(
            "it", inspect.Parameter.KEYWORD_ONLY, annotation=self._signature.return_annotation
        )
        with (
            contextlib.suppress(*BAD_VALUE),
            annotations.explained("", self._function, returned) as annotation,
        ):
            return codec.for_type(annotation, round_trip=False).decode(json)
        return msgspec.json.decode(json)

    def _bound(self, call: Any) -> inspect.BoundArguments:
        bound = self._signature.bind(*call.args, **call.keywords)
        bound.apply_defaults()
        return bound

    @cached_property
    def _codecs(self) -> dict[str, Codec]:
        return {parameter.name: self._codec_for(parameter) for parameter in self._parameters}

    def _codec_for(self, parameter: inspect.Parameter) -> Codec:
        where = f'Parameter "{parameter.name}" of job "{self._job}"'
        with annotations.explained(where, self._function, parameter) as annotation:
            return codec.for_type(annotation, round_trip=True)

    def _codec_of_rest(self, name: str) -> Codec:
        self._check_names([name])
        return self._codecs[self._rest or name]

    def _check_names(self, names: Mapping[str, object] | list[str]) -> None:
        for name in names:
            if not self._rest and name not in self._codecs:
                hint = did_you_mean(name, self._codecs)
                if name in ("delay", "countdown", "at", "eta", "queue"):
                    hint += " Options such as delay, at and queue go in using(...)."
                raise UnknownArgument(f'{self._job}() has no argument "{name[:100]}".{hint}')

    def _misfit(self, name: str, error: Exception) -> ArgumentError:
        return ArgumentError(f'{self._job}(): argument "{name}": {codec.explain(error)}.')


def untyped_payload(job: str, arguments: Mapping[str, Any]) -> str:
    """The payload of a job whose signature is another service's."""
    try:
        return text.checked(fidelity.untyped_json(arguments))
    except BAD_VALUE as error:
        raise ArgumentError(f"{job}(): {codec.explain(error)}.") from None
