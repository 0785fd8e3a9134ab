"""Reads a JSON array of any length, with about one item in memory at a time."""

import itertools
import json
import re
from collections.abc import Iterator

from .lines import Text, is_utf8, refusal
from .text import MAX_DEPTH

_NOT_BLANK = re.compile(r"[^\s\ufeff]")
# It only finds where an item ends, so it need not convert numbers.
_scan = json.JSONDecoder(parse_int=str, parse_float=str).raw_decode


def read(source: Text, longest: int) -> Iterator[tuple[int, str]]:
    """Yield the JSON of each item, with its number."""
    window = _Window(source.pieces, longest)
    window.skip("[")
    for number in () if window.skip("]") else itertools.count(1):
        try:
            item = window.take_value()
        except ValueError as error:
            raise refusal(f"Item {number}", str(error)) from None
        yield number, item
        if window.skip("]"):
            break
        if not window.skip(","):
            found = "a comma is missing" if window.peek() else 'the file ends with no "]"'
            raise refusal(f"After item {number}", f"{found}. Check that the array is whole")
    if window.peek():
        raise refusal("After the array", "there is more text. Put all the items in one array")


class _Window:
    """The part of the text that has been read and not yet used."""

    def __init__(self, pieces: Iterator[str], longest: int) -> None:
        self._pieces, self._longest = pieces, longest
        self._text, self._place = "", 0

    def peek(self) -> str:
        """Move to the next character that is not blank, and return it, or "" at the end."""
        while not (found := _NOT_BLANK.search(self._text, self._place)):
            self._text, self._place = next(self._pieces, ""), 0
            if not self._text:
                return ""
        self._place = found.start()
        return found[0]

    def skip(self, character: str) -> bool:
        if is_next := self.peek() == character:
            self._place += 1
        return is_next

    def take_value(self) -> str:
        if self.peek() == "]":
            raise ValueError('there is a comma before the "]", which JSON forbids. Remove it')
        end = self._end_of_value()
        value, self._place = self._text[self._place : end], end
        if not is_utf8(value):
            raise ValueError("it is not UTF-8 text. Save the file in UTF-8")
        return value

    def _end_of_value(self) -> int:
        """A value that does not parse may only be cut short, so it is tried with more text."""
        while True:
            try:
                return _scan(self._text, self._place)[1]
            except RecursionError:
                raise ValueError(f"it is nested more than {MAX_DEPTH} levels deep") from None
            except json.JSONDecodeError as error:
                why = f"it is not valid JSON in UTF-8: {error.msg.removesuffix(' at')}"
            if len(self._text) - self._place > self._longest:
                raise ValueError(f"{why}, or it is over the limit of {self._longest:,} characters")
            if not self._widen():
                raise ValueError(why)

    def _widen(self) -> bool:
        """It doubles, so that a long value is parsed only a few times."""
        parts, added = [self._text[self._place :]], 0
        for piece in self._pieces:
            parts.append(piece)
            added += len(piece)
            if added >= min(len(parts[0]), self._longest + 1 - len(parts[0])):
                break
        self._text, self._place = "".join(parts), 0
        return added > 0
