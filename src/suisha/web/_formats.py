"""Formats values for the pages."""

import contextlib
import re
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

import msgspec
from markupsafe import Markup

from .._admin.matching import as_call
from .._core.errors import SuishaError
from .._wire import envelope
from .._wire.text import checked, dump

_FRAME = re.compile(r'\s*File "')
_ESCAPED = {"n": "\n", "r": "", "t": "\t", "'": "'", "\\": "\\"}
_ESCAPE = re.compile(r"\\([nrt'\\])")


def number(value: float | None) -> str:
    return "\u2013" if value is None else f"{value:,.0f}"


def duration(seconds: float | None) -> str:
    if seconds is None:
        return "\u2013"
    if seconds < 0.9995:
        return "<1 ms" if seconds < 0.001 else f"{seconds * 1000:.0f} ms"
    for unit, size, limit in (("s", 1, 90), ("min", 60, 90), ("h", 3600, 48)):
        if seconds / size < limit:
            return f"{round(seconds / size, 1):g} {unit}"
    return f"{round(seconds / 86_400, 1):g} d"


def rough(seconds: float | None) -> str:
    """Return a duration that is only known to about two digits."""
    return duration(seconds and float(f"{seconds:.2g}"))


def percent(share: float | None) -> str:
    return "\u2013" if share is None else f"{share * 100:.3g}%"


def counted(count: int, noun: str) -> str:
    return f"{count:,} {noun}{'s' * (count != 1)}"


def listed(names: Sequence[str]) -> str:
    return " and ".join(filter(None, [", ".join(names[:-1]), *names[-1:]]))


def when(moment: datetime | float | None, style: str = "relative") -> Markup:
    """Return a `<time>` element in UTC. The page's script converts it to the reader's zone."""
    if moment is None:
        return Markup("\u2013")
    utc = moment.astimezone(UTC) if isinstance(moment, datetime) else envelope.moment(moment)
    return Markup('<time datetime="{}" data-style="{}">{}</time>').format(
        utc.isoformat(timespec="milliseconds"), style, f"{utc:%Y-%m-%d %H:%M:%S} UTC"
    )


def pretty(value: object) -> str:
    return value if isinstance(value, str) else msgspec.json.format(dump(value))


def readable(text: str) -> str:
    """Lay a dead letter's body out as JSON if it is that. A JSON string is shown as its text."""
    with contextlib.suppress(ValueError, SuishaError):
        return pretty(msgspec.json.decode(checked(text)))
    return text


def unescaped(reason: str) -> str:
    """Put back the line breaks of a dead letter's reason, which travels on one line."""
    return _ESCAPE.sub(lambda found: _ESCAPED[found[1]], reason) if "\\n" in reason else reason


def brief(arguments: object) -> str:
    return clip(as_call(arguments), 160)


def clip(words: str, most: int) -> str:
    return words if len(words) <= most else words[: most - 1] + "…"


def traceback_lines(traceback: str) -> list[tuple[str, str]]:
    """Return each line with its kind: a user's frame, a library's, code, or the error."""
    lines, frame = [], ""
    for line in traceback.splitlines():
        if _FRAME.match(line):
            kind = frame = "library" if "-packages" in line or "/lib/python" in line else "frame"
        elif line.startswith((" ", "Traceback (")):
            kind = "code" if frame == "frame" and line.startswith(" ") else "library"
        else:
            kind = "raised"
        lines.append((kind, line))
    return lines


FILTERS: dict[str, Callable[..., Any]] = {
    each.__name__: each
    for each in (
        number,
        duration,
        rough,
        percent,
        counted,
        listed,
        when,
        pretty,
        brief,
        readable,
        unescaped,
        clip,
        traceback_lines,
    )
}
