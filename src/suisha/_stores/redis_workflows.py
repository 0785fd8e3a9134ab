"""The Redis store's role of keeping workflows. Each call runs workflows.lua."""

import abc
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from .redis_url import RedisUrl
from .workflows import Arrival, Change, Header, Page, Query, Receipt

if TYPE_CHECKING:
    from .redis_client import RedisClient

_encode = msgspec.msgpack.Encoder().encode


class RedisWorkflows(abc.ABC):
    """The part of `RedisStore` that keeps workflows."""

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
        client, start = await self._connected(), f"{self._prefix}workflows:"
        keys = [f"{start}version", f"{start}due", *[f"{start}state:{id}" for id in ids]]
        reply = await client.script(
            "workflows",
            keys,
            operation.encode(),
            _encode(arguments),
            timed=False,
            replicas=replicas,
        )
        return msgspec.msgpack.decode(reply)
