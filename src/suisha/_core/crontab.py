"""Rewrites the spellings of crontab and Celery in the narrower syntax that cronsim reads."""

import re

LONGEST = 1000
_NICKNAMES = {
    "@YEARLY": "0 0 1 1 *",
    "@ANNUALLY": "0 0 1 1 *",
    "@MONTHLY": "0 0 1 * *",
    "@WEEKLY": "0 0 * * 0",
    "@DAILY": "0 0 * * *",
    "@MIDNIGHT": "0 0 * * *",
    "@HOURLY": "0 * * * *",
}
_WEEKDAYS = ("SUNDAY", "MONDAY", "TUESDAY", "WEDNESDAY", "THURSDAY", "FRIDAY", "SATURDAY")
_MONTHS = (
    "JANUARY", "FEBRUARY", "MARCH", "APRIL", "MAY", "JUNE",
    "JULY", "AUGUST", "SEPTEMBER", "OCTOBER", "NOVEMBER", "DECEMBER",
)  # fmt: skip
_FIELDS = (
    (range(60), ()),
    (range(60), ()),
    (range(24), ()),
    (range(1, 32), ()),
    (range(1, 13), _MONTHS),
    (range(7), _WEEKDAYS),
)
"""The values and names of each: second, minute, hour, day, month and weekday."""
_RANGE = re.compile(r"([0-9]+)-([0-9]+)(?:/([0-9]+))?")


def fields_of(expression: str) -> list[str]:
    """Return all six fields, seconds first. Errors within a field are left for cronsim to name."""
    if not isinstance(expression, str):
        raise ValueError("It must be a string")
    if len(expression) > LONGEST:
        raise ValueError(f"It is longer than the limit of {LONGEST:,} characters")
    text = expression.strip().upper()
    if text == "@REBOOT":
        raise ValueError(
            "@reboot names no time. For work that each worker does as it starts, use @app.lifespan"
        )
    if text.startswith("@") and text not in _NICKNAMES:
        raise ValueError(f"The names with @ are {', '.join(_NICKNAMES).lower()}")
    text = re.sub(r"\s*,\s*", ",", _NICKNAMES.get(text, text))
    fields = re.sub(r"\s+-\s+", "-", text).split()
    if len(fields) not in (5, 6):
        raise ValueError(f"It needs 5 fields, or 6 with seconds in front, and has {len(fields)}")
    return [
        ",".join(_unwrapped(term, values) for term in _numbered(field, values, names).split(","))
        for field, (values, names) in zip(["0", *fields][-6:], _FIELDS, strict=True)
    ]


def _numbered(field: str, values: range, names: tuple[str, ...]) -> str:
    """Replace names with numbers. A name may be shortened or plural: TUE, TUES, TUESDAYS."""

    def number(word: re.Match[str]) -> str:
        for value, name in zip(values, names, strict=False):
            if name.startswith(word[1]):
                return str(value)
        return word[0]

    return re.sub(r"(?<![#/])\b([A-Z]{3,}?)S?\b", number, field)


def _unwrapped(term: str, values: range) -> str:
    """Rewrite a range that wraps around, such as 22-2, as a list. A step continues across."""
    if not (found := _RANGE.fullmatch(term)):
        return term
    first, last, step = int(found[1]), int(found[2]), int(found[3] or 1)
    highest = 7 if len(values) == len(_WEEKDAYS) else values[-1]  # Sunday is both 0 and 7.
    if not (values.start <= last < first <= highest and step):
        return term
    wrapped = [*range(first, values.stop), *range(values.start, last + 1)]
    return ",".join(map(str, wrapped[::step]))
