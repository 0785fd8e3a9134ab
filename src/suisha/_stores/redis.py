"""The store in Redis or Valkey. Each call runs store.lua, and declares the keys it touches."""

import asyncio
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeVar

import msgspec

from .._core import io
from .protocol import NEVER, Answer, Count, Need, Stored, Update
from .redis_lasting import RedisLasting
from .redis_url import RedisUrl

if TYPE_CHECKING:
    from .redis_client import RedisClient

T = TypeVar("T")

_AT_ONCE = 1000
"""The most items in one script run. ElastiCache Serverless allows only 3,999 arguments."""
_MOST_GUESSES = 500
_MOST_ORIGINS = 5000
_BROADCAST_KEYS = ("board:serials", "board:ends")
_TIMED = {"acquire", "renew", "release", "post", "changes", "posted", "beat", "workers"}
_WRITES = {"write", "advance", "post", "beat"}
"""Redis refuses these when it is full. The others only read, or begin by deleting."""
_encode = msgspec.msgpack.Encoder().encode


class RedisStore(RedisLasting):
    def __init__(self, url: str, namespace: str) -> None:
        self.writes = 0
        self._url = RedisUrl(url)
        self._prefix = f"{self._url.prefix}:{{{namespace or 'main'}}}:"
        self._client: RedisClient | None = None
        self._loading = asyncio.Lock()
        self._origins: dict[str, set[str]] = {}
        """For each bucket, the buckets that its records came from. Declaring them saves a run."""

    async def write(self, updates: Sequence[Update], counts: Sequence[Count]) -> None:
        """Write in chunks, with the counts last so that a repeated call adds them only once."""
        *earlier, last = list(_chunks(updates)) or [()]
        for chunk in earlier:
            await self._write(chunk, ())
        await self._write(last, counts)

    async def read(self, ids: Sequence[str], now: int) -> list[Stored | None]:
        found = await self._for_each("read", "record:", ids, now, also=["buckets"])
        return [msgspec.convert(each, Stored, strict=False) if each else None for each in found]

    async def buckets(self, now: int) -> Mapping[str, int]:
        buckets = await self._run("buckets", self._keys(["buckets"]))
        return dict(await self._for_each("sizes", "index:", buckets, now, also=["buckets"]))

    async def page(
        self, buckets: Sequence[str], before: tuple[int, str], since: int, most: int
    ) -> list[tuple[int, str]]:
        found = await self._for_each("page", "index:", buckets, before, since, most)
        return [(int(time), id) for time, id in found]

    async def oldest(self, buckets: Sequence[str], most: int) -> list[tuple[int, str]]:
        found = await self._for_each("oldest", "index:", buckets, most)
        return [(int(time), id) for time, id in found]

    async def count(self, buckets: Sequence[str], since: int, before: int) -> list[int]:
        return await self._for_each("count", "index:", buckets, since, before)

    async def evict(self, bucket: str, count: int) -> None:
        ids = [id for _, id in await self.oldest([bucket], count)]
        await self._for_each("evict", "record:", ids, bucket, also=[f"index:{bucket}"])

    async def remove(self, id: str) -> None:
        keys = self._keys([id], "record:")
        while undeclared := await self._run("remove", keys, id):
            keys += self._keys(undeclared.values(), "index:")

    async def counters(self, keys: Sequence[str]) -> list[dict[str, int]]:
        found = await self._for_each("counters", "counter:", keys)
        return [dict(zip(flat[::2], map(int, flat[1::2]), strict=True)) for flat in found]

    async def acquire(self, requests: Sequence[tuple[str, Sequence[Need]]]) -> list[Answer]:
        answers = []
        most_needs = max((len(needs) for _, needs in requests), default=0)
        for chunk in _chunks(requests, 3 * _AT_ONCE // max(most_needs, 1) or 1):
            keys = self._keys({need.key for _, needs in chunk for need in needs}, "permit:")
            answers += await self._run("acquire", keys, chunk)
        return msgspec.convert(answers, list[Answer])

    async def renew(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._for_each("renew", "permit:", permits, name=_first)

    async def release(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._for_each("release", "permit:", permits, name=_first)

    async def advance(self, marks: Sequence[tuple[str, float, float, float]]) -> list[float]:
        return list(map(float, await self._for_each("advance", "mark:", marks, name=_first)))

    async def post(self, entries: Sequence[tuple[str, float]], unless_after: int = NEVER) -> None:
        """Workers put back an entry that a failover has lost, but cannot always tell that a
        withdrawal was lost. So an operator's withdrawal waits for the replicas."""
        must_last = unless_after == NEVER and any(not life for _, life in entries)
        keys, replicas = self._keys(_BROADCAST_KEYS), self._url.replicas * must_last
        await self._run("post", keys, entries, unless_after, replicas=replicas)

    async def changes(self, after: int, most: int) -> list[tuple[int, str, float]]:
        found = await self._run("changes", self._keys(_BROADCAST_KEYS), after, most)
        return [(int(serial), entry, left) for serial, entry, left in found]

    async def posted(self, entries: Sequence[str]) -> list[bool]:
        return list(await self._run("posted", self._keys(_BROADCAST_KEYS), entries))

    async def serials(self, entries: Sequence[str]) -> list[int]:
        return list(map(int, await self._run("serials", self._keys(_BROADCAST_KEYS), entries)))

    async def beat(self, worker: str, description: str, life: float) -> None:
        if description:
            await self._run("beat", self._keys(["workers"]), worker, description, life)
        else:
            await self.forget([worker])

    async def workers(self) -> list[tuple[str, str, bool]]:
        found = await self._run("workers", self._keys(["workers"]))
        return [(worker, text, alive) for worker, text, alive in found]

    async def forget(self, workers: Sequence[str]) -> None:
        await self._run("forget", self._keys(["workers"]), workers)

    async def advice(self) -> list[str]:
        """Check the eviction policy. It is read from INFO, since managed services deny CONFIG."""
        memory = await (await self._connected()).info("memory")
        if (policy := memory.get("maxmemory_policy", "noeviction")) == "noeviction":
            return []
        return [
            f"Its eviction policy is {policy}, so when it is full Redis drops Suisha's keys: a "
            "duplicate may then run, or a cancellation be lost. Set maxmemory-policy to "
            "noeviction, or if you cannot, keep it well below its memory limit."
        ]

    async def load(self) -> None:
        await self._connected()

    def whereabouts(self) -> str:
        return self._url.shown

    async def close(self) -> None:
        if self._client:
            await self._client.start_over()

    async def _write(self, updates: Sequence[Update], counts: Sequence[Count]) -> None:
        buckets = {update.bucket for update in updates}
        guesses = [origin for bucket in buckets for origin in self._origins.get(bucket, ())]
        record = f"{self._prefix}record:"
        keys = [record + update.id for update in updates]
        keys += self._keys({"buckets", *[f"counter:{count[0]}" for count in counts]})
        keys += self._keys(buckets.union(guesses[:_MOST_GUESSES]), "index:")
        while undeclared := await self._run("write", keys, updates, counts):
            keys += self._keys(set(undeclared.values()), "index:")
            if len(self._origins) > _MOST_ORIGINS:
                self._origins.clear()
            for update in updates:
                if update.id in undeclared:
                    self._origins.setdefault(update.bucket, set()).add(undeclared[update.id])

    async def _for_each(
        self,
        operation: str,
        kind: str,
        items: Sequence[T],
        *arguments: object,
        name: Callable[[T], str] = str,
        also: Sequence[str] = (),
    ) -> list[Any]:
        """Run an operation on items in chunks. `name` gives each item's key, of that `kind`."""
        found = []
        for chunk in _chunks(items):
            keys = self._keys(map(name, chunk), kind) + self._keys(also)
            found += await self._run(operation, keys, chunk, *arguments)
        return found

    def _keys(self, names: Iterable[str], kind: str = "") -> list[str]:
        start = self._prefix + kind
        return [start + name for name in names]

    async def _run(
        self, operation: str, keys: list[str], *arguments: object, replicas: int = 0
    ) -> Any:
        client = await self._connected()
        keys, packed = [f"{self._prefix}version", *keys], _encode(arguments)
        reply = await client.script(
            "store", keys, operation.encode(), packed, timed=operation in _TIMED, replicas=replicas
        )
        answer = msgspec.msgpack.decode(reply)
        self.writes += operation in _WRITES and not isinstance(answer, dict)
        return answer

    async def _connected(self) -> "RedisClient":
        def load() -> "RedisClient":
            from .redis_client import RedisClient

            return RedisClient(self._url)

        if not self._client:
            async with self._loading:
                self._client = self._client or await io.offload(load)
        return self._client


def _chunks(items: Sequence[T], size: int = _AT_ONCE) -> Iterator[Sequence[T]]:
    return (items[start : start + size] for start in range(0, len(items), size))


def _first(item: tuple[str, *tuple[object, ...]]) -> str:
    return item[0]
