"""Converts a job's arguments to and from its payload, using the types in its signature."""

import contextlib
import inspect
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from functools import cached_property, partial
from typing import Any

import msgspec
from msgspec import Raw

from ..._core.checks import did_you_mean
from ..._core.errors import ArgumentError, ConfigError, UnknownArgument
from ..._core.specs import BoundCall
from .. import text
from . import annotations, codec, depends, fidelity, unknown_fields
from .codec import BAD_VALUE, Codec, Own
from .providers import Dependencies, Overrides, dependencies_of
from .restoring import restored
from .signature import Signature, required

Exact = dict[str, Any]
"""Details that JSON cannot express, sent beside the payload. docs/formats.md lists the keys."""

_split = msgspec.json.Decoder(dict[str, Raw] | None).decode
_join = msgspec.json.Encoder().encode


class Arguments:
    def __init__(
        self,
        job: str,
        function: Callable[..., Any],
        own: Own = None,
        overrides: Overrides | None = None,
        *,
        is_workflow: bool = False,
    ) -> None:
        self._job = job
        self._own = own
        self._overrides = {} if overrides is None else overrides
        self._is_workflow = is_workflow
        self._function = function
        self._declared = inspect.signature(function).parameters
        if starred := [p.name for p in self._declared.values() if p.kind is p.VAR_POSITIONAL]:
            raise ConfigError(
                f'Job "{job}" takes *{starred[0]}, but arguments travel by name. Take a list.'
            )
        with contextlib.suppress(annotations.NotDefinedYet):
            self._signature = Signature(job, function, own, loaded=False)
            if self.dependencies:
                self.dependencies.check(loaded=False)

    @cached_property
    def dependencies(self) -> Dependencies | None:
        found = dependencies_of(f'Job "{self._job}"', self._function, self._overrides)
        if found and self._is_workflow:
            raise ConfigError(
                f'Workflow "{self._job}" has Depends on "{next(iter(found.parameters))}", but its '
                "function runs again at every wake. Move that parameter to the function of the "
                "step that needs it."
            )
        return found

    @cached_property
    def _partial(self) -> Callable[..., BoundCall]:
        return self.dependencies.bind if self.dependencies else partial

    @cached_property
    def _signature(self) -> Signature:
        return Signature(self._job, self._function, self._own, loaded=True)

    def check(self) -> None:
        """Raise `ConfigError` unless every parameter has a type that survives the trip, or a
        provider that can run."""
        _ = self._signature
        if self.dependencies:
            self.dependencies.check(loaded=True)

    def encode(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> tuple[str, Exact | None]:
        """Returns the payload and its details. Each value is also decoded again, so that one which
        a worker would refuse or misread fails here, at the sender."""
        signature = self._signature
        named = dict(zip(signature.positional, args, strict=False), **kwargs)
        if len(named) != len(args) + len(kwargs) or not signature.required <= named.keys():
            self._refuse_call(args, kwargs)
        exact: Exact = {}
        payload = self._encode_plain(named) or self._encode_each(named, exact)
        if args and signature.keeps_positions:
            exact["positional"] = len(args)
        return payload, exact or None

    def _encode_plain(self, named: dict[str, Any]) -> str | None:
        """Encodes all the values in one pass, if they are plain data that arrives unchanged."""
        if decode := self._signature.decode_plain:
            try:
                payload = text.checked(codec.encode_any(named).decode())
                return payload if decode(payload) == named else None
            except BAD_VALUE:
                pass  # Writing them one by one finds out what is wrong.
        return None

    def _encode_each(self, named: dict[str, Any], exact: Exact) -> str:
        """Adds to `exact` whatever the values need beside their JSON."""
        signature, encoded = self._signature, {}
        for name, value in named.items():
            its = signature.codecs.get(name) or self._codec_of_rest(name)
            try:
                encoded[name] = Raw(its.encode(value))
                arrived = its.decode(encoded[name])
                may_differ = its.needs_notes or value != arrived
                if may_differ and (notes := fidelity.notes_on(value, arrived, name)):
                    exact.setdefault("notes", {})[name] = notes
            except fidelity.Changed as change:
                hint = "Check the parameter's annotation."
                raise ArgumentError(f"{self._job}(): {change}. {hint}") from None
            except BAD_VALUE as error:
                raise self._misfit(name, error, value) from None
            if its.has_fields:
                exact["fields"] = True
        return text.checked(_join(encoded).decode())

    def bind(self, payload: str | None, exact: Exact | None = None) -> tuple[BoundCall]:
        if payload and not exact and (decode := self._signature.decode_plain):
            try:
                return (self._partial(self._function, **decode(text.checked(payload))),)
            except BAD_VALUE:
                pass  # Reading it value by value finds out what is wrong.
        return self._bind_each(payload, exact)

    def _bind_each(self, payload: str | None, exact: Exact | None) -> tuple[BoundCall]:
        try:
            encoded = (_split(text.checked(payload)) if payload else None) or {}
        except ValueError as error:
            raise ArgumentError(f"The payload is not a JSON object: {error}.") from None
        signature, values = self._signature, {}
        if encoded.keys() != signature.codecs.keys():
            self._check_payload(encoded)
        is_whole = exact and exact.get("fields")
        for name, json in encoded.items():
            its = signature.codecs.get(name) or self._codec_of_rest(name)
            if is_whole and its.has_fields:
                values[name] = self._decode_whole(name, its, json)
                continue
            try:
                values[name] = its.decode(json)
            except BAD_VALUE as error:
                raise self._misfit(name, error) from None
        if not (exact or signature.positional_only):
            return (self._partial(self._function, **values),)
        return (self._call_of(values, exact or {}),)

    def by_name(self, payload: str | None, exact: Exact | None = None) -> dict[str, Any]:
        """Returns the values that the function would be called with, including its defaults."""
        values, rest = dict(self._bound(*self.bind(payload, exact)).arguments), self._signature.rest
        others: dict[str, Any] = values.pop(rest) if rest else {}
        return values | others

    def json_for(self, name: str, typed: str) -> bytes:
        """Converts what someone typed for an argument: as JSON if that fits its type, else as
        text."""
        from decimal import Decimal

        decode, quoted = self.codec_of(name).decode, _join(typed.encode(errors="replace").decode())

        def value_of(json: str) -> object:
            with contextlib.suppress(Exception):  # A codec or a validator may raise anything.
                return decode(text.checked(json))
            return json

        value = value_of(typed)
        # pydantic reads a number into a Decimal by way of a float, which loses digits.
        if isinstance(value, Decimal) and isinstance(value_of(quoted.decode()), Decimal):
            return quoted
        return quoted if isinstance(value, str) else typed.encode()

    def codec_of(self, name: str) -> Codec:
        """Raises `ArgumentError` if the job takes no such argument."""
        return self._signature.codecs.get(name) or self._codec_of_rest(name)

    def names(self) -> list[str]:
        """Returns the parameters that a call may give by name."""
        return [name for name in self._signature.codecs if name != self._signature.rest]

    def keyed_by(self, option: str, function: Callable[..., Any]) -> Callable[[Any], Any]:
        """Adapts a key function, which takes all of the job's arguments or some of them by name, so
        that it takes a bound call."""
        wanted, declared = inspect.signature(function).parameters, self._declared_to_travel()
        by_name = all(
            name in declared
            and declared[name].kind != p.VAR_KEYWORD
            and p.kind != p.POSITIONAL_ONLY
            for name, p in wanted.items()
        )
        if not by_name:
            leading = [p.name for p in declared.values() if p.kind < p.KEYWORD_ONLY]
            named = [p.name for p in declared.values() if p.kind is p.KEYWORD_ONLY]
            try:
                inspect.signature(function).bind(*leading, **dict.fromkeys(named))
            except TypeError:
                raise ConfigError(
                    f'The {option} function of "{self._job}" must take its arguments, or some of '
                    f"them by their names: {', '.join(declared)}."
                ) from None

        def key(call: Any) -> Any:
            bound = self._bound(call)
            if by_name:
                return function(**{name: bound.arguments[name] for name in wanted})
            return function(*bound.args, **bound.kwargs)

        return codec.lowering(key, self._own)

    def needed(self) -> list[str]:
        """Returns the parameters that every call must give."""
        if "_signature" in vars(self):
            return sorted(self._signature.required)
        return sorted(required(self._function) & self._declared_to_travel().keys())

    def check_redacted(self, names: Collection[str]) -> None:
        """Checks that each name is a parameter or a field inside one, since a misspelt name would
        hide nothing."""
        kinds = self._signature.types.values() if "_signature" in vars(self) else ()
        fields = (name for kind in kinds for name in annotations.field_names(kind, self._own or ()))
        known = {*self._declared, *fields} if names else ()
        for name in names:
            if name not in known and (hint := did_you_mean(name, self._declared)):
                raise ConfigError(f'Job "{self._job}" has no argument "{name}" to redact.{hint}')

    def aliases(self) -> list[set[str]]:
        return [
            names
            for name, each in self._signature.types.items()
            for names in annotations.aliases(each, name, self._own or ())
        ]

    def _declared_to_travel(self) -> Mapping[str, inspect.Parameter]:
        """Returns the parameters that are sent in the message, as far as that is known at
        declaration, when some types may not be defined yet."""
        if "_signature" in vars(self):
            return self._signature.call.parameters
        provided = depends.marked(self._function)
        return {name: each for name, each in self._declared.items() if name not in provided}

    def _decode_whole(self, name: str, its: Codec, json: Raw) -> Any:
        """Raises `UnknownArgument` if the sender's class has a field that ours lacks, so that the
        job waits for a newer worker."""
        try:
            value = its.decode(json)
        except BAD_VALUE as error:
            kind = UnknownArgument if unknown_fields.is_refusal(error) else ArgumentError
            raise kind(*self._misfit(name, error).args) from None
        if path := unknown_fields.dropped(its, json, value):
            raise UnknownArgument(f'{self._job}() has no field "{name}{path[:100]}".')
        return value

    def _call_of(self, values: dict[str, Any], exact: Exact) -> BoundCall:
        """Passes by position what the caller gave by position, so that a decorator sees the same
        arguments as in a direct call."""
        signature = self._signature
        values = restored(values, exact.get("notes"))
        leading = [values.pop(p.name, p.default) for p in signature.positional_only]
        if signature.keeps_positions and isinstance(count := exact.get("positional"), int):
            for name in signature.leading[len(leading) : count]:
                if name not in values:
                    break
                leading.append(values.pop(name))
        return self._partial(self._function, *leading, **values)

    def _bound(self, call: Any) -> inspect.BoundArguments:
        args, keywords = call.args, call.keywords
        if isinstance(own := self._function, partial) and call.func is not own:
            # Python has merged the two partials, and the inner one's values do not travel.
            args = args[len(own.args) :]
            keywords = {k: v for k, v in keywords.items() if k not in self._signature.supplied}
        bound = self._signature.call.bind_partial(*args, **keywords)
        bound.apply_defaults()
        return bound

    def _refuse_call(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> None:
        self._check_names(kwargs)
        try:
            self._signature.call.bind(*args, **kwargs)
        except TypeError as error:
            reasons = "".join(f" {why}" for why in self._signature.supplied.values())
            reasons += "".join(f" {_never_sent(name)}" for name in self._signature.provided)
            raise ArgumentError(f"{self._job}(): {error}.{reasons}") from None

    def _codec_of_rest(self, name: str) -> Codec:
        self._check_names([name])
        return self._signature.codecs[self._signature.rest or name]

    def _check_payload(self, encoded: dict[str, Raw]) -> None:
        if not encoded.keys() <= self._signature.codecs.keys():
            self._check_names(encoded)
        if missing := self._signature.required - encoded.keys():
            raise ArgumentError(f"{self._job}(): the payload lacks {', '.join(sorted(missing))}.")

    def _check_names(self, names: Iterable[str]) -> None:
        signature = self._signature
        for name in names:
            if why := signature.supplied.get(name):
                raise ArgumentError(f"{why} It can only come from the job's decorator.")
            if name in signature.provided:
                raise UnknownArgument(f"{self._job}(): {_never_sent(name)} Leave it out.")
            if not signature.rest and name not in signature.codecs:
                hint = did_you_mean(name, signature.codecs)
                if name in ("delay", "countdown", "at", "eta", "queue"):
                    hint += " Options such as delay, at and queue go in using(...)."
                raise UnknownArgument(f'{self._job}() has no argument "{name[:100]}".{hint}')

    def _misfit(self, name: str, error: Exception, sent: object = None) -> ArgumentError:
        where = fidelity.unwritable_in(sent, name, self._own) or name
        return ArgumentError(f'{self._job}(): argument "{where}": {codec.explain(error)}.')


def _never_sent(name: str) -> str:
    return f'"{name}" comes from its provider, and is never sent.'


def untyped_payload(job: str, arguments: Mapping[str, Any], own: Own) -> str:
    """Returns the payload of a remote job, whose signature only the other service knows."""
    try:
        return text.checked(fidelity.untyped_json(arguments, own))
    except BAD_VALUE as error:
        where = fidelity.unwritable_in(arguments, "", own).lstrip(".")
        about = f'argument "{where}": ' if where else ""
        raise ArgumentError(f"{job}(): {about}{codec.explain(error)}.") from None
