"""Sends POSTs to one endpoint, over a pool of connections that are kept alive."""

import asyncio
import time
from urllib.parse import quote, urlsplit

from .._core.errors import BrokerError
from .connection import Broken, Connection, Reply
from .dialling import Dialler
from .sdk import Endpoint

_LONGEST_IDLE = 15
"""A server, or a router in between, may drop an idle connection without a word."""
_LONGEST_LIFE = 300
"""Even a busy connection is replaced after this long, so that it follows a change in DNS."""


class Http:
    """Lives on the I/O thread, and reopens after `close`."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._url, self._dialler = endpoint.url, Dialler(endpoint)
        parts, login = urlsplit(endpoint.url), ""
        target = quote(parts.path or "/", safe="/%~") + f"?{parts.query}" * bool(parts.query)
        if endpoint.proxy and not endpoint.tls:
            target, login = endpoint.url, self._dialler.proxy_login
        self._head = (
            f"POST {target} HTTP/1.1\r\nuser-agent: suisha\r\nx-amzn-query-mode: true\r\n{login}"
        )
        self._idle: list[Connection] = []
        """The one that was used last is at the end, and is used next, so that the rest age."""
        self._busy: set[Connection] = set()
        self._sweep: asyncio.TimerHandle | None = None

    async def post(self, headers: str, body: bytes) -> Reply:
        """Send one POST and return its reply. The caller sets the deadline.

        `headers` holds whole header lines, including the Host line.
        """
        connection, loop = self._take() or await self._open(), asyncio.get_running_loop()
        waiter: asyncio.Future[Reply] = loop.create_future()
        self._busy.add(connection)
        try:
            head = f"{self._head}{headers}content-length: {len(body)}\r\n\r\n"
            connection.ask(head.encode() + body, waiter)
            reply = await waiter
        except Broken as error:
            raise BrokerError(
                f"The connection to {self._url} broke: {error}.", transient=True, maybe_applied=True
            ) from error
        except BaseException:
            connection.end()  # Or its reply could reach the next request.
            raise
        finally:
            self._busy.remove(connection)
        connection.idle_since = now = time.monotonic()
        # A server can answer before it has read the request, the rest of which would come next.
        if (
            not connection.is_usable
            or now > connection.retire_at
            or connection.transport.get_write_buffer_size()
        ):
            connection.end()
        else:
            self._idle.append(connection)
            self._sweep = self._sweep or loop.call_later(_LONGEST_IDLE, self._end_the_idle)
        return reply

    async def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        connections, self._idle, self._sweep = [*self._idle, *self._busy], [], None
        for connection in connections:
            connection.end()
        await asyncio.sleep(0)  # The loop closes their sockets on its next turn.

    def _take(self) -> Connection | None:
        """It checks the age itself, since no timer runs while Lambda has frozen the process."""
        while self._idle:
            connection = self._idle.pop()
            is_fresh = time.monotonic() < connection.idle_since + _LONGEST_IDLE
            if is_fresh and connection.is_usable and not connection.transport.is_closing():
                return connection
            connection.end()
        return None

    async def _open(self) -> Connection:
        connection = await self._dialler.connect()
        if not connection.is_usable or connection.transport.is_closing():
            raise BrokerError(f"{self._url} has ended the connection.", transient=True)
        connection.retire_at = time.monotonic() + _LONGEST_LIFE
        return connection

    def _end_the_idle(self) -> None:
        while self._idle and time.monotonic() >= self._idle[0].idle_since + _LONGEST_IDLE:
            self._idle.pop(0).end()
        loop = asyncio.get_running_loop()
        self._sweep = loop.call_later(_LONGEST_IDLE, self._end_the_idle) if self._idle else None
