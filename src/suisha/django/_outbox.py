"""Inserts a row in the transaction of one of Django's databases, and hears when that commits."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connections, router, transaction

from .._core.checks import did_you_mean
from .._core.errors import ConfigError, EnqueueError
from .._outbox.dialects import NAME, sql_for
from .._outbox.outbox import Outbox
from .._outbox.relay import Written
from .._outbox.rows import Row
from .._outbox.table import is_missing, is_read_committed

_VENDORS = ("postgresql", "mysql", "sqlite")
_PARAMETER = re.compile(r":([a-z_]+)")


class _Source:
    """Django gives each thread connections of its own, so a relay needs nothing special."""

    def __init__(self, alias: str) -> None:
        self.name = alias
        self.vendor = connections[alias].vendor
        self.sql = sql_for(self.vendor)
        self.insert = _PARAMETER.sub("%s", self.sql.insert)
        self.missing_table = (
            f'The table {NAME} does not exist in the database "{alias}". '
            f"Run `manage.py migrate --database {alias}`, or have a router's allow_migrate keep "
            f'the app "{NAME}" out of that database.'
        )

    @property
    def is_in_memory(self) -> bool:
        return self.vendor == "sqlite" and bool(connections[self.name].is_in_memory_db())

    def connect(self, *, shared: bool) -> "_Database":
        return _Database(self.name, shared)


class _Database:
    def __init__(self, alias: str, is_shared: bool) -> None:
        self._alias = alias
        self._is_shared = is_shared
        self._needs_level = False

    def execute(self, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        connection = connections[self._alias]
        if self._is_shared:
            return _rows(connection, sql, *values)
        if not connection.connection:
            connection.set_autocommit(True)
            # On MySQL, Django's own default is READ COMMITTED.
            self._needs_level = connection.vendor == "postgresql" and not is_read_committed(
                lambda sql: _rows(connection, sql, {})
            )
        connection.queries_log.clear()  # Under DEBUG, only a new request would empty it.
        if not (self._needs_level or values[1:]):
            return _rows(connection, sql, *values)
        with transaction.atomic(self._alias):
            if self._needs_level:
                _rows(connection, "SET TRANSACTION ISOLATION LEVEL READ COMMITTED", {})
            return _rows(connection, sql, *values)

    def rest(self) -> None:
        """An open connection would keep Django's test runner from dropping its database."""
        self.close()

    def close(self) -> None:
        if not self._is_shared:
            connections[self._alias].close()


def _rows(connection: Any, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
    names, sql = _PARAMETER.findall(sql), _PARAMETER.sub("%s", sql)
    lists = [[each[name] for name in names] for each in values]
    with connection.cursor() as cursor:
        if lists[1:]:
            cursor.executemany(sql, lists)
        else:
            cursor.execute(sql, *lists)
        return cursor.fetchall() if cursor.description else []


class Django:
    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._sources: dict[str, _Source] = {}

    def sources(self) -> list[_Source]:
        return [self._source(alias) for alias in connections if _has_table(alias)]

    def takes(self, transaction: object) -> bool:
        return isinstance(transaction, str)

    def write(self, alias: str, row: Row, handle: object) -> int:
        source, connection = self._source(alias), connections[alias]
        if connection.needs_rollback or connection.closed_in_transaction:
            raise EnqueueError(
                f'The transaction on "{alias}" is closed or has failed, and can only roll back. '
                "So the message was not written to it."
            )
        try:
            with connection.cursor() as cursor:
                cursor.execute(source.insert, row)
                id, oid = cursor.fetchone() if source.sql.returns else (cursor.lastrowid, None)
        except Exception as error:
            with transaction.mark_for_rollback_on_error(alias):
                if isinstance(error, DatabaseError) and is_missing(error):
                    raise ConfigError(source.missing_table) from error
                raise
        # Django has no callback for a commit by hand, so a relay sends such a row.
        if connection.in_atomic_block or connection.get_autocommit():
            is_test = any(block._from_testcase for block in connection.atomic_blocks)
            through = source.connect(shared=True) if is_test else None
            written = [Written(id, row.size, handle, oid)]
            connection.on_commit(partial(self._outbox.committed, source, written, through))
        return int(id)

    async def awrite(self, alias: str, row: Row, handle: object) -> int:
        """It writes on the thread that runs this context's sync code and transactions."""
        id: int = await sync_to_async(self.write)(alias, row, handle)
        return id

    def _source(self, alias: str) -> _Source:
        if alias not in self._sources:
            if alias not in connections.settings:
                hint = did_you_mean(alias, connections.settings)
                raise ConfigError(f'DATABASES has no "{alias}".{hint}')
            source = _Source(alias)
            if not _has_table(alias):
                raise ConfigError(
                    f'No relay reads the database "{alias}", since it is a mirror, or a router '
                    f'keeps the app "{NAME}" out of it.'
                )
            self._sources.setdefault(alias, source)
        return self._sources[alias]


def open_transaction() -> str | None:
    """Returns the alias of a database that is in a transaction, the default one if possible.

    The transaction around a `TestCase` does not count, since it never commits.
    """
    opened = connections.all(initialized_only=True)
    aliases = [each.alias for each in opened if _is_in_transaction(each)]
    return min(filter(_has_table, aliases), key=lambda alias: alias != "default", default=None)


def _is_in_transaction(connection: Any) -> bool:
    if connection.in_atomic_block:
        return any(not block._from_testcase for block in connection.atomic_blocks)
    return connection.connection is not None and not connection.autocommit


def _has_table(alias: str) -> bool:
    is_mirror = connections.settings[alias].get("TEST", {}).get("MIRROR")
    is_supported = connections[alias].vendor in _VENDORS
    return is_supported and not is_mirror and router.allow_migrate(alias, NAME, model_name="row")
