"""The outbox's table, as SQLAlchemy describes it. It must match Django's migration."""

from sqlalchemy import BigInteger, Column, Double, Index, Integer, MetaData, String, Table, Text
from sqlalchemy.dialects.mysql import LONGTEXT

from .._outbox.dialects import NAME
from .._outbox.table import MAX_ERROR


def table_in(metadata: MetaData) -> Table:
    key = f"{metadata.schema}.{NAME}" if metadata.schema else NAME
    if key in metadata.tables:
        return metadata.tables[key]

    return Table(
        NAME,
        metadata,
        Column("id", BigInteger().with_variant(Integer(), "sqlite"), primary_key=True),
        Column("app", String(200), nullable=False),
        Column("fifo_group", String(32)),
        Column("size", Integer, nullable=False),
        Column("message", Text().with_variant(LONGTEXT(), "mysql", "mariadb"), nullable=False),
        Column("created_at", Double, nullable=False),
        Column("available_at", Double, nullable=False),
        Column("owner", String(32)),
        Column("attempts", Integer, nullable=False),
        Column("refusals", Integer, nullable=False),
        Column("error", String(MAX_ERROR)),
        Index(f"{NAME}_available", "app", "available_at", "id"),
        Index(f"{NAME}_group", "fifo_group", "id"),
        sqlite_autoincrement=True,
    )
