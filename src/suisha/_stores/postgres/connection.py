"""One connection to PostgreSQL: opened on another thread, and then used without blocking.

It uses psycopg's wrapper of libpq directly. When a query of psycopg's own async connection is
cancelled, it waits for the server to confirm that, which a server that hangs never does.
"""

import asyncio
from collections.abc import Sequence
from typing import Any

import psycopg
from psycopg.pq import DiagnosticField, ExecStatus, TransactionStatus
from psycopg.pq.abc import PGresult

from .url import PostgresUrl

Statement = tuple[bytes, Sequence[bytes]]

BEGIN = b"BEGIN ISOLATION LEVEL READ COMMITTED"
"""Whatever the database's default is, a statement that follows a lock must see what came before."""
_DEFAULTS = {"connect_timeout": "5", "fallback_application_name": "suisha", "keepalives_idle": "60"}
_LOOK_AGAIN = 0.1
"""With TLS, the end of a reply can be in OpenSSL's buffer while the socket has nothing to read."""


class Refused(Exception):
    """The server refused a statement. It omits the error's detail, which may quote a job's data."""

    def __init__(self, code: str | None, message: str | None) -> None:
        super().__init__(message)
        self.code = code


def connect(url: PostgresUrl) -> psycopg.Connection[Any]:
    """Open a connection that keeps no state on the server, as PgBouncer requires. It blocks."""
    several = {"target_session_attrs": "read-write"} if "," in url.options.get("host", "") else {}
    options: dict[str, Any] = _DEFAULTS | several | url.options | {"client_encoding": "UTF8"}
    conninfo = psycopg.conninfo.make_conninfo(**options)
    return psycopg.connect(conninfo, autocommit=True, prepare_threshold=None)


class Connection:
    def __init__(self, url: PostgresUrl) -> None:
        self._connection = connect(url)
        self._libpq = self._connection.pgconn
        self._libpq.nonblocking = 1
        self._libpq.enter_pipeline_mode()
        self.is_idle = True
        """False during a call, and for good after one that was cut short."""

    def close(self) -> None:
        self._connection.close()

    async def transaction(self, *statements: Statement) -> bytes | None:
        """Run the statements as a transaction, in one round trip, and return the last one's value.

        The commit is sent with them, so the server holds no lock while it waits for this process.
        """
        self.is_idle = False
        results = await self._exchange((BEGIN, ()), *statements, (b"COMMIT", ()))
        failure = next((r for r in results if r.status == ExecStatus.FATAL_ERROR), None)
        if self._libpq.transaction_status != TransactionStatus.IDLE:
            await self._exchange((b"ROLLBACK", ()))
        self.is_idle = True
        if failure:
            raise Refused(
                _field(failure, DiagnosticField.SQLSTATE),
                _field(failure, DiagnosticField.MESSAGE_PRIMARY),
            )
        return results[-2].get_value(0, 0)

    async def _exchange(self, *statements: Statement) -> list[PGresult]:
        libpq, results = self._libpq, list[PGresult]()
        for statement, arguments in statements:
            libpq.send_query_params(statement, list(arguments))
        libpq.pipeline_sync()
        while True:
            await self._wait(to_write=bool(libpq.flush()))
            libpq.consume_input()
            while not libpq.is_busy():
                if result := libpq.get_result():
                    if result.status == ExecStatus.PIPELINE_SYNC:
                        return results
                    if _field(result, DiagnosticField.SEVERITY_NONLOCALIZED) in ("FATAL", "PANIC"):
                        raise psycopg.OperationalError(
                            _field(result, DiagnosticField.MESSAGE_PRIMARY)
                        )
                    results.append(result)
                elif self._connection.closed:
                    raise psycopg.OperationalError("The server closed the connection.")

    async def _wait(self, *, to_write: bool) -> None:
        loop, socket, ready = asyncio.get_running_loop(), self._libpq.socket, asyncio.Event()
        loop.add_reader(socket, ready.set)
        if to_write:
            loop.add_writer(socket, ready.set)
        timer = loop.call_later(_LOOK_AGAIN, ready.set)
        try:
            await ready.wait()
        finally:
            timer.cancel()
            loop.remove_reader(socket)
            if to_write:
                loop.remove_writer(socket)


def _field(result: PGresult, field: DiagnosticField) -> str:
    return (result.error_field(field) or b"").decode(errors="replace")
