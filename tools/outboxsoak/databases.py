"""The three databases, and how each library reaches them."""

import contextlib
import socket
from collections.abc import Iterator, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import sqlalchemy
from sqlalchemy import URL, Engine

import suisha.sqlalchemy
from mariadblab import MariaDb
from postgreslab import Postgres
from suisha import App

SERVERS = {"postgresql": partial(Postgres, quiet=True), "mariadb": MariaDb, "sqlite": None}
SQLITE_PATIENCE = 30
_ASYNC_DRIVERS = {"sqlite": "aiosqlite", "postgresql": "asyncpg", "mysql": "aiomysql"}


def async_url(url: URL) -> URL:
    vendor = url.get_backend_name()
    return url.set(drivername=f"{vendor}+{_ASYNC_DRIVERS[vendor]}")


def begin_at_once(engine: Engine) -> None:
    """Python's SQLite driver would not begin a transaction before a savepoint."""
    if engine.name == "sqlite":
        sqlalchemy.event.listen(engine, "begin", lambda c: c.exec_driver_sql("BEGIN IMMEDIATE"))


class Database:
    def __init__(self, url: str, server: Postgres | MariaDb | None) -> None:
        self.url, self.server = url, server
        self._engine = sqlalchemy.create_engine(
            url, poolclass=sqlalchemy.NullPool, isolation_level="AUTOCOMMIT"
        )
        if not server:
            self.ask("PRAGMA journal_mode = WAL")
        self.ask("CREATE TABLE truth (number BIGINT PRIMARY KEY)")
        suisha.sqlalchemy.install(App(), self._engine).create(self._engine)

    def ask(self, query: str) -> Sequence[Any]:
        """Returns the first column."""
        with self._engine.connect() as connection:
            result = connection.exec_driver_sql(query)
            return result.scalars().all() if result.returns_rows else []


@contextlib.contextmanager
def started(name: str, folder: Path) -> Iterator[Database]:
    if not (kind := SERVERS[name]):
        yield Database(f"sqlite:///{folder}/shop.sqlite3?timeout={SQLITE_PATIENCE}", None)
        return
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    with kind(port) as server:
        yield Database(server.url.replace("postgresql:", "postgresql+psycopg:"), server)
