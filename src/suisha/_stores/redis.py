"""The store in Redis or Valkey. Each call is one run of store.lua."""

import asyncio
from collections.abc import Mapping, Sequence
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, urlencode, urlsplit

import msgspec

from .._core import io
from .._core.errors import StoreError, describe
from .protocol import VERSION, Answer, Need, Stored, Update

_encode = msgspec.msgpack.Encoder().encode


class RedisStore:
    def __init__(self, url: str, namespace: str) -> None:
        parts = urlsplit(url)
        options = dict(parse_qsl(parts.query))
        self._prefix = f"{options.pop('prefix', 'suisha')}:{{{namespace or 'main'}}}:"
        self._seed = self._url = parts._replace(query=urlencode(options))
        self._script: Any = None
        self._connecting = asyncio.Lock()

    async def write(
        self, updates: Sequence[Update], counts: Sequence[tuple[str, str, int]]
    ) -> None:
        await self._run("write", updates, counts)

    async def read(self, ids: Sequence[str], now: int) -> list[Stored | None]:
        found = await self._run("read", ids, now)
        return [msgspec.convert(each, Stored, strict=False) if each else None for each in found]

    async def buckets(self, now: int) -> Mapping[str, int]:
        return dict(await self._run("buckets", now))

    async def page(
        self, buckets: Sequence[str], before: tuple[int, str], since: int, most: int
    ) -> list[tuple[int, str]]:
        found = await self._run("page", buckets, before, since, most)
        return [place for time, id in found if (place := (int(time), id)) < before]

    async def evict(self, bucket: str, count: int) -> None:
        await self._run("evict", bucket, count)

    async def remove(self, id: str) -> None:
        await self._run("remove", id)

    async def counters(self, keys: Sequence[str]) -> list[dict[str, int]]:
        found = await self._run("counters", keys)
        return [dict(zip(flat[::2], map(int, flat[1::2]), strict=True)) for flat in found]

    async def acquire(self, requests: Sequence[tuple[str, Sequence[Need]]]) -> list[Answer]:
        return msgspec.convert(await self._run("acquire", requests), list[Answer])

    async def renew(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._run("renew", permits)

    async def release(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._run("release", permits)

    async def advance(self, marks: Sequence[tuple[str, float, float, float]]) -> list[float]:
        return list(map(float, await self._run("advance", marks)))

    async def post(self, entries: Sequence[tuple[str, float]]) -> None:
        await self._run("post", entries)

    async def changes(self, after: int, most: int) -> list[tuple[int, str, float]]:
        return [(int(n), entry, left) for n, entry, left in await self._run("changes", after, most)]

    async def posted(self, entries: Sequence[str]) -> list[bool]:
        return list(await self._run("posted", entries))

    async def beat(self, worker: str, description: str, life: float) -> None:
        await self._run("beat", worker, description, life)

    async def workers(self) -> list[tuple[str, str, bool]]:
        return [(worker, text, alive) for worker, text, alive in await self._run("workers")]

    def whereabouts(self) -> str:
        seed = self._seed
        return f"{seed.scheme}://{seed.netloc.rpartition('@')[2]}{seed.path}"

    async def close(self) -> None:
        script, self._script = self._script, None
        if script:
            await script.registered_client.aclose()

    async def _run(self, operation: str, *arguments: object, moves: int = 2) -> Any:
        script = self._script or await self._connect()
        from redis import exceptions

        try:
            reply = await script([self._prefix], [operation, _encode(arguments)])
        except exceptions.MovedError as moved:
            await self._move(script, f"{moved.host or self._url.hostname}:{moved.port}")
            if moves:
                return await self._run(operation, *arguments, moves=moves - 1)
            raise StoreError(f"{self.whereabouts()} keeps moving its keys.") from None
        except (exceptions.RedisError, OSError) as error:
            if self._url != self._seed:  # The node may have failed over; the seed knows to where.
                await self._move(script, self._seed.netloc.rpartition("@")[2])
            raise self._explained(error) from None
        return msgspec.msgpack.decode(reply)

    async def _move(self, script: Any, address: str) -> None:
        """All keys share a slot, so on a cluster it is enough to follow that slot to its node."""
        if script is self._script:
            login, at, _ = self._seed.netloc.rpartition("@")
            self._url = self._seed._replace(netloc=f"{login}{at}{address}")
            await self.close()

    async def _connect(self) -> Any:
        async with self._connecting:
            self._script = self._script or await io.offload(self._load)
        return self._script

    def _load(self) -> Any:
        """It blocks, to import redis-py. Suisha keeps its own deadlines and retries."""
        from redis.asyncio import Redis
        from redis.asyncio.retry import Retry
        from redis.backoff import NoBackoff

        # One retry, for a pooled connection that the server has closed.
        try:
            client = Redis.from_url(
                self._url.geturl(), retry=Retry(NoBackoff(), 1), socket_timeout=None
            )
            client.connection_pool.make_connection()  # type: ignore[no-untyped-call]
        except (TypeError, ValueError) as error:
            raise StoreError(f"The store's URL has an option that is wrong: {error}.") from None
        return client.register_script(
            resources.files(__package__).joinpath("store.lua").read_text()
        )

    def _explained(self, error: Exception) -> StoreError:
        if str(error).startswith("FORMAT "):
            return StoreError(
                f"{self.whereabouts()} has format version {str(error).split()[1]}, and this "
                f"Suisha reads up to {VERSION}. Upgrade Suisha."
            )
        return StoreError(f"{self.whereabouts()} cannot be used. {describe(error)}")
