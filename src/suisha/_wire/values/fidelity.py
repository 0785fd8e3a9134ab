"""Checks that a value survives JSON unchanged, and makes notes on what JSON cannot express.

The notes have the same shape as the value. The note on a time is the name of its zone. The note on
a container or a record is a dict of its members' notes, in which the key "" lists the fields that a
pydantic model left unset. A long list or dict has its distinct notes under "*", and under "" which
of them each item takes. `restoring.py` applies the notes.
"""

import math
import reprlib
from collections.abc import Callable, Mapping
from datetime import datetime, time
from typing import Any

from . import codec
from .codec import Own
from .members import SCALARS, SEQUENCES, SETS, fields_of

TABLE, CHOICES, UNSET_FIELDS, OF_KEY = "*", "", "", " key"
_FEW_NOTES = 8

OnOtherType = Callable[[Any, Any, str], Any]
"""Is given a value, the other type of value that it arrived as, and its path. It returns a note, or
raises `Changed`."""


class Changed(ValueError):
    def __init__(self, sent: object, arrived: object, path: str) -> None:
        self.is_of_type = type(sent) is not type(arrived)
        self.without_values = (
            f"{path} would change. Its type is {type(sent).__name__}, and it would arrive as "
            f"{type(arrived).__name__}"
        )
        super().__init__(
            f"{path} is the {type(sent).__name__} {reprlib.repr(sent)}, but would arrive as the "
            f"{type(arrived).__name__} {reprlib.repr(arrived)}"
        )


def notes_on(sent: Any, arrived: Any, path: str, on_other_type: OnOtherType | None = None) -> Any:
    """Returns the notes that turn `arrived` back into `sent`, or None if none are needed.

    It raises `Changed` if no notes can. Decoding alone would accept much that changes on the way:
    bytes for a `str` arrive as base64, a datetime for an unannotated parameter as text, and NaN as
    None. Values that compare equal are accepted, and so is a tuple that arrives as a list.
    """
    if type(sent) in SCALARS and sent == arrived:
        return None
    # In a repeated hour, times in different zones never compare equal, so their texts are compared.
    if _both(sent, arrived, (datetime, time)) and sent.isoformat() == arrived.isoformat():
        return _zone_of(sent)
    if (pairs := _pairs(sent, arrived)) is None:
        if _is_equal(sent, arrived, path):
            return None
        if on_other_type and type(sent) is not type(arrived):
            return on_other_type(sent, arrived, path)
        raise Changed(sent, arrived, path)
    notes = {}
    for label, before, after in pairs:
        try:
            if note := notes_on(before, after, f"{path}.{label}", on_other_type):
                notes[str(label)] = note
        except Changed as change:
            # A class may say that a field does not count, such as one that it works out afresh.
            if change.is_of_type or sent != arrived:
                raise
    if len(notes) > _FEW_NOTES and _has_order(arrived, pairs):
        return _tabled([notes.get(str(label)) for label, _, _ in pairs])
    if unset := fields_set(arrived) - fields_set(sent):
        notes[UNSET_FIELDS] = sorted(unset)
    return notes or None


def untyped_json(value: object, own: Own = None) -> str:
    """Encodes a value that has no declared type. It cannot be decoded to check it, so only the two
    losses that encoding itself causes are refused."""
    json = codec.encode_any(own.lowered(value) if own else value).decode()
    if "null" in json or "**********" in json:
        _refuse_losses(value, "$", own)
    return json


def unwritable_in(value: Any, path: str, own: Own = None) -> str:
    """Returns the path of the first part of a value that JSON cannot express, or ""."""
    try:
        codec.encode_any(own.lowered(value) if own else value)
    except RecursionError:
        return path
    except codec.BAD_VALUE:
        inside = (
            unwritable_in(part, f"{path}.{key}", own) for key, part in _members(value).items()
        )
        return next(filter(None, inside), path)
    return ""


def fields_set(value: Any) -> set[str]:
    """Returns the fields that were set on a pydantic model. For other values it is empty."""
    return getattr(value, "__pydantic_fields_set__", None) or set()


def label_of(key: object) -> str:
    """Names a dict's key or a set's item, in the same way in every process."""
    if type(key) is str:
        return key
    try:
        return codec.encode_any(key).decode()
    except codec.BAD_VALUE:  # Only pydantic can write it, as with a path or an IP address.
        return str(key)


def _is_equal(sent: Any, arrived: Any, path: str) -> bool:
    """A class with a codec may have no `==` of its own, or one that answers item by item."""
    equals: object = type(sent).__eq__
    if type(sent) is type(arrived) and equals is object.__eq__ and sent is not arrived:
        try:
            notes_on(sent.__getstate__(), arrived.__getstate__(), path)
        except Changed:
            return False
        return True
    answer = sent == arrived
    while getattr(answer, "ndim", 0):
        answer = answer.all()
    return bool(answer)


def _has_order(arrived: Any, pairs: list[Any]) -> bool:
    """Whether its members come in the same order in every process, with one pair for each."""
    return isinstance(arrived, (*SEQUENCES, dict)) and len(pairs) == len(arrived)


def _tabled(notes: list[Any]) -> dict[str, Any]:
    """Stores each distinct note once. Repeating them for thousands of items would fill a
    message."""
    places: dict[str, tuple[int, Any]] = {}
    choices = [places.setdefault(repr(note), (len(places), note))[0] for note in notes]
    return {TABLE: [note for _, note in places.values()], CHOICES: choices}


def _class_of(value: object) -> type:
    """pydantic makes a class for each `Page[Item]`, and decodes a plain `Page` as that."""
    return getattr(value, "__pydantic_generic_metadata__", {}).get("origin") or type(value)


def _pairs(sent: Any, arrived: Any) -> list[tuple[object, Any, Any]] | None:
    """Returns each member's label with its two values, or None if the members differ."""
    if _both(sent, arrived, SEQUENCES):
        same = len(sent) == len(arrived)
        return list(zip(range(len(sent)), sent, arrived, strict=True)) if same else None
    if isinstance(sent, SEQUENCES + SETS) and isinstance(arrived, SETS):
        return _matched(sent, arrived)
    if _both(sent, arrived, Mapping):
        if sent.keys() == arrived.keys() and all(type(key) is str for key in arrived):
            return [(key, sent[key], value) for key, value in arrived.items()]
        keys = _matched(sent, arrived)
        return keys and [
            pair
            for label, before, after in keys
            for pair in ((f"{label}{OF_KEY}", before, after), (label, sent[before], arrived[after]))
        ]
    before, after = fields_of(sent), fields_of(arrived)
    if before is None or after is None or _class_of(sent) is not _class_of(arrived):
        return None
    same = before.keys() == after.keys()
    return [(name, before[name], after[name]) for name in after] if same else None


def _matched(sent: Any, arrived: Any) -> list[tuple[object, Any, Any]] | None:
    """Pairs a set's items, or a dict's keys, by their labels."""
    before = {label_of(item): item for item in sent}
    after = {label_of(item): item for item in arrived}
    if len(sent) != len(arrived):
        return None
    if before.keys() != after.keys():  # They may still be equal, as 1 and 1.0 are.
        return [] if isinstance(arrived, SETS) and all(item in arrived for item in sent) else None
    return [(label, before[label], item) for label, item in after.items()]


def _both(sent: object, arrived: object, kinds: Any) -> bool:
    return isinstance(sent, kinds) and isinstance(arrived, kinds)


def _zone_of(moment: datetime | time) -> str | None:
    """zoneinfo, pytz and dateutil each keep a zone's name in an attribute of their own."""
    zone = moment.tzinfo
    name = getattr(zone, "key", None) or getattr(zone, "zone", None)
    path = str(getattr(zone, "_filename", ""))
    return str(name) if name else path.partition("zoneinfo/")[2] or None


def _refuse_losses(value: Any, path: str, own: Own) -> None:
    if own and own.kind_of(value):
        value = own.lowered(value)
    if isinstance(value, float) and not math.isfinite(value):
        raise ValueError(f"{value} at `{path}` would arrive as null")
    if hasattr(value, "get_secret_value"):
        raise ValueError(f"The secret at `{path}` would arrive as asterisks")
    for key, member in _members(value).items():
        _refuse_losses(member, f"{path}.{key}", own)


def _members(value: Any) -> Mapping[Any, Any]:
    if isinstance(value, SEQUENCES + SETS):
        return dict(enumerate(value))
    return value if isinstance(value, Mapping) else fields_of(value) or {}
