"""Converts what a job returns to and from JSON, using its return annotation."""

import contextlib
import inspect
from collections.abc import Callable
from functools import cached_property
from types import NoneType
from typing import Any

import msgspec

from ..redaction import WHOLE_RESULT
from . import annotations, codec, fidelity
from .codec import BAD_VALUE, Codec, Own
from .restoring import restored

_PLAIN = Codec(codec.encode_any, msgspec.json.decode)


class Results:
    """Where the annotation is missing, says `Any` or does not fit, a value arrives as plain JSON.

    A record of a subclass, or of a union that JSON cannot tell apart, gets a note of three parts:
    its class's name, its own JSON, and its own notes. The name is only ever looked up among the
    annotation's classes and their subclasses, so a store cannot make a reader import anything.
    """

    def __init__(self, function: Callable[..., Any], own: Own) -> None:
        self._own = own
        self._function = function

    def write(self, value: Any) -> tuple[str, Any]:
        """Returns the JSON and its notes. Raises one of `BAD_VALUE` if the value would change."""
        json = fidelity.untyped_json(value, self._own)
        if self._annotation is Any:
            return json, None
        with contextlib.suppress(*BAD_VALUE):
            return json, fidelity.notes_on(value, self._codec.decode(json), "result")
        with contextlib.suppress(*BAD_VALUE):  # An alias may be written, and not be read.
            typed = self._codec.encode(value).decode()
            return typed, fidelity.notes_on(value, self._codec.decode(typed), "result")
        arrived = self._decode(json)
        try:
            return json, fidelity.notes_on(value, arrived, "result", self._note_class)
        except fidelity.Changed:
            # A class may choose to leave a field out, or to round it. Then it arrives as written.
            if fidelity.untyped_json(arrived, self._own) != json:
                raise
        return json, None

    def read(self, json: str, notes: Any) -> Any:
        return restored(self._decode(json), notes, self._rebuild)

    def write_exactly(self, value: Any) -> tuple[str, Any]:
        """Is like `write`, but also raises unless `read_exactly` would give the value back."""
        if value is None and self._annotation in (Any, NoneType):
            return "null", None
        json, notes = self.write(value)
        arrived = self.read_exactly(json, notes)
        if self._annotation is Any:
            fidelity.notes_on(value, arrived, "the result")
        return json, notes

    def read_exactly(self, json: str, notes: Any) -> Any:
        """Raises one of `BAD_VALUE` if the JSON does not fit the annotation."""
        return restored(self._codec.decode(json), notes, self._rebuild)

    def aliases(self) -> list[set[str]]:
        return annotations.aliases(self._annotation, WHOLE_RESULT, self._own or ())

    def _decode(self, json: str) -> Any:
        with contextlib.suppress(*BAD_VALUE):
            return self._codec.decode(json)
        return msgspec.json.decode(json)

    def _note_class(self, sent: Any, _arrived: Any, path: str) -> list[Any] | None:
        if self._classes().get(name := _name_of(type(sent))) is not type(sent):
            return None
        try:
            its = codec.for_type(type(sent), self._own, round_trip=False)
            arrived = its.decode(json := its.encode(sent).decode())
        except BAD_VALUE:  # It does not fit even its own class.
            return None
        return [name, json, fidelity.notes_on(sent, arrived, path, self._note_class)]

    def _rebuild(self, value: Any, note: list[Any]) -> Any:
        with contextlib.suppress(KeyError, *BAD_VALUE):
            name, json, notes = note
            its = codec.for_type(self._classes()[name], self._own, round_trip=False)
            return restored(its.decode(json), notes, self._rebuild)
        return value

    def _classes(self) -> dict[str, type]:
        parts = annotations.parts(self._annotation, self._own or ())
        found = list(filter(annotations.is_record, parts))
        for each in found:
            found += [subclass for subclass in type.__subclasses__(each) if subclass not in found]
        return {_name_of(each): each for each in found}

    @cached_property
    def _annotation(self) -> Any:
        if isinstance(self._function, type):
            return self._function
        try:
            returned = inspect.signature(self._function).return_annotation
        except ValueError:  # It is written in C.
            return Any
        parameter = inspect.Parameter("it", inspect.Parameter.KEYWORD_ONLY, annotation=returned)
        with (
            contextlib.suppress(*BAD_VALUE),
            annotations.explained("", self._function, parameter) as annotation,
        ):
            # Its fields' types must be found too.
            list(annotations.parts(annotation, self._own or ()))
            return annotation
        return Any

    @cached_property
    def _codec(self) -> Codec:
        with contextlib.suppress(NameError, *BAD_VALUE):
            return codec.for_type(self._annotation, self._own, round_trip=False)
        return _PLAIN


def _name_of(kind: type) -> str:
    return kind.__qualname__
