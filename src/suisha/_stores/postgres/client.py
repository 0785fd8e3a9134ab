"""Calls the store's functions, through a first start, restarts and failovers.

Importing it loads psycopg, so that is done off the I/O thread.
"""

import asyncio
import math
import time
from collections.abc import Sequence
from functools import partial

import msgspec
import psycopg

from ..._core import io
from . import advice, schema
from .connection import Refused, Statement
from .errors import READ_ONLY, explained, later_version
from .pool import Pool
from .url import PostgresUrl

_SILENCE = 1
"""If a call is cancelled after this many seconds, every connection is replaced."""
_RECONNECT_EVERY = 1
"""How often to look for a new primary while the server is read-only."""
_NO_SCHEMA = ("3F000", "42883")
"""The SQLSTATEs for a missing schema and a missing function."""
_OTHER_VERSION = "SU001"


class PostgresClient:
    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self._pool = Pool(url)
        self._set_up = (
            f'SELECT "{url.schema}".set_up($1, {schema.VERSION})'.encode(),
            [url.schema.encode()],
        )
        self._migration: asyncio.Future[int] | None = None
        self._left_standby_at = -math.inf

    async def call(self, function: str, arguments: Sequence[bytes]) -> bytes | None:
        places = ", ".join(f"${n + 1}" for n in range(len(arguments)))
        query = f'SELECT "{self._url.schema}".{function}({places})'
        return await self._run(self._set_up, (query.encode(), arguments))

    async def advice(self) -> list[str]:
        facts = await self._run((advice.QUERY, ()))
        return list(advice.warnings(msgspec.json.decode(facts or b"", type=advice.Facts)))

    async def workflow_advice(self) -> list[str]:
        is_lagging = await self._run((advice.STANDBY_QUERY, ())) == b"true"
        return [advice.LAGGING_STANDBY] if is_lagging else []

    def close(self) -> None:
        self._pool.close()

    async def _run(self, *statements: Statement) -> bytes | None:
        try:
            try:
                return await self._deliver(statements)
            except Refused as refusal:
                if refusal.code == _OTHER_VERSION and int(str(refusal)) > schema.VERSION:
                    raise later_version(self._url, int(str(refusal)), schema.VERSION) from None
                if refusal.code not in (*_NO_SCHEMA, _OTHER_VERSION):
                    raise
            await self._migrate()
            return await self._deliver(statements)
        except (Refused, psycopg.Error) as error:
            raise explained(self._url, error) from None

    async def _deliver(
        self, statements: Sequence[Statement], *, may_repeat: bool = True
    ) -> bytes | None:
        """Run a transaction. If the connection was broken or led to a standby, try a new one."""
        async with self._pool.connection() as connection:
            began = time.monotonic()
            try:
                return await connection.transaction(*statements)
            except asyncio.CancelledError:
                if time.monotonic() > began + _SILENCE:
                    self._pool.start_over(connection)
                raise
            except Refused as refusal:
                if refusal.code != READ_ONLY or not may_repeat:
                    raise
                if began > self._left_standby_at + _RECONNECT_EVERY:
                    self._left_standby_at = time.monotonic()
                    self._pool.start_over(connection)
            except psycopg.Error:
                self._pool.start_over(connection)
                if not may_repeat:
                    raise
        return await self._deliver(statements, may_repeat=False)

    async def _migrate(self) -> None:
        """All callers share one migration, which goes on when they give up."""
        if not self._migration or self._migration.done():
            self._migration = io.offload(partial(schema.migrate, self._url))
            self._migration.add_done_callback(asyncio.Future.exception)  # None may be left to ask.
        await asyncio.shield(self._migration)
