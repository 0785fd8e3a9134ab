"""Reads CSV with a header row, as spreadsheets save it, into a job's payloads."""

import csv
import itertools
import re
from collections.abc import Collection, Iterator

import msgspec

from .._core.errors import ArgumentError
from . import lines
from .csv_cells import Column, quoted
from .lines import Text, is_utf8, refusal
from .values.arguments import Arguments

_LINE = re.compile(r"[^\n]*\n|[^\n]+")
_DELIMITER = re.compile(r"[,;\t|]")
_EXCELS_HINT = re.compile(r'"?sep=[,;\t|]"?\s*')
_NO_CONTENT = re.compile(r'[\s,;|"]*')
_NOT_IN_A_NAME = re.compile(r"[\s_\-\u200b\ufeff]")
_NOT_UTF8 = 'it is not UTF-8 text. Save the file in UTF-8, which in a spreadsheet is "CSV UTF-8"'


def read(
    source: Text, longest: int, arguments: Arguments, redact: Collection[str]
) -> Iterator[tuple[int, str]]:
    """Yield each row's payload, with the number that a spreadsheet shows for the row."""
    table = _Table(source, longest)
    rows = (cells for cells in table.rows() if any(cells))
    if not (header := next(rows, None)):
        return
    names = _names_in(header, arguments, table.number)
    columns = {
        place: Column(name, arguments, table.delimiter, redact)
        for place, name in enumerate(names)
        if name
    }
    for cells in rows:
        if cells != header:  # Files that were joined have a header each.
            yield table.number, _payload(cells, columns, table)
        elif len(columns) == 1:
            raise refusal(
                f"Row {table.number}, column {quoted(max(names))}",
                "the cell is the same as its heading, so it may be a value or a repeat of the "
                "header. Delete the row, or if it is a value, write the heading in another case",
            )


class _Table:
    """Splits the text into rows of cells. `number` is that of the latest row."""

    def __init__(self, source: Text, longest: int) -> None:
        blocks = (block for _, block in lines.blocks(source, longest))
        self._lines = (line[0].lstrip("\ufeff") for b in blocks for line in _LINE.finditer(b))
        self._longest = longest
        self._written: list[str] = []
        self.number = source.first_line - 1
        self.delimiter = ","

    def rows(self) -> Iterator[list[str]]:
        first = self._header_line()
        # No parameter's name has a delimiter in it, so the header leaves nothing to guess.
        if found := _DELIMITER.search(first):
            self.delimiter = found[0]
        reader = csv.reader(
            self._noted(first), delimiter=self.delimiter, skipinitialspace=True, strict=True
        )
        usual_limit = csv.field_size_limit(self._longest)
        try:
            for cells in reader:
                self.number += 1
                written = "".join(self._written)
                self._written.clear()
                yield [_trimmed(cell, written) for cell in cells]
        except csv.Error as error:
            raise refusal(
                f"Row {self.number + 1}",
                f"its quotes do not pair up ({error}). End a quoted cell with a quote, and write "
                "a quote inside it twice",
            ) from None
        finally:
            csv.field_size_limit(usual_limit)

    def _header_line(self) -> str:
        for line in self._lines:
            if not (_NO_CONTENT.fullmatch(line) or _EXCELS_HINT.fullmatch(line)):
                return line
            self.number += not _EXCELS_HINT.fullmatch(line)
        return ""

    def _noted(self, first: str) -> Iterator[str]:
        """Keeps the lines of the row at hand, and stops one that would fill the memory."""
        length = 0
        for line in itertools.chain([first], self._lines):
            length = len(line) + (length if self._written else 0)
            if length > self._longest:
                raise csv.Error(f"the row is over the limit of {self._longest:,} characters")
            self._written.append(line)
            yield line


def _trimmed(cell: str, row: str) -> str:
    """Spaces round a cell count only inside quotes, of which the csv module tells nothing."""
    bare = cell.strip()
    return cell if bare and bare != cell and '"' + cell.replace('"', '""') + '"' in row else bare


def _names_in(header: list[str], arguments: Arguments, number: int) -> list[str]:
    """Return the parameter of each column, or "" for a column with no heading."""
    if not all(is_utf8(cell) and "\0" not in cell for cell in header):
        raise refusal(f"Row {number}", _NOT_UTF8)
    known = arguments.names()
    names = [_parameter(cell.strip(), known) for cell in header]
    for place, name in enumerate(names):
        where = f"Row {number}, column {place + 1}"
        if name and names.index(name) < place:
            raise refusal(where, f"the header has {quoted(name)} twice. Remove one of the columns")
        try:
            if name:
                arguments.codec_of(name)
        except ArgumentError as error:
            cause = f"{error} Rename the column, or remove it"
            if set(names).isdisjoint(known):
                cause = (
                    f"{quoted(header[place])} is not an argument of the job, which takes "
                    f"{', '.join(known) or 'none'}. The input must be JSON, or CSV whose first row "
                    "is a header of those names, with no title or comment above it"
                )
            raise refusal(where, cause) from None
    if missing := [name for name in arguments.needed() if name not in names]:
        raise refusal(
            f"Row {number}",
            f"the header lacks {', '.join(missing)}, which has no default. Add a column",
        )
    return names


def _parameter(heading: str, known: list[str]) -> str:
    """A heading such as "User ID" means user_id."""

    def folded(name: str) -> str:
        return _NOT_IN_A_NAME.sub("", name).casefold()

    alike = [name for name in known if folded(name) == folded(heading)]
    return alike[0] if heading and len(alike) == 1 else heading


def _payload(cells: list[str], columns: dict[int, Column], table: _Table) -> str:
    for place, cell in enumerate(cells):
        if cell and place not in columns:
            raise refusal(
                f"Row {table.number}, column {place + 1}",
                "it has a value but no heading. Name or remove the column. If a cell before it "
                f"contains {table.delimiter!r}, put that cell in quotes",
            )
    values = {}
    for place, column in columns.items():
        try:
            if place >= len(cells):
                raise ValueError(
                    f"the row ends before it, so a cell may be missing. Write {table.delimiter!r} "
                    "between all the cells, even empty ones"
                )
            if not is_utf8(cells[place]):
                raise ValueError(_NOT_UTF8)
            if (json := column.json_of(cells[place])) is not None:
                values[column.name] = msgspec.Raw(json)
        except (ValueError, ArgumentError) as error:
            where = f"Row {table.number}, column {quoted(column.name)}"
            raise refusal(where, str(error).rstrip(".")) from None
    return msgspec.json.encode(values).decode()
