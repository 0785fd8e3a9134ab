"""Printing what may be anyone's text, so that it cannot steer the terminal."""

from collections.abc import Sequence
from datetime import datetime

import msgspec
import typer

from .._telemetry.logs import one_line

_WIDEST = 160


def line(words: str) -> None:
    typer.echo(one_line(words, 100_000))


def json(value: object) -> None:
    typer.echo(msgspec.json.format(msgspec.json.encode(value)).decode())


def text(value: object) -> str:
    if isinstance(value, datetime):
        return f"{value.astimezone():%Y-%m-%d %H:%M:%S}"
    return "" if value is None else str(value)


def table(heads: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    cells = [heads, *([one_line(text(value), _WIDEST) for value in row] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for row in cells:
        typer.echo("  ".join(map(str.ljust, row, widths)).rstrip())
