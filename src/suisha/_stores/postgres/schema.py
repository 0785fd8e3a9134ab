"""Creates the store's schema, or brings it up to date."""

from collections.abc import Sequence
from importlib import resources
from typing import Any

import psycopg
from psycopg.sql import SQL, Identifier

from ..._core.errors import StoreError
from .connection import BEGIN, connect
from .errors import explained, later_version
from .url import PostgresUrl

MIGRATIONS = [("1.sql", "1-workflows.sql", "1-documents.sql")]
"""`MIGRATIONS[n]` has the files that lead from version n to n + 1."""
VERSION = len(MIGRATIONS)
_OLDEST_SERVER = 13
_GRANTS = """
    GRANT USAGE ON SCHEMA {schema} TO {role};
    GRANT EXECUTE ON ALL FUNCTIONS IN SCHEMA {schema} TO {role};
    GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA {schema} TO {role};
    ALTER DEFAULT PRIVILEGES IN SCHEMA {schema}
        GRANT SELECT, INSERT, UPDATE, DELETE ON TABLES TO {role}"""


def migrate(url: PostgresUrl, roles: Sequence[str] = ()) -> int:
    """Migrate in one transaction, and let `roles` use the store. It blocks.

    Returns the version that it found, which is 0 if there was no store.
    """
    try:
        with connect(url) as db:
            db.execute(BEGIN)
            # A process that freezes here must not keep the others waiting for good.
            db.execute("SET LOCAL idle_in_transaction_session_timeout = '20s'")
            db.execute("SET LOCAL lock_timeout = '30s'")
            db.execute(SQL("SET LOCAL search_path = {}, pg_temp").format(Identifier(url.schema)))
            db.execute("SELECT pg_advisory_xact_lock(hashtextextended(%s, 0))", [url.schema])
            found = _upgrade(db, url)
            for role in roles:
                names = {"schema": Identifier(url.schema), "role": Identifier(role)}
                db.execute(SQL(_GRANTS).format(**names))
    except psycopg.Error as error:
        raise explained(url, error) from None
    return found


def _upgrade(db: psycopg.Connection[Any], url: PostgresUrl) -> int:
    found = 0
    query = "SELECT 1 FROM pg_tables WHERE schemaname = %s AND tablename = 'store_version'"
    if db.execute(query, [url.schema]).fetchone():
        table = Identifier(url.schema, "store_version")
        [(found,)] = db.execute(SQL("SELECT version FROM {}").format(table))
    if found > VERSION:
        raise later_version(url, found, VERSION)
    if found < VERSION:
        _check_server(db, url)
        # IF NOT EXISTS would need the right to create a schema even if this one is there.
        if not db.execute("SELECT 1 FROM pg_namespace WHERE nspname = %s", [url.schema]).fetchone():
            db.execute(SQL("CREATE SCHEMA {}").format(Identifier(url.schema)))
        elif not found:
            _check_empty(db, url)
        for files in MIGRATIONS[found:]:
            for name in files:
                db.execute(resources.files(__package__).joinpath(name).read_bytes())
        db.execute("UPDATE store_version SET version = %s", [VERSION])
    return found


def _check_empty(db: psycopg.Connection[Any], url: PostgresUrl) -> None:
    """`--grant` opens every table of the schema, and the way to empty a store is to drop that."""
    query = "SELECT tablename FROM pg_tables WHERE schemaname = %s LIMIT 1"
    if (table := db.execute(query, [url.schema]).fetchone()) or url.schema == "public":
        why = f"has the table {table[0]}" if table else "is for everyone's tables"
        raise StoreError(
            f"{url.shown} needs a schema of its own, and {url.schema} {why}. Name a new one with "
            "?schema=, or leave that option out."
        )


def _check_server(db: psycopg.Connection[Any], url: PostgresUrl) -> None:
    if (major := db.info.server_version // 10_000) < _OLDEST_SERVER:
        raise StoreError(
            f"{url.shown} is PostgreSQL {major}, and the store needs {_OLDEST_SERVER} or later."
        )
    [(encoding,)] = db.execute("SHOW server_encoding")
    if encoding not in ("UTF8", "SQL_ASCII"):
        raise StoreError(
            f"{url.shown} has the encoding {encoding}, which cannot hold every job's text. Give "
            "the store a database with the encoding UTF8."
        )
