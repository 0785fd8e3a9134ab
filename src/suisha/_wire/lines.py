"""JSON Lines, as people save it."""

from collections.abc import Callable, Iterable
from typing import BinaryIO, TypeVar

import msgspec

from .._core.errors import ArgumentError, SuishaError
from . import codec, text

T = TypeVar("T")

MAX_BYTES = 256 * 2**20


def read(file: BinaryIO) -> list[str]:
    data = file.read(MAX_BYTES + 1)
    if len(data) > MAX_BYTES:
        raise ArgumentError(
            f"The input is over {MAX_BYTES >> 20} MiB. Split it into several files."
        )
    lines = []
    for number, line in enumerate(data.splitlines(), 1):
        try:
            lines.append(line.decode("utf-8-sig"))
        except UnicodeDecodeError:
            raise ArgumentError(
                f"Line {number} is not UTF-8 text, so nothing was sent. Save it as JSON Lines, in "
                "UTF-8."
            ) from None
    return lines


def parsed(lines: Iterable[str], parse: Callable[[str], T]) -> list[T]:
    """All of them, so that a bad line is found before anything is done. Blank ones are skipped."""
    found = []
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        try:
            _check_syntax(line)
            found.append(parse(line.strip()))
        except (SuishaError, ValueError) as error:
            raise ArgumentError(
                f"Line {number}: {codec.explain(error)}. Nothing was sent."
            ) from None
    return found


def _check_syntax(line: str) -> None:
    try:
        msgspec.json.decode(text.checked(line.strip()), type=msgspec.Raw)
    except msgspec.DecodeError as error:
        raise ArgumentError(
            f"{error}. The input must be JSON Lines, in UTF-8: one whole JSON value on each line"
        ) from None
