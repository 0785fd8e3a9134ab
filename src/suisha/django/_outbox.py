"""Inserts a row in the transaction of one of Django's databases, and hears when that commits."""

import re
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

from asgiref.sync import sync_to_async
from django.db import DatabaseError, connections, router, transaction

from .._core.checks import did_you_mean
from .._core.errors import ConfigError, EnqueueError
from .._outbox.outbox import Outbox
from .._outbox.relay import Written
from .._outbox.rows import Row
from .._outbox.table import NAME, Sql, is_missing

_VENDORS = ("postgresql", "mysql", "sqlite")
_PARAMETER = re.compile(r":([a-z_]+)")


class _Source:
    """Django gives each thread connections of its own, so a relay needs nothing special."""

    def __init__(self, alias: str) -> None:
        self.name = alias
        self.sql = Sql(connections[alias].vendor)
        self.insert = _PARAMETER.sub("%s", self.sql.insert)
        self.missing_table = (
            f'The table {NAME} does not exist in the database "{alias}". '
            f"Run: python manage.py migrate --database {alias}"
        )

    @property
    def is_in_memory(self) -> bool:
        connection = connections[self.name]
        return connection.vendor == "sqlite" and bool(connection.is_in_memory_db())

    def connect(self, *, shared: bool) -> "_Database":
        return _Database(self.name, shared)


class _Database:
    def __init__(self, alias: str, is_shared: bool) -> None:
        self._alias = alias
        self._is_shared = is_shared

    def execute(self, sql: str, values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        connection = connections[self._alias]
        if not (self._is_shared or connection.get_autocommit()):
            connection.set_autocommit(True)
        with connection.cursor() as cursor:
            ordered = [values[name] for name in _PARAMETER.findall(sql)]
            cursor.execute(_PARAMETER.sub("%s", sql), ordered)
            if not self._is_shared:
                connection.queries_log.clear()  # Under DEBUG, only a new request would empty it.
            return cursor.fetchall() if cursor.description else []

    def rest(self) -> None:
        """An open connection would keep Django's test runner from dropping its database."""
        self.close()

    def close(self) -> None:
        if not self._is_shared:
            connections[self._alias].close()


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
            with transaction.mark_for_rollback_on_error(alias), connection.cursor() as cursor:
                cursor.execute(source.insert, row)
                id: int = cursor.fetchone()[0] if source.sql.returns else cursor.lastrowid
        except DatabaseError as error:
            if is_missing(error):
                raise ConfigError(source.missing_table) from error
            raise
        # Django has no callback for a commit by hand, so a relay sends such a row.
        if connection.in_atomic_block or connection.get_autocommit():
            written = [Written(id, row.size, handle)]
            connection.on_commit(partial(self._outbox.committed, source, written))
        return id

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
    aliases = [c.alias for c in opened if any(not b._from_testcase for b in c.atomic_blocks)]
    return min(filter(_has_table, aliases), key=lambda alias: alias != "default", default=None)


def _has_table(alias: str) -> bool:
    is_mirror = connections.settings[alias].get("TEST", {}).get("MIRROR")
    is_supported = connections[alias].vendor in _VENDORS
    return is_supported and not is_mirror and router.allow_migrate(alias, NAME, model_name="row")
