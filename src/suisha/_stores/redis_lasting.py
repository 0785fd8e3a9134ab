"""The Redis store's roles whose data must last: workflows and documents. Each has its script."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from .documents import Document, Put
from .redis_url import RedisUrl
from .workflows import Arrival, Change, Header, Page, Query, Receipt

if TYPE_CHECKING:
    from .redis_client import RedisClient

_encode = msgspec.msgpack.Encoder().encode


class RedisLasting(abc.ABC):
    """The part of `RedisStore` that keeps them. Its writes wait for replicas, if the URL asks."""

    writes: int
    _url: RedisUrl
    _prefix: str

    async def read_workflows(self, queries: Sequence[Query]) -> list[Page]:
        pages = await self._on_workflows("read", {each.id for each in queries}, queries)
        return msgspec.convert(pages, list[Page])

    async def change_workflows(self, changes: Sequence[Change]) -> list[Receipt]:
        return await self._write_workflows("change", changes)

    async def add_to_workflows(self, arrivals: Sequence[Arrival]) -> list[Receipt]:
        return await self._write_workflows("add", arrivals)

    async def claim_workflows(
        self, now: float, until: float, most: int
    ) -> list[tuple[str, Header]]:
        ids = await self._on_workflows("due", set(), now, most)
        claimed = ids and await self._on_workflows("claim", set(ids), ids, now, until)
        return msgspec.convert(claimed, list[tuple[str, Header]])

    async def workflow_lists(self, id: str) -> list[str]:
        cursor, names = await self._on_workflows("lists", {id}, id, "0")
        while cursor != "0":
            cursor, more = await self._on_workflows("lists", {id}, id, cursor)
            names += more
        return list(set(names))

    async def rewrite_items(self, id: str, name: str, start: int, values: Sequence[str]) -> None:
        await self._on_workflows("rewrite", {id}, id, name, start, values)

    async def read_documents(self, keys: Sequence[tuple[str, str]]) -> list[Document | None]:
        found = await self._call(
            "documents", [f"{kind}:item:{key}" for kind, key in keys], "read", keys
        )
        return [Document(*each) if each else None for each in found]

    async def put_documents(self, puts: Sequence[Put]) -> list[bool]:
        keys = [
            f"{each.kind}:{end}" for each in puts for end in (f"item:{each.key}", "keys", "due")
        ]
        replicas = self._url.replicas
        answers = await self._call("documents", list(set(keys)), "put", puts, replicas=replicas)
        self.writes += 1
        return list(answers)

    async def list_documents(self, kind: str, after: str, most: int) -> list[Document]:
        return await self._named(
            kind, await self._call("documents", [f"{kind}:keys"], "list", kind, after, most)
        )

    async def claim_documents(
        self, kind: str, now: float, until: float, most: int
    ) -> list[Document]:
        keys = await self._call("documents", [f"{kind}:due"], "claim", kind, now, until, most)
        return await self._named(kind, keys)

    async def workflow_advice(self) -> list[str]:
        client, advice = await self._connected(), []
        if (await client.info("persistence")).get("aof_enabled") == "0":
            advice.append(
                "Its append-only file is off, so a crash of Redis loses saved steps, and "
                "workflows that are waiting never go on. Set appendonly to yes."
            )
        replicas = (await client.info("replication")).get("connected_slaves", "0")
        if replicas != "0" and not self._url.replicas:
            advice.append(
                "It has replicas, and a failover loses the steps that they had not received yet. "
                "Add ?wait_replicas=1 to the store's URL."
            )
        return advice

    @abc.abstractmethod
    async def _connected(self) -> "RedisClient": ...

    async def _write_workflows(
        self, operation: str, items: Sequence[Change] | Sequence[Arrival]
    ) -> list[Receipt]:
        ids, replicas = {each.id for each in items}, self._url.replicas
        receipts = await self._on_workflows(operation, ids, items, replicas=replicas)
        self.writes += 1
        # Lua has no null that a list can hold, so a missing header comes as false.
        return msgspec.convert([[found or None, *rest] for found, *rest in receipts], list[Receipt])

    async def _on_workflows(
        self, operation: str, ids: set[str], *arguments: object, replicas: int = 0
    ) -> Any:
        keys = ["due", *[f"state:{id}" for id in ids]]
        return await self._call("workflows", keys, operation, *arguments, replicas=replicas)

    async def _named(self, kind: str, keys: Sequence[str]) -> list[Document]:
        found = await self.read_documents([(kind, key) for key in keys]) if keys else []
        return [each for each in found if each]

    async def _call(
        self,
        script: str,
        keys: Sequence[str],
        operation: str,
        *arguments: object,
        replicas: int = 0,
    ) -> Any:
        client, start = await self._connected(), f"{self._prefix}{script}:"
        keys, given = [start + key for key in ("version", *keys)], _encode(arguments)
        reply = await client.script(
            script, keys, operation.encode(), given, timed=False, replicas=replicas
        )
        return msgspec.msgpack.decode(reply)
