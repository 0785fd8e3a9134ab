"""A few connections, opened as they are needed."""

import asyncio
import contextlib
from collections import deque
from collections.abc import AsyncIterator
from functools import partial

from ..._core import io
from .connection import Connection
from .url import PostgresUrl

_MOST = 4
"""A migration opens one more."""


class Pool:
    """Lends connections in order of asking. Use it only on the I/O thread.

    A caller waits for whichever connection is free first. One that is being opened belongs to no
    caller, so a server that is slower to connect to than a call's deadline is still reached.
    """

    def __init__(self, url: PostgresUrl) -> None:
        self._url = url
        self._idle: list[Connection] = []
        self._lent: set[Connection] = set()
        self._retired: set[Connection] = set()
        """Those of the lent connections that will be closed when they come back."""
        self._is_opening = self._is_closed = False
        self._waiting: deque[asyncio.Future[Connection]] = deque()

    @contextlib.asynccontextmanager
    async def connection(self) -> AsyncIterator[Connection]:
        self._is_closed = False
        turn: asyncio.Future[Connection] = asyncio.get_running_loop().create_future()
        self._waiting.append(turn)
        self._serve()
        try:
            yield await turn
        finally:
            if turn.cancel() or turn.cancelled():
                with contextlib.suppress(ValueError):
                    self._waiting.remove(turn)
            elif not turn.exception():
                self._take_back(turn.result())

    def start_over(self, suspect: Connection | None = None) -> None:
        """Replace every connection, since after a failover the URL leads somewhere new.

        Nothing happens if `suspect` is already being replaced, as its successors may be sound.
        """
        if suspect not in self._retired:
            self._retired |= self._lent
            while self._idle:
                self._idle.pop().close()

    def close(self) -> None:
        self._is_closed = True
        self.start_over()

    def _take_back(self, connection: Connection) -> None:
        if connection.is_idle and connection not in self._retired:
            self._idle.append(connection)
        else:
            connection.close()
        self._lent.remove(connection)
        self._retired.discard(connection)
        self._serve()

    def _serve(self) -> None:
        while self._waiting and self._idle:
            if not (turn := self._waiting.popleft()).cancelled():
                self._lent.add(connection := self._idle.pop())
                turn.set_result(connection)
        if self._waiting and not self._is_opening and len(self._lent) < _MOST:
            opening = io.offload(partial(Connection, self._url))
            self._is_opening = True
            opening.add_done_callback(self._opened)

    def _opened(self, opening: asyncio.Future[Connection]) -> None:
        self._is_opening = False
        if error := opening.exception():
            # A server that has no room for another connection still serves those that it has.
            while self._waiting and not self._lent:
                if not (turn := self._waiting.popleft()).cancelled():
                    turn.set_exception(error)
        elif self._is_closed and not self._waiting:
            opening.result().close()
        else:
            self._idle.append(opening.result())
            self._serve()
