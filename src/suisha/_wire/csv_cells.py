"""Converts a spreadsheet's cell by its parameter's type, and refuses one that is ambiguous."""

import re
from collections.abc import Collection, Iterator
from datetime import date
from decimal import Decimal

import msgspec

from .._core.errors import describe
from .._telemetry.logs import one_line
from . import redaction
from .values import codec
from .values.arguments import Arguments

_MISFIT = object()
_DATES = b'"2026-01-31"', b'"2026-01-31T09:30:00Z"'
_TRUTH = {"yes": "true", "y": "true", "1": "true", "no": "false", "n": "false", "0": "false"}

_NUMBER = re.compile(r"(?:\+|(-))?(?=\.?[0-9])([0-9]*)(?:\.([0-9]*))?")
_YEAR_FIRST = re.compile(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)(?:[ T](.+))?")
_CLOCK = re.compile(r"(\d\d?):(\d\d)(:\d\d(?:\.\d+)?)? ?(Z|[+-]\d\d:?\d\d)?")
_WORD = re.compile(r"[\w-]+")
_TEXT_FORMULA = re.compile(r'="([^"]*)"')

_FAILED_FORMULA = re.compile(r"#(N/A|NAME\?|(DIV/0|NULL|NUM|REF|SPILL|VALUE|ERROR)!)")
_EXPONENT = re.compile(r"[+-]?\d+([.,]\d+)?[eE][+-]?\d+")
_ROUNDED = re.compile(r"-?\d([.,]\d+)?[eE]\+\d\d+")
_POINT_OR_THOUSANDS = re.compile(r"[+-]?[1-9]\d{0,2}\.\d{3}")
_SEPARATED = re.compile(r"[+-]?\d+([.,'\u2019\s]\d+)+")
_LOCAL_DATE = re.compile(r"\d\d?[-/. ]+(\d\d?|[^\W\d]{3,})[-/. ]+\d{2,4}\b.*")

_ISO = "Write a date as 2026-01-31, and a time as 2026-01-31 09:30:00"
_LOST_DIGITS = (
    "is in scientific notation, so a spreadsheet may have rounded its digits away. Format the "
    "column as text, and enter the values again"
)


class Column:
    """The cells of one parameter."""

    def __init__(
        self, name: str, arguments: Arguments, delimiter: str, redact: Collection[str]
    ) -> None:
        self.name = name
        self._arguments = arguments
        self._decode = arguments.codec_of(name).decode
        self._is_needed = name in arguments.needed()
        self._is_redacted = redaction.matcher(redact)
        self._takes_text = isinstance(self._value_of(b'"1.2E+11"'), str)
        # Spreadsheets write semicolons where a comma marks decimals, and a point thousands.
        self._may_group_by_point = delimiter == ";"

    def json_of(self, cell: str) -> bytes | None:
        """Return the cell's JSON, or None for the parameter's default, or raise `ValueError`."""
        if found := _TEXT_FORMULA.fullmatch(cell):
            cell = found[1]
        if not cell:
            return self._empty()
        if _FAILED_FORMULA.fullmatch(cell):
            raise self._refusal(cell, "is a formula's error. Correct the formula")
        truth = cell.lower()
        if truth in ("true", "false") and type(self._value_of(truth.encode())) is bool:
            return truth.encode()
        for spelling in _spellings(cell):
            json = self._arguments.json_for(self.name, spelling)
            if (value := self._value_of(json)) is not _MISFIT:
                if doubt := self._doubt(cell, value):
                    raise self._refusal(cell, doubt)
                return json
        raise self._refusal(cell, self._misfit(cell))

    def _empty(self) -> bytes | None:
        if not self._is_needed:
            return None
        if self._value_of(b"null") is not _MISFIT:
            return b"null"
        if isinstance(self._value_of(b'""'), str | bytes):  # An empty path would be ".".
            return b'""'
        raise ValueError("the cell is empty, and the argument has no default. Fill it in")

    def _value_of(self, json: bytes) -> object:
        try:
            return self._decode(json)
        except Exception:  # A codec or a validator may raise anything.
            return _MISFIT

    def _doubt(self, cell: str, value: object) -> str:
        """Return why a value that fits its type may not be what was meant, if there is a reason."""
        is_whole = isinstance(value, int)
        has_decimals = isinstance(value, Decimal) and "E" not in str(value) and "." in str(value)
        is_measure = has_decimals or (isinstance(value, float) and not self._takes_text)
        if _ROUNDED.fullmatch(cell) and not is_measure:
            return _LOST_DIGITS
        if is_whole and _EXPONENT.fullmatch(cell):
            return _LOST_DIGITS
        may_be_grouped = self._may_group_by_point and isinstance(value, float | Decimal)
        if (is_whole or may_be_grouped) and _POINT_OR_THOUSANDS.fullmatch(cell):
            return (
                "is ambiguous, since its point may mark decimals or thousands. Write thousands "
                "with no separator, and decimals with more or fewer than three digits"
            )
        if isinstance(value, date) and _NUMBER.fullmatch(cell):
            return f"is a number, which may count days or seconds. {_ISO}"
        if isinstance(value, Decimal) and not value.is_finite():
            return "is not a number. Write one, or leave the cell empty"
        return ""

    def _misfit(self, cell: str) -> str:
        if _EXPONENT.fullmatch(cell) and self._value_of(b"1") is not _MISFIT:
            return _LOST_DIGITS
        if any(isinstance(self._value_of(json), date) for json in _DATES):
            if _LOCAL_DATE.fullmatch(cell):
                return f"is a local date, whose order of day, month and year varies. {_ISO}"
            return f"does not fit its type: {self._complaint(cell)}. {_ISO}"
        if _SEPARATED.fullmatch(cell) and not _NUMBER.fullmatch(cell):
            return (
                "has a decimal comma or a thousands separator, which countries read differently. "
                "Write a number as 1234.5"
            )
        return f"does not fit its type: {self._complaint(cell)}"

    def _complaint(self, cell: str) -> str:
        """The type's own words. They are about the cell as JSON, if it is JSON."""
        try:
            json = bytes(msgspec.json.decode(cell, type=msgspec.Raw))
        except codec.BAD_VALUE:
            json = msgspec.json.encode(cell)
        try:
            self._decode(json)
        except Exception as error:
            why = codec.explain(error) if isinstance(error, codec.BAD_VALUE) else describe(error)
            return redaction.MASK if self._is_secret(cell) else why
        return "write it without the quotes inside the cell"

    def _refusal(self, cell: str, why: str) -> ValueError:
        return ValueError(f"{'the value' if self._is_secret(cell) else quoted(cell)} {why}")

    def _is_secret(self, cell: str) -> bool:
        """A cell of JSON may have a redacted field, and be too broken to parse."""
        return any(map(self._is_redacted, [self.name, *_WORD.findall(cell)]))


def quoted(words: str) -> str:
    return f'"{one_line(words, 60)}"'


def _spellings(cell: str) -> Iterator[str]:
    """Yield the cell, and then what else it can only mean, as the command line would take it."""
    yield cell
    if number := _NUMBER.fullmatch(cell):
        whole, decimals = (number[1] or "") + (number[2].lstrip("0") or "0"), number[3] or "0"
        yield f"{whole}.{decimals}" if decimals.strip("0") else whole
    if truth := _TRUTH.get(cell.lower()):
        yield truth
    if clock := _clock(cell):
        yield clock
    if found := _YEAR_FIRST.fullmatch(cell):
        day, clock = f"{found[1]}-{found[2]:0>2}-{found[3]:0>2}", _clock(found[4] or "0:00")
        if clock == "00:00:00":
            yield day
        if clock:
            yield f"{day}T{clock}"


def _clock(words: str) -> str:
    found = _CLOCK.fullmatch(words)
    return f"{found[1]:0>2}:{found[2]}{found[3] or ':00'}{found[4] or ''}" if found else ""
