"""What a search looks for inside a record, where the store's indexes cannot help."""

import re

from .._core.errors import ConfigError
from .._core.records import JobRecord
from .._stores.protocol import Stored
from .._stores.statistics import errors, kinds
from .._wire.text import dump
from . import decoding

_PLAIN = re.compile("[a-z0-9]+")


class Matcher:
    """It is false if it has nothing to look for."""

    def __init__(self, text: str = "", error: str | None = None, parent: str | None = None) -> None:
        if error is not None and not kinds.KEY.fullmatch(str(error)):
            raise ConfigError(
                f"{error!r:.100} is not the kind of an error. A kind is the eight characters that "
                "a listing of errors gives."
            )
        self.terms = text, error, parent
        # Arguments are searched as JSON, where a quote or a backslash is escaped.
        self._needles = {text.casefold(), dump(text)[1:-1].casefold()} if text else None
        self._error, self._parent = error, parent
        words = _PLAIN.findall(f"{text} {parent or ''}".casefold()) + ["error"] * bool(error)
        self._words = sorted(words, key=len, reverse=True)[:4]

    def __bool__(self) -> bool:
        return any(self.terms)

    def takes(self, id: str, stored: Stored) -> bool:
        """Decoding is slow. No JSON escapes a plain word, so the stored text rules most out."""
        if not self:
            return True
        raw = " ".join([id, stored.head, stored.detail, *stored.attempts]).casefold()
        if not all(map(raw.__contains__, self._words)):
            return False
        record = decoding.record(id, stored)
        return (
            self._parent in (None, record.parent)
            and (not self._needles or _mentions(record, self._needles))
            and (not self._error or self._error == kind_of(record))
        )


def kind_of(record: JobRecord) -> str | None:
    """Returns the kind of its latest error."""
    error = next(filter(None, _errors(record)), None)
    return error and errors.kind_of(error)


def as_call(arguments: object) -> str:
    """Formats a job's arguments on one line, as listings show them."""
    if isinstance(arguments, dict):
        return ", ".join(f"{name}={dump(value)}" for name, value in arguments.items())
    return arguments if isinstance(arguments, str) else dump(arguments)


def _errors(record: JobRecord) -> list[str | None]:
    return [record.error, *(attempt.error for attempt in reversed(record.attempts))]


def _mentions(record: JobRecord, needles: set[str]) -> bool:
    arguments = dump(record.arguments or ""), as_call(record.arguments or "")
    words = "\n".join(filter(None, [record.id, *arguments, *_errors(record)])).casefold()
    return any(needle in words for needle in needles)
