"""One HTTP/1.1 connection, which carries one request at a time. llhttp parses the replies."""

import asyncio
from typing import NamedTuple, cast

from httptools import HttpParserError, HttpParserUpgrade, HttpResponseParser

LARGEST_REPLY = 2**27
"""Ten messages of 1 MiB come to about half of this if JSON escapes every character."""


class Broken(OSError):
    """The connection ended, or carried something other than the reply."""


class Reply(NamedTuple):
    status: int
    headers: dict[bytes, bytes]
    body: bytes

    def header(self, name: str) -> str:
        """`name` is in lower case. It returns "" if there is no such header."""
        found = (value for key, value in self.headers.items() if key.lower() == name.encode())
        return next(found, b"").decode("latin-1").strip()


class Connection(asyncio.Protocol):
    """The methods that begin with `on_` are the parser's callbacks.

    Whatever arrives while no request waits ends the connection. It might be a 408 or a repeated
    reply, and would otherwise be taken for the answer to the next request.
    """

    transport: asyncio.Transport

    def __init__(self) -> None:
        self.is_usable = True
        self.idle_since = self.retire_at = 0.0
        self._headers: dict[bytes, bytes] = {}
        self._body: list[bytes] = []
        self.on_header, self.on_body = self._headers.__setitem__, self._body.append
        self._parser = HttpResponseParser(self)
        # Some proxies are sloppy in these ways, which endanger only what passes requests on.
        self._parser.set_dangerous_leniencies(
            lenient_headers=True,
            lenient_optional_cr_before_lf=True,
            lenient_spaces_after_chunk_size=True,
        )
        self._waiter: asyncio.Future[Reply] | None = None
        self._size = self._status = 0
        self._is_tunnel = False

    def ask(self, request: bytes, waiter: asyncio.Future[Reply]) -> None:
        self._waiter, self._size = waiter, 0
        self.transport.write(request)

    def ask_for_tunnel(self, request: bytes, waiter: asyncio.Future[Reply]) -> None:
        """The reply to CONNECT ends with its headers, whatever they say of a body."""
        self._is_tunnel = True
        self.ask(request, waiter)

    def end(self, why: str = "it was closed") -> None:
        """Aborts it. A mere close would go on sending, to a server that may never read."""
        waiter, self._waiter, self.is_usable = self._waiter, None, False
        self.transport.abort()
        if waiter and not waiter.done():
            waiter.set_exception(Broken(why))

    def time_out(self) -> None:
        if self._waiter and not self._waiter.done():
            self._waiter.set_exception(TimeoutError())
            self.end()

    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        self.transport = cast(asyncio.Transport, transport)

    def data_received(self, data: bytes) -> None:
        self._size += len(data)
        if not self._waiter:
            return self.end()
        if self._size > LARGEST_REPLY:
            return self.end(f"its reply is over {LARGEST_REPLY >> 20} MiB")
        try:
            self._parser.feed_data(data)
        except (HttpParserError, HttpParserUpgrade) as error:
            self.end(f"its reply is not valid HTTP ({error})")
        return None

    def eof_received(self) -> None:
        names = {name.lower() for name in self._headers}
        if self._status >= 200 and names.isdisjoint((b"content-length", b"transfer-encoding")):
            self._answer()  # Such a reply lasts until the connection ends.
        self.end("it ended before the reply did")

    def connection_lost(self, error: Exception | None) -> None:
        self.end(str(error or "") or "it ended before the reply did")
        del self._parser  # It refers back to this object, which holds buffers.

    def on_message_begin(self) -> None:
        self.is_usable &= self._waiter is not None

    def on_headers_complete(self) -> None:
        self._status = self._parser.get_status_code()
        if self._is_tunnel and self._status >= 200:
            self._answer()

    def on_message_complete(self) -> None:
        if self._status >= 200:
            self.is_usable &= self._parser.should_keep_alive()
            self._answer()
        self._headers.clear()
        self._body.clear()
        self._status = 0

    def _answer(self) -> None:
        waiter, self._waiter = self._waiter, None
        if waiter and not waiter.done():
            waiter.set_result(Reply(self._status, self._headers.copy(), b"".join(self._body)))
