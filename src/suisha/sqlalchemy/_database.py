"""One engine's database, as a relay reaches it."""

import asyncio
import contextlib
import hashlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, TypeVar

from sqlalchemy import URL, Connection, Engine, Table, column, text
from sqlalchemy.util import greenlet_spawn

from .._outbox.dialects import NAME, sql_for
from .._outbox.table import is_read_committed

T = TypeVar("T")


class Source:
    missing_table = (
        f"The table {NAME} does not exist. Pass metadata=Base.metadata to "
        "suisha.sqlalchemy.install, and run Alembic or create_all."
    )

    def __init__(self, engine: Engine, table: Table) -> None:
        url = engine.url
        self.engine = engine
        translated = engine.get_execution_options().get("schema_translate_map") or {}
        schema, quote = (
            translated.get(table.schema, table.schema),
            engine.dialect.identifier_preparer.quote,
        )
        plain = URL.create(
            url.get_backend_name(), url.username, None, url.host, url.port, url.database
        )
        hidden = hashlib.sha256(repr(sorted(url.query.items())).encode()).hexdigest()[:6]
        # The query can choose the server or the schema, and can hold a password.
        self.name = f"{plain}{f'/{schema}' * bool(schema)}{f'#{hidden}' * bool(url.query)}"
        self.sql = sql_for(engine.name, f"{quote(schema)}.{NAME}" if schema else NAME)
        insert = text(self.sql.insert)
        # With its columns declared, SQLAlchemy works the result's shape out only once.
        self.insert = (
            insert.columns(column("id"), column("tableoid")) if self.sql.returns else insert
        )
        is_nameless = (url.database or ":memory:").removeprefix("file:") == ":memory:"
        self.is_in_memory = engine.name == "sqlite" and (
            is_nameless or url.query.get("mode") == "memory"
        )

    def connect(self, *, shared: bool) -> "_Shared":
        return _Shared(self.engine) if shared else _Own(self.engine)


class _Shared:
    def __init__(self, engine: Engine) -> None:
        self._engine = engine

    def execute(self, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        with self._engine.begin() as connection:
            return _rows(connection, sql, *values)

    def rest(self) -> None:
        pass

    def close(self) -> None:
        pass


class Within(_Shared):
    """Works inside a test's own transaction, which is never committed."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    def execute(self, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        return _rows(self._connection, sql, *values)


class _Own(_Shared):
    """It has one connection, made as the engine makes its own but outside its pool.

    So a full pool cannot hold a send up, and an async driver stays on the relay's own event loop.
    """

    def __init__(self, engine: Engine) -> None:
        super().__init__(Engine(engine.pool.recreate(), engine.dialect, engine.url))
        self._runner: asyncio.Runner | None = None
        self._connection: Connection | None = None

    def execute(self, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        def run() -> Sequence[Sequence[Any]]:
            connection = self._connection or self._connect()
            # A savepoint makes one transaction of several writes, though SQLite is in autocommit.
            together = connection.begin_nested if values[1:] else contextlib.nullcontext
            with connection.begin(), together():
                return _rows(connection, sql, *values)

        return self._call(run)

    def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection:
            self._call(connection.invalidate)  # Unlike `close`, this keeps it out of the pool.
            connection.close()
        if runner := self._runner:
            self._runner = None
            runner.close()

    def _connect(self) -> Connection:
        self._connection = connection = self._engine.connect()
        connection.execution_options(isolation_level="AUTOCOMMIT", compiled_cache=None)
        with connection.begin():
            needs_no_transaction = self._engine.name == "sqlite" or (
                self._engine.name == "postgresql"
                and is_read_committed(lambda sql: _rows(connection, sql, {}))
            )
        if not needs_no_transaction:
            connection.execution_options(isolation_level="READ COMMITTED")
        return connection

    def _call(self, work: Callable[[], T]) -> T:
        if not self._engine.dialect.is_async:
            return work()
        self._runner = self._runner or asyncio.Runner()
        return self._runner.run(greenlet_spawn(work))


def _rows(connection: Connection, sql: str, *values: Mapping[str, object]) -> Sequence[Any]:
    result = connection.execute(text(sql), list(values))
    return result.all() if result.returns_rows else []
