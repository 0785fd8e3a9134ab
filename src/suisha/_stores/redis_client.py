"""Gets a command to the Redis node that holds the store, through failovers and resharding.

Importing it loads redis-py, and making a client reads a file, so both are done off the I/O thread.
"""

import asyncio
import hashlib
import itertools
import math
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Sequence
from importlib import resources
from typing import Any

from redis import exceptions
from redis.asyncio.connection import Connection, parse_url

from .._core import io
from .._core.errors import StoreError, describe
from .protocol import VERSION, WritesRefused
from .redis_url import RedisUrl

Send = Callable[[Sequence[bytes]], Awaitable[Any]]
"""Sends one command, and returns its reply."""
Node = tuple[str, int] | None
"""A host and port, or None for the address in the URL."""

_MOST_CONNECTIONS = 100
_MOST_REDIRECTS = 40
_REDIRECT_PAUSE = 0.05
_SILENCE = 1
"""If a call fails or is cancelled after this many seconds, every connection is replaced."""
_REPLICA_PATIENCE = b"800"
"""Milliseconds."""
_CLOCK_LIFE = 10
_QUICK_REPLY = 0.02
_WRONG_NODE = (
    exceptions.ConnectionError,  # LOADING is one of these.
    exceptions.TimeoutError,
    exceptions.ReadOnlyError,
    exceptions.ClusterDownError,  # And so is MASTERDOWN.
    OSError,
)


class ServerClock:
    """The server's time, for a script that may not ask for it, as on ElastiCache Serverless."""

    def __init__(self) -> None:
        self._offset = self._wall_offset = 0.0
        self._good_until = -math.inf

    def forget(self) -> None:
        self._good_until = -math.inf

    async def milliseconds(self, send: Send) -> int:
        """Return what the server's clock will read when a command that is sent now arrives."""
        now = time.monotonic()
        # The monotonic clock may stand still while a machine sleeps or a Lambda is frozen.
        if now > self._good_until or abs(time.time() - now - self._wall_offset) > _QUICK_REPLY:
            await self._set(send)
        return int((time.monotonic() + self._offset) * 1000)

    async def _set(self, send: Send) -> None:
        """Read the server's clock. A slow reading may be off by its duration, so it is retaken."""
        readings: list[tuple[float, float]] = []
        while len(readings) < 3 and not (readings and min(readings)[0] < _QUICK_REPLY):
            sent = time.monotonic()
            seconds, microseconds = map(int, await send([b"TIME"]))
            readings.append((time.monotonic() - sent, seconds + microseconds / 1e6 - sent))
        self._offset, now = min(readings)[1], time.monotonic()
        self._wall_offset, self._good_until = time.time() - now, now + _CLOCK_LIFE


class RedisClient:
    """Sends commands to the node that has Suisha's keys, which all share one cluster slot.

    It manages redis-py's connections itself, for two reasons. redis-py's pool cannot retire those
    in use without failing their calls, and ASKING must share a connection with the next command.
    """

    def __init__(self, url: RedisUrl) -> None:
        self._shown = url.shown
        try:
            self._options: dict[str, Any] = {"socket_timeout": None, **parse_url(url.for_redis_py)}
            self._kind = self._options.pop("connection_class", Connection)
            self._room = asyncio.Semaphore(
                self._options.pop("max_connections", 0) or _MOST_CONNECTIONS
            )
            self._kind(**self._options)
        except (TypeError, ValueError, exceptions.RedisError) as error:
            raise StoreError(f"The store's URL has an option that is wrong: {error}.") from None
        self._scripts = {name: _script(name) for name in ("store", "workflows", "documents")}
        self._clock = ServerClock()
        self._home: Node = None
        self._idle = defaultdict[Node, list[Connection]](list)

    async def script(
        self, name: str, keys: Sequence[str], *arguments: bytes, timed: bool, replicas: int = 0
    ) -> Any:
        """Run a script, and wait until that many replicas have what it wrote.

        If it is `timed`, its last argument is the server's time.
        """
        source, digest = self._scripts[name]

        async def run(send: Send) -> Any:
            now = await self._clock.milliseconds(send) if timed else 0
            rest = [b"%d" % len(keys), *map(str.encode, keys), *arguments, b"%d" % now]
            try:
                reply = await send([b"EVALSHA", digest, *rest])
            except exceptions.NoScriptError:
                reply = await send([b"EVAL", source, *rest])
            return reply, replicas and await send([b"WAIT", b"%d" % replicas, _REPLICA_PATIENCE])

        reply, reached = await self._deliver(run)
        if reached < replicas:
            raise WritesRefused(
                f"{self._shown} got a write to {reached} replicas, and its URL has "
                f"wait_replicas={replicas}. What depends on it waits until they are back."
            )
        return reply

    async def info(self, section: str) -> dict[str, str]:
        """Return a section of INFO, or an empty dict if the server refuses the command."""

        async def run(send: Send) -> Any:
            try:
                return await send([b"INFO", section.encode()])
            except exceptions.ResponseError:
                return b""

        lines = (await self._deliver(run)).decode(errors="replace").splitlines()
        return dict(line.split(":", 1) for line in lines if ":" in line)

    async def start_over(self) -> None:
        """Make the next call reconnect to the URL, which after a failover leads somewhere new.

        A connection that is in use finishes its call, and is closed then.
        """
        idle, self._idle, self._home = self._idle, defaultdict(list), None
        self._clock.forget()
        for connections in idle.values():
            for connection in connections:
                await connection.disconnect(nowait=True)

    async def _deliver(self, run: Callable[[Send], Awaitable[Any]]) -> Any:
        visit: Node = None
        may_reconnect = True
        for redirects in range(_MOST_REDIRECTS):
            node, asking, visit = visit or self._home, visit is not None, None
            try:
                async with self._room:
                    return await self._on(node, run, asking=asking)
            except exceptions.MovedError as moved:
                self._home = self._named_in(moved, node)
                self._clock.forget()
            except exceptions.AskError as asked:  # The slot is moving, and these keys have gone.
                visit = self._named_in(asked, node)
            except exceptions.TryAgainError:  # Only some of the keys are on this node.
                pass
            except (exceptions.RedisError, OSError) as error:
                if not (may_reconnect and isinstance(error, _WRONG_NODE)):
                    raise self._explained(error) from None
                may_reconnect = False
            if redirects > 1:
                await io.sleep(_REDIRECT_PAUSE)
        raise StoreError(f"{self._shown} is moving Suisha's keys to another node.")

    async def _on(self, node: Node, run: Callable[[Send], Awaitable[Any]], *, asking: bool) -> Any:
        async def send(command: Sequence[bytes]) -> Any:
            if asking:
                await connection.send_command("ASKING")
                await connection.read_response()
            await connection.send_packed_command(_packed(command))
            return await connection.read_response()

        idle, began = self._idle, time.monotonic()
        is_ready = is_sound = False
        connection = idle[node].pop() if idle[node] else self._connection_to(node)
        try:
            if not connection.is_connected:
                await connection.connect()  # type: ignore[no-untyped-call]
            is_ready = True
            reply, is_sound = await run(send), True
        except BaseException as error:
            is_suspect = isinstance(error, _WRONG_NODE) or time.monotonic() > began + _SILENCE
            if is_suspect and idle is self._idle:
                await self.start_over()
            is_sound = is_ready and isinstance(error, exceptions.ResponseError)
            raise
        finally:
            if is_sound and idle is self._idle:
                idle[node].append(connection)
            else:
                await connection.disconnect(nowait=True)
        return reply

    def _connection_to(self, node: Node) -> Connection:
        address = {"host": node[0], "port": node[1]} if node else {}
        connection: Connection = self._kind(**self._options | address)
        return connection

    def _named_in(self, redirect: exceptions.AskError, sender: Node) -> Node:
        """Return the node that a redirect names. With no host, it means the sender's host."""
        host = redirect.host or (sender[0] if sender else self._options.get("host", "localhost"))
        return host, redirect.port

    def _explained(self, error: Exception) -> StoreError:
        text = str(error)
        if text.startswith("FORMAT "):
            return StoreError(
                f"{self._shown} has format version {text.split()[1]}, and this Suisha reads up "
                f"to {VERSION}. Upgrade Suisha."
            )
        # Before Redis 7, a script's error has its code in the middle of the text.
        if "'maxmemory'" in text or isinstance(error, exceptions.OutOfMemoryError):
            return WritesRefused(
                f"{self._shown} is out of memory: it has reached its maxmemory, and refuses "
                "writes. Give it more, or lower keep_success, keep_failed or max_records."
            )
        if "read only replica" in text or isinstance(error, exceptions.ReadOnlyError):
            return WritesRefused(
                f"{self._shown} is a read-only replica. Unless a failover is under way, give the "
                "address of the primary."
            )
        kind = WritesRefused if "MISCONF" in text or "NOREPLICAS" in text else StoreError
        # Redis repeats the arguments of a command that it does not know, even a password.
        cause = describe(error).partition(", with args beginning with")[0]
        return kind(f"{self._shown} cannot be used. {cause}")


def _script(name: str) -> tuple[bytes, bytes]:
    source = resources.files(__package__).joinpath(f"{name}.lua").read_bytes()
    return source, hashlib.sha1(source, usedforsecurity=False).hexdigest().encode()


def _packed(command: Sequence[bytes]) -> bytes:
    """Encode a command in Redis's protocol, with one join for each run of equally long parts.

    A write declares hundreds of keys, mostly of one length. redis-py's packer takes them one by
    one, which doubles the CPU that a large write costs.
    """
    parts = [b"*%d" % len(command)]
    for length, run in itertools.groupby(command, len):
        header = b"\r\n$%d\r\n" % length
        parts += header, header.join(run)
    return b"".join([*parts, b"\r\n"])
