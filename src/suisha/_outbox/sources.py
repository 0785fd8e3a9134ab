"""What the outbox needs of SQLAlchemy or Django."""

from collections.abc import Awaitable, Sequence
from typing import Any, Protocol

from .._core.errors import describe
from .._telemetry.logs import one_line
from .dialects import Sql
from .rows import Row
from .table import Database, is_missing


class Source(Protocol):
    """One database, as the user's own library knows it."""

    name: str
    """Two engines of one database have the same name."""
    sql: Sql
    missing_table: str
    """What to do if the table does not exist."""

    @property
    def is_in_memory(self) -> bool: ...

    def connect(self, *, shared: bool) -> Database:
        """With `shared`, it uses the user's own connections, on a thread of the user's."""


class Library(Protocol):
    """SQLAlchemy or Django."""

    def sources(self) -> Sequence[Source]: ...

    def takes(self, transaction: object) -> bool: ...

    def write(self, transaction: Any, row: Row, handle: object) -> int:
        """Inserts the row, arranges for `Outbox.committed` to be called, and returns its id."""

    def awrite(self, transaction: Any, row: Row, handle: object) -> Awaitable[int]: ...


def explained(error: BaseException, source: Source) -> str:
    """SQLAlchemy's errors quote the statement, so the driver's own is used."""
    cause = getattr(error, "orig", None) or error
    return (
        source.missing_table if is_missing(cause) else one_line(" ".join(describe(cause).split()))
    )
