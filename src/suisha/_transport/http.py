"""Sends POSTs to one endpoint, over a pool of connections that are kept alive."""

import asyncio
import math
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
            f"POST {target} HTTP/1.1\r\nuser-agent: suisha\r\naccept-encoding: identity\r\n"
            f"x-amzn-query-mode: true\r\n{login}"
        )
        self._idle: list[Connection] = []
        """The one that was used last is at the end, and is used next, so that the rest age."""
        self._busy: dict[Connection, float] = {}
        """Each with the deadline of its request."""
        self._sweep: asyncio.TimerHandle | None = None
        self._sweep_at = math.inf

    async def post(self, headers: str, body: bytes, timeout: float) -> Reply:
        """Send one POST and return its reply, or raise `TimeoutError`.

        `headers` holds whole header lines, including the Host line.
        """
        deadline = time.monotonic() + timeout
        connection = self._take() or await self._open(timeout)
        waiter: asyncio.Future[Reply] = asyncio.get_running_loop().create_future()
        self._busy[connection] = deadline
        self._sweep_by(deadline)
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
            del self._busy[connection]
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
            self._sweep_by(now + _LONGEST_IDLE)
        return reply

    async def close(self) -> None:
        if self._sweep:
            self._sweep.cancel()
        connections, self._idle, self._sweep_at = [*self._idle, *self._busy], [], math.inf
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

    async def _open(self, timeout: float) -> Connection:
        async with asyncio.timeout(timeout):
            connection = await self._dialler.connect()
        if not connection.is_usable or connection.transport.is_closing():
            raise BrokerError(f"{self._url} has ended the connection.", transient=True)
        connection.retire_at = time.monotonic() + _LONGEST_LIFE
        return connection

    def _sweep_by(self, when: float) -> None:
        """One timer serves the whole pool. One for each request took 3% of a busy worker's CPU."""
        if when < self._sweep_at:
            if self._sweep:
                self._sweep.cancel()
            loop, self._sweep_at = asyncio.get_running_loop(), when
            self._sweep = loop.call_later(when - time.monotonic(), self._end_the_overdue)

    def _end_the_overdue(self) -> None:
        now, self._sweep_at = time.monotonic(), math.inf
        for connection, deadline in self._busy.items():
            if now >= deadline:
                connection.time_out()
            else:
                self._sweep_by(deadline)
        while self._idle and now >= self._idle[0].idle_since + _LONGEST_IDLE:
            self._idle.pop(0).end()
        if self._idle:
            self._sweep_by(self._idle[0].idle_since + _LONGEST_IDLE)
