"""Restores what JSON could not express to a decoded value, from the notes of `fidelity.py`.

The reader's types may be older or newer than the sender's, so a note that does not fit is skipped.
"""

import logging
from collections.abc import Callable
from datetime import datetime, time
from typing import Any

from . import fidelity
from .fidelity import CHOICES, OF_KEY, TABLE, UNSET_FIELDS, label_of
from .members import SEQUENCES, SETS, assign, fields_of

log = logging.getLogger("suisha")

Rebuild = Callable[[Any, list[Any]], Any]
"""Rebuilds a value as the class that its note names. Only results have such notes."""


def restored(value: Any, note: Any, rebuild: Rebuild | None = None) -> Any:
    """Applies the note. Records are changed in place, since no one else has seen the value yet."""
    if isinstance(note, str) and isinstance(value, datetime | time):
        return _in_zone(value, note)
    if isinstance(note, list) and rebuild:
        return rebuild(value, note)
    if not note or not isinstance(note, dict):
        return value
    if isinstance(value, (*SEQUENCES, dict)) and isinstance(note.get(TABLE), list):
        note = _spelled_out(value, note)

    def member(label: str, item: Any) -> Any:
        return restored(item, note[label], rebuild) if label in note else item

    if isinstance(value, SEQUENCES):
        items = [member(str(position), item) for position, item in enumerate(value)]
        return getattr(type(value), "_make", type(value))(items)
    if isinstance(value, SETS):
        return type(value)([member(label_of(item), item) for item in value])
    if isinstance(value, dict):
        entries = [(label_of(key), key, item) for key, item in value.items()]
        value.clear()
        for label, key, item in entries:
            value[key if type(key) is str else member(label + OF_KEY, key)] = member(label, item)
        return value
    for name, item in (fields_of(value) or {}).items():
        if (changed := member(name, item)) is not item:
            assign(value, name, changed)
    if isinstance(unset := note.get(UNSET_FIELDS), list):
        fidelity.fields_set(value).difference_update(map(str, unset))
    return value


def _spelled_out(container: Any, note: dict[str, Any]) -> dict[str, Any]:
    """Turns a table of notes back into a note for each member."""
    table, choices = dict(enumerate(note[TABLE])), note.get(CHOICES)
    if not isinstance(choices, list) or len(choices) != len(container):
        return note
    labels = map(label_of, container if isinstance(container, dict) else range(len(container)))
    return {k: table.get(n) for k, n in zip(labels, choices, strict=True) if isinstance(n, int)}


def _in_zone(moment: datetime | time, name: str) -> datetime | time:
    """Keeps the wall-clock time, unless by this host's rules for the zone that is another
    moment."""
    from zoneinfo import ZoneInfo

    try:
        zone = ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        log.warning(
            "This host does not know the time zone %.100r, so a time in it keeps only its offset "
            "from UTC. Run: pip install tzdata",
            name,
        )
        return moment
    for fold in (0, 1):
        if (zoned := moment.replace(tzinfo=zone, fold=fold)).utcoffset() == moment.utcoffset():
            return zoned
    return moment.astimezone(zone) if isinstance(moment, datetime) and moment.tzinfo else moment
