"""The outbox for SQLAlchemy 2: a job is sent if, and only if, its transaction commits."""

from typing import TYPE_CHECKING

from .._app.app import App
from .._core import extras
from .._core.errors import ConfigError

if TYPE_CHECKING:
    from sqlalchemy import Engine, MetaData, Table
    from sqlalchemy.ext.asyncio import AsyncEngine

__all__ = ["install"]


def install(
    app: App,
    engine: "Engine | AsyncEngine",
    *,
    metadata: "MetaData | None" = None,
    name: str | None = None,
) -> "Table":
    """Let `using(transaction=...)` take this engine's sessions and connections.

    It adds the table `suisha_outbox` to `metadata`, where Alembic and `create_all` find it, and
    returns that table. It does no I/O. Call it for each engine that the app uses.

    Give a `name` if another app with the same `queue_prefix` and region shares the table.
    """
    extras.need("sqlalchemy", "suisha.sqlalchemy")
    import sqlalchemy

    from ._library import Sqlalchemy
    from ._schema import table_in

    plain = getattr(engine, "sync_engine", engine)
    if not isinstance(app, App) or not isinstance(plain, sqlalchemy.Engine):
        raise ConfigError(
            "install takes a suisha.App and then an engine, not "
            f"{type(app).__name__} and {type(engine).__name__}."
        )
    if not isinstance(metadata, sqlalchemy.MetaData | None):
        raise ConfigError(f"metadata must be a MetaData, such as Base.metadata, not {metadata!r}.")
    outbox, table = app._wiring.installed_outbox(), table_in(metadata or sqlalchemy.MetaData())
    outbox.label = outbox.label if name is None else str(name)
    known = [each for each in outbox.libraries if isinstance(each, Sqlalchemy)]
    library = known[0] if known else Sqlalchemy(outbox)
    library.add(plain, table)
    outbox.libraries += [] if known else [library]
    return table
