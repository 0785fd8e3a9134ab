"""Reads JSON Lines files of any length in constant memory."""

import io
import itertools
import re
from collections.abc import Callable, Iterable, Iterator
from typing import BinaryIO, NamedTuple, TypeVar

import msgspec

from .._core import sqs
from .._core.errors import ArgumentError, SuishaError
from . import text
from .spool import Spool
from .values import codec

T = TypeVar("T")

LONGEST = 8 * sqs.MAX_BYTES
"""The longest line, in characters. An escape takes six for one byte, so it may exceed a message."""
_BLOCK = 65_536
_FIRST = re.compile(r"[^\s\ufeff]")
_NOT_BLANK = re.compile(r"\S[^\n]*")


class Text(NamedTuple):
    """A file's text, in pieces. Bytes that are not UTF-8 are lone surrogates, for `is_utf8`."""

    pieces: Iterator[str]
    first_line: int
    first_character: str
    """The first that is not blank, or "" if there is none."""


class Lines:
    """A file's JSON values, to be read once. `unit` is what their numbers count."""

    def __init__(self, numbered: Iterator[tuple[int, str]], unit: str = "Line") -> None:
        self.numbered, self.unit = numbered, unit

    def __iter__(self) -> Iterator[str]:
        return (line for _, line in self.numbered)


def pieces_of(file: BinaryIO) -> Iterator[str]:
    reader = io.TextIOWrapper(file, "utf-8-sig", "surrogateescape")
    try:
        while piece := reader.read(_BLOCK):
            yield piece
    finally:
        reader.detach()


def begun(pieces: Iterator[str]) -> Text:
    """Read as far as the first character that is not blank, since that tells the format."""
    number = 1
    for piece in pieces:
        if found := _FIRST.search(piece):
            return Text(itertools.chain([piece], pieces), number, found[0])
        number += piece.count("\n")
    return Text(pieces, number, "")


def blocks(source: Text, longest: int) -> Iterator[tuple[int, str]]:
    """Yield blocks of whole lines, each with the number of its first."""
    number, unfinished, length = source.first_line, list[str](), 0
    for piece in source.pieces:
        if length + len(piece.partition("\n")[0]) > longest:
            raise ArgumentError(
                f"Line {number} is longer than the limit of {longest:,} characters, so nothing was "
                "sent. Put each JSON value on a line of its own. If one is that large, store its "
                "data elsewhere and pass the key."
            )
        whole, newline, rest = piece.rpartition("\n")
        if newline:
            yield number, "".join([*unfinished, whole, newline])
            number, unfinished, length = number + piece.count("\n"), [], 0
        unfinished.append(rest)
        length += len(rest)
    yield number, "".join(unfinished)


def read(source: Text, longest: int) -> Iterator[tuple[int, str]]:
    """Yield each line that is not blank, with its number. Blank ones are skipped in blocks."""
    for number, block in blocks(source, longest):
        counted = 0
        for found in () if block.isspace() else _NOT_BLANK.finditer(block):
            number, counted = number + block.count("\n", counted, found.start()), found.end()
            if not is_utf8(found[0]):
                raise ArgumentError(
                    f"Line {number} is not UTF-8 text, so nothing was sent. Save it as JSON Lines, "
                    "in UTF-8."
                )
            yield number, found[0].removeprefix("\ufeff")


def is_utf8(words: str) -> bool:
    try:
        words.encode()
    except UnicodeEncodeError:
        return False
    return True


def parsed(lines: Iterable[str], parse: Callable[[str], T]) -> Spool[T]:
    """Check and spool every line that is not blank, so a bad one is found before any is sent."""
    if not isinstance(lines, Lines):
        lines = Lines(enumerate(lines, 1))
    spool = Spool(parse, lines.unit)
    for number, whole in lines.numbered:
        if not (line := whole.strip()):
            continue
        try:
            _check_syntax(line)
            parse(line)
        except (SuishaError, ValueError) as error:
            raise refusal(f"{lines.unit} {number}", codec.explain(error)) from None
        spool.add(number, line)
    return spool


def refusal(place: str, cause: str) -> ArgumentError:
    return ArgumentError(f"{place}: {cause}{'' if cause.endswith('?') else '.'} Nothing was sent.")


def _check_syntax(line: str) -> None:
    try:
        msgspec.json.decode(text.checked(line), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        raise ArgumentError(
            f"{error}. The input must be JSON Lines, in UTF-8: one whole JSON value on each line"
        ) from None
