"""Which errors count as the same one.

Two errors are of one kind if they differ only in ids, long numbers, times and quoted values. A
short number that stands alone is usually a status or an error code, so it keeps kinds apart. So
does the exception's class name, whatever digits it has.
"""

import hashlib
import re

LOOKED_AT = 1000
"""How many characters of an error decide its kind."""
KEY = re.compile("[0-9a-f]{8}")

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
_PART = re.compile(
    rf"""
      (?P<exception> \A[a-z_][\w.]*(?=:(?:\ |\Z)|\Z) )
    | (?P<quoted> (?<!\w)b?'[^']*' | (?<!\w)b?"[^"]*" )
    | (?P<url> \b\w+://\S+ )
    | (?P<kept>
        \b(?:http|status|code|error|errno|err)[-_:=\ ]{{0,2}}\d{{1,5}}(?![-.:]?\w)
      | \b(?:sqlstate[=:\ \[]{{0,2}}|ora-)\w{{5}}\b
      | (?<=\()\d{{4}}(?=,\ ['"])  # The code of a database error, as in (1062, "Duplicate entry").
    )
    | (?P<label> \b(?:\w*_|(?-i:\w*[a-z](?=I)))?(?:id|pk) ) ['"]?[:=\ ]{{0,2}}\d[\w-]*
    | (?:\b(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,?\ )?
      (?:\b\d\d?\ {_MONTH}\ \d{{4}} | \b{_MONTH}\ +\d\d?\b)
    | \b\d[\d.]*\ ?(?:[mn]?s|secs?|(?:milli)?seconds?|mins?|minutes?|h|hours?|days?|bytes)\b
    | (?P<word> \#?\w+(?:(?:[-./]|(?<=\d)[:+,](?=\d))\w+)* )
    """,
    re.VERBOSE | re.IGNORECASE,
)
_STATUS = re.compile(r"(?<![\w./#=-])[1-5]\d\d(?![\w/-]|[.:]\d)")
_SHORT_NUMBER = re.compile(r"\d{1,3}")
_UUID = re.compile(r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}", re.IGNORECASE)
_PIECE = re.compile(r"[^\W_]+")
_NAME = re.compile(
    r"""
      \D+
    | (?![0-9a-f]{6}) [A-Za-z]+\d{1,3}  # As in v1, S3 and sha256.
    | [A-Z]+[a-z]*\d{1,3}(?:[A-Z][a-z]{2,})+  # As in S3UploadError.
    """,
    re.VERBOSE,
)
_ERROR_STATUS = re.compile(r"[45]\d\d")
_MASKS = re.compile(r"_(?:[-_.:+,]+_)+")


def key_of(name: str | None, error: str) -> str:
    """A short key that all letters of one job and one kind of error share."""
    pattern = _PART.sub(_what_counts, error[:LOOKED_AT])
    return hashlib.sha256(ascii((name, pattern)).encode()).hexdigest()[:8]


def _what_counts(part: re.Match[str]) -> str:
    words = part[0]
    if part["quoted"]:  # HTTP clients quote the status line, as in '404 Not Found'.
        return "_" + " ".join(_STATUS.findall(words))
    if part["url"]:
        return _without_ids(words)
    if part["label"]:
        return f"{part['label']} _"
    if part["exception"] or part["kept"] or _SHORT_NUMBER.fullmatch(words):
        return words
    return _without_ids(words) if part["word"] and any(map(str.isalpha, words)) else "_"


def _without_ids(word: str) -> str:
    """Masks the pieces of a word, path or URL that look like ids, and keeps the others."""
    # In HTTP_404_NOT_FOUND the number is a status, but in /users/404 it is an id.
    is_path = "/" in word.upper().removeprefix("HTTP/")
    may_hold_status = not is_path and ":" not in word  # A time can end in 404 milliseconds.

    def masked(piece: re.Match[str]) -> str:
        is_status = may_hold_status and _ERROR_STATUS.fullmatch(piece[0])
        return piece[0] if is_status or _NAME.fullmatch(piece[0]) else "_"

    return _MASKS.sub("_", _PIECE.sub(masked, _UUID.sub("_", word)))
