"""Opens connections: it resolves the name, tries its addresses, and goes through a proxy or TLS."""

import asyncio
import base64
import contextlib
import itertools
import math
import socket
import ssl
import time
from functools import partial
from typing import Any
from urllib.parse import SplitResult, unquote, unquote_to_bytes, urlsplit

from .._core import io
from .._core.errors import BrokerError
from .connection import Connection, Reply
from .sdk import Endpoint

_CONNECT_TIMEOUT = 4
_ADDRESS_LIFE = 10
_HEAD_START = 0.25
"""How long one address is tried alone, before the next is tried beside it (RFC 8305)."""
_PORTS = {"http": 80, "https": 443}

Address = tuple[Any, ...]


class Dialler:
    """Making one may block. After that it lives on the I/O thread."""

    def __init__(self, endpoint: Endpoint) -> None:
        self._endpoint = endpoint
        self._target = urlsplit(endpoint.url)
        self._proxy = _parsed(endpoint.proxy) if endpoint.proxy else None
        self._first_hop, self._first_tls = self._proxy or self._target, endpoint.tls
        if self._proxy:
            is_secure = self._proxy.scheme == "https"
            self._first_tls = endpoint.tls or ssl.create_default_context() if is_secure else None
        self._addresses: asyncio.Future[list[Address]] | None = None
        self._resolved_at = -math.inf

    @property
    def proxy_login(self) -> str:
        """The header line that signs in to the proxy, if it has a user."""
        if not (self._proxy and (self._proxy.username or self._proxy.password)):
            return ""
        typed = f"{self._proxy.username}:{self._proxy.password or ''}"
        try:
            login = unquote(typed, errors="strict").encode("latin-1")  # As the first release did.
        except UnicodeError:
            login = unquote_to_bytes(typed)
        return f"proxy-authorization: Basic {base64.b64encode(login).decode()}\r\n"

    async def connect(self) -> Connection:
        url = self._endpoint.url
        try:
            connection = await self._open()
            return (
                await self._tunnel(connection) if self._proxy and self._endpoint.tls else connection
            )
        except ssl.SSLCertVerificationError as error:
            whose = f"{url}, or of its proxy," if self._proxy and self._first_tls else url
            raise BrokerError(
                f"The certificate of {whose} is not trusted: {error}. It must be for that host's "
                "name, and if a private authority signed it, AWS_CA_BUNDLE must name that."
            ) from error
        except (OSError, UnicodeError) as error:
            self._resolved_at = -math.inf  # The name may have moved.
            by = f" through the proxy {self._proxy.hostname}" if self._proxy else ""
            cause = str(error) or "no answer came"
            raise BrokerError(f"Cannot reach {url}{by}: {cause}.", transient=True) from error

    async def _open(self) -> Connection:
        addresses, tls = await asyncio.shield(self._resolved()), self._first_tls
        async with asyncio.timeout(_CONNECT_TIMEOUT):
            _, connection = await asyncio.get_running_loop().create_connection(
                Connection,
                sock=await _first_to_answer(addresses),
                ssl=tls,
                server_hostname=_server_name(self._first_hop) if tls else None,
            )
        return connection

    async def _tunnel(self, outer: Connection) -> Connection:
        assert self._endpoint.tls
        loop, host = asyncio.get_running_loop(), self._target.hostname or ""
        place = f"{f'[{host}]' if ':' in host else host}:{_port(self._target)}"
        request = f"CONNECT {place} HTTP/1.1\r\nhost: {place}\r\n{self.proxy_login}\r\n"
        waiter: asyncio.Future[Reply] = loop.create_future()
        try:
            outer.ask_for_tunnel(request.encode(), waiter)
            if (status := (await waiter).status) >= 300:
                raise BrokerError(
                    f"The proxy answered {status} for {self._endpoint.url}. Check HTTPS_PROXY.",
                    transient=status >= 500,
                )
            inner, name = Connection(), _server_name(self._target)
            secured = await loop.start_tls(
                outer.transport, inner, self._endpoint.tls, server_hostname=name
            )
        except BaseException:
            outer.end()
            raise
        assert secured
        inner.connection_made(secured)
        return inner

    def _resolved(self) -> asyncio.Future[list[Address]]:
        """Connections that open together share one lookup."""
        last, is_old = self._addresses, time.monotonic() > self._resolved_at + _ADDRESS_LIFE
        if not last or is_old or (last.done() and last.exception()):
            hop = self._first_hop
            self._addresses = last = io.offload(partial(_resolve, hop.hostname or "", _port(hop)))
            self._resolved_at = time.monotonic()
        return last


def _resolve(host: str, port: int) -> list[Address]:
    """The families take turns, so that a network with no IPv6 is not tried for long."""
    found = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM)
    families = [
        [a for a in found if a[0] == family] for family in dict.fromkeys(a[0] for a in found)
    ]
    return [each for turn in itertools.zip_longest(*families) for each in turn if each]


async def _first_to_answer(addresses: list[Address]) -> socket.socket:
    left, failure = addresses[::-1], OSError("it has no address")
    attempts: set[asyncio.Task[socket.socket]] = set()
    try:
        while left or attempts:
            if left:
                attempts.add(asyncio.create_task(_attempt(left.pop())))
            patience = _HEAD_START if left else None
            ended, _ = await asyncio.wait(attempts, timeout=patience, return_when="FIRST_COMPLETED")
            for attempt in ended:
                attempts.remove(attempt)
                try:
                    return attempt.result()
                except OSError as error:
                    failure = error
        raise failure
    finally:
        for attempt in attempts:
            if not attempt.cancel() and not attempt.exception():
                attempt.result().close()


async def _attempt(address: Address) -> socket.socket:
    family, kind, protocol, _, place = address
    opened = socket.socket(family, kind, protocol)
    try:
        opened.setblocking(False)
        opened.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        await asyncio.get_running_loop().sock_connect(opened, place)
    except BaseException:
        opened.close()
        raise
    return opened


def _parsed(url: str) -> SplitResult:
    """The error leaves the URL out, since it may have a password."""
    with contextlib.suppress(ValueError):
        if (proxy := urlsplit(url)).scheme in _PORTS and proxy.hostname and _port(proxy):
            return proxy
    raise BrokerError(
        "The proxy's URL must look like http://HOST:PORT, with any special characters of its "
        "password escaped. Check HTTPS_PROXY and HTTP_PROXY."
    )


def _port(url: SplitResult) -> int:
    return url.port or _PORTS[url.scheme]


def _server_name(url: SplitResult) -> str:
    return (url.hostname or "").rstrip(".")
