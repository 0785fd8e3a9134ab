"""Inserts a row in the transaction of a session or a connection, and hears when that commits."""

import functools
from collections.abc import Callable
from typing import Any

from sqlalchemy import Connection, Engine, Table, Transaction, event, exc
from sqlalchemy.orm import Session, SessionTransaction, scoped_session

from .._core.errors import ConfigError, EnqueueError
from .._outbox.outbox import Outbox
from .._outbox.relay import Written
from .._outbox.rows import Row
from .._outbox.table import is_missing
from ._database import Source, Within

_IDENTITY_MAP = "suisha.identity_map"


class Sqlalchemy:
    """All of one app's engines."""

    def __init__(self, outbox: Outbox) -> None:
        self._outbox = outbox
        self._sources: dict[object, Source] = {}
        """By dialect, which an engine shares with its copies from `execution_options`."""

    def add(self, engine: Engine, table: Table) -> None:
        if engine.dialect not in self._sources:
            self._sources[engine.dialect] = source = Source(engine, table)
            self._hear_commits(engine.dialect, source)
        if not event.contains(Session, "after_transaction_create", _note_identity_map):
            event.listen(Session, "after_transaction_create", _note_identity_map)

    def sources(self) -> list[Source]:
        return list(self._sources.values())

    def takes(self, transaction: object) -> bool:
        return _comes_from(transaction, "sqlalchemy.")

    def write(self, transaction: Any, row: Row, handle: object) -> int:
        if _async_form(transaction) is not None:
            raise ConfigError(
                f"This {type(transaction).__name__} is async, so write `await job.using(...)"
                ".aenqueue(...)`, or `await queue.asend(...)`."
            )
        connection = self._connection_of(transaction)
        if not (source := self._sources.get(connection.dialect)):
            raise ConfigError(
                f"This transaction belongs to another engine ({connection.engine.url.set(query={})}"
                "), so no relay would send the message. Call suisha.sqlalchemy.install for it too."
            )
        try:
            result = connection.execute(source.insert, row._asdict())
        except exc.DBAPIError as error:
            if is_missing(error.orig or error):
                raise ConfigError(source.missing_table) from error
            raise
        except exc.InvalidRequestError as error:
            raise _closed(error) from error
        id, oid = result.one() if source.sql.returns else (result.lastrowid, None)
        written = Written(id, row.size, handle, oid)
        session = transaction() if isinstance(transaction, scoped_session) else transaction
        is_joined = isinstance(session, Session) and isinstance(session.bind, Connection)
        if is_joined and self._outbox.is_inline(source):
            self._hear_test_commit(session, connection, source)
        if connection._is_autocommit_isolation():
            self._outbox.committed(source, [written])
        else:
            connection.info.setdefault(source, []).append(written)
        return written.id

    async def awrite(self, transaction: Any, row: Row, handle: object) -> int:
        if (running := _async_form(transaction)) is None:
            return self.write(transaction, row, handle)
        try:
            id: int = await running.run_sync(self.write, row, handle)
        except exc.InvalidRequestError as error:
            raise _closed(error) from error
        return id

    def _connection_of(self, given: object) -> Connection:
        if isinstance(given, Transaction | SessionTransaction):
            if not given.is_active:
                raise _closed("It has been committed or rolled back.")
            given = given.connection if isinstance(given, Transaction) else given.session
        given = given() if isinstance(given, scoped_session) else given
        if isinstance(given, Connection):
            if given.closed:
                raise _closed("Its connection is closed.")
            return given
        if not isinstance(given, Session):
            raise ConfigError(
                f"transaction takes a session or a connection, not {type(given).__name__}."
            )
        if _was_closed(given):
            raise _closed("Its session was closed. To use that again, call begin() first.")
        binds = getattr(given, "binds", None) or getattr(given, "_Session__binds", {})
        by_dialect = {each.dialect: each for each in (*binds.values(), given.bind) if each}
        if len(by_dialect) > 1:
            raise ConfigError(
                "This session has several engines, which commit one by one. Pass the connection "
                'that the message depends on: session.connection({"mapper": Order}).'
            )
        try:
            return given.connection({"bind": next(iter(by_dialect.values()), None)})
        except exc.InvalidRequestError as error:
            raise _closed(error) from error

    def _hear_test_commit(self, session: Session, connection: Connection, source: Source) -> None:
        """Tests often put a session inside a transaction that is rolled back at their end."""

        def after_commit(_: Session) -> None:
            if not session.in_nested_transaction() and (written := _taken(connection, source)):
                self._outbox.committed(source, written, Within(connection))

        if session.info.get(source) is not connection:
            session.info[source] = connection
            event.listen(session, "after_commit", after_commit)

    def _hear_commits(self, dialect: Any, source: Source) -> None:
        """No event comes after a plain connection's commit, so this wraps the call that makes it.

        A savepoint's rows that were rolled back are among the hints, which does no harm.
        """

        def committing(commit: Callable[..., None]) -> Callable[..., None]:
            def do_commit(connection: Any, *args: Any, **options: Any) -> None:
                commit(connection, *args, **options)
                if written := _taken(connection, source):
                    self._outbox.committed(source, written)

            return do_commit

        def do_rollback(connection: Any) -> None:
            _taken(connection, source)
            rollback(connection)

        rollback, dialect.do_rollback = dialect.do_rollback, do_rollback
        dialect.do_commit = committing(dialect.do_commit)
        dialect.do_commit_twophase = committing(dialect.do_commit_twophase)


def _taken(connection: Any, source: Source) -> list[Written] | None:
    """While SQLAlchemy sets a connection up, it passes one that has no `info`."""
    try:
        written: list[Written] | None = connection.info.pop(source, None)
    except (AttributeError, NotImplementedError):
        return None
    return written


def _comes_from(given: object, package: str) -> bool:
    kind: type = type(given)
    return _inherits_from(kind, package)


@functools.lru_cache
def _inherits_from(kind: type, package: str) -> bool:
    return any(each.__module__.startswith(package) for each in kind.__mro__)


def _async_form(transaction: Any) -> Any:
    """Returns the async session or connection that it stands for, or None if it is sync."""
    if not _comes_from(transaction, "sqlalchemy.ext.asyncio."):
        return None
    if hasattr(transaction, "sync_transaction"):
        if not transaction.is_active:
            raise _closed("It has been committed or rolled back.")
        return getattr(transaction, "session", None) or transaction.connection
    found = transaction() if hasattr(transaction, "session_factory") else transaction
    if not hasattr(found, "run_sync"):
        raise ConfigError(
            f"transaction takes a session or a connection, not {type(found).__name__}."
        )
    return found


def _note_identity_map(session: Session, _transaction: object) -> None:
    session.info[_IDENTITY_MAP] = session.identity_map


def _was_closed(session: Session) -> bool:
    """A closed session would begin a new transaction, which no one commits. The only trace of
    `close` is that it replaces the identity map."""
    last = session.info.get(_IDENTITY_MAP, session.identity_map)
    return last is not session.identity_map and not session.in_transaction()


def _closed(why: object) -> EnqueueError:
    return EnqueueError(f"The transaction is closed, so the message was not written to it. {why}")
