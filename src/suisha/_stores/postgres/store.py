"""The store in PostgreSQL. Each call runs one function of the schema, in one round trip."""

import asyncio
import time
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import msgspec

from ..._core import io
from ..documents import Document, Put
from ..protocol import NEVER, Answer, Count, Need, Stored, Update
from ..workflows import Arrival, Change, Header, Page, Query, Receipt
from . import texts
from .url import PostgresUrl

if TYPE_CHECKING:
    from .client import PostgresClient

_SWEEP_EVERY = 10
_SWEEP_AFTER = 500
"""Also sweep after this many rows. A sweep deletes more, so a fast writer cannot outrun it."""


class PostgresStore:
    def __init__(self, url: str, namespace: str) -> None:
        self.writes = 0
        self._url = PostgresUrl(url)
        self._app = namespace
        self._client: PostgresClient | None = None
        self._loading = asyncio.Lock()
        self._sweep_at = 0.0
        self._since_sweep = 0

    async def write(self, updates: Sequence[Update], counts: Sequence[Count]) -> None:
        await self._change("write", len(counts), _rounds(updates), counts)

    async def read(self, ids: Sequence[str], now: int) -> list[Stored | None]:
        return msgspec.convert(await self._run("read", ids, now), list[Stored | None])

    async def buckets(self, now: int) -> Mapping[str, int]:
        return dict(await self._run("buckets", now))

    async def page(
        self, buckets: Sequence[str], before: tuple[int, str], since: int, most: int
    ) -> list[tuple[int, str]]:
        return list(map(tuple, await self._run("page", buckets, *before, since, most)))

    async def oldest(self, buckets: Sequence[str], most: int) -> list[tuple[int, str]]:
        return list(map(tuple, await self._run("oldest", buckets, most)))

    async def count(self, buckets: Sequence[str], since: int, before: int) -> list[int]:
        return list(await self._run("count_records", buckets, since, before))

    async def evict(self, bucket: str, count: int) -> None:
        await self._run("evict", bucket, count)

    async def remove(self, id: str) -> None:
        await self._run("remove", id)

    async def counters(self, keys: Sequence[str]) -> list[dict[str, int]]:
        return [dict(fields or ()) for fields in await self._run("counters", keys)]

    async def beat(self, worker: str, description: str, life: float) -> None:
        if description:
            await self._change("beat", 0, worker, description, life)
        else:
            await self.forget([worker])

    async def workers(self) -> list[tuple[str, str, bool]]:
        return list(map(tuple, await self._run("workers")))

    async def forget(self, workers: Sequence[str]) -> None:
        await self._run("forget", workers)

    async def acquire(self, requests: Sequence[tuple[str, Sequence[Need]]]) -> list[Answer]:
        rows = sum(len(needs) for _, needs in requests)
        return msgspec.convert(await self._change("acquire", rows, requests), list[Answer])

    async def renew(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._run("renew", permits)

    async def release(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._change("release", len(permits), permits)

    async def advance(self, marks: Sequence[tuple[str, float, float, float]]) -> list[float]:
        return list(map(float, await self._change("advance", len(marks), marks)))

    async def post(self, entries: Sequence[tuple[str, float]], unless_after: int = NEVER) -> None:
        await self._change("post", len(entries), entries, unless_after)

    async def changes(self, after: int, most: int) -> list[tuple[int, str, float]]:
        return list(map(tuple, await self._run("changes", after, most)))

    async def posted(self, entries: Sequence[str]) -> list[bool]:
        return [is_live for _, is_live in await self._run("broadcasts", entries)]

    async def serials(self, entries: Sequence[str]) -> list[int]:
        return [serial for serial, _ in await self._run("broadcasts", entries)]

    async def read_workflows(self, queries: Sequence[Query]) -> list[Page]:
        return msgspec.convert(await self._run("read_workflows", queries), list[Page])

    async def change_workflows(self, changes: Sequence[Change]) -> list[Receipt]:
        return self._receipts(await self._run("change_workflows", changes))

    async def add_to_workflows(self, arrivals: Sequence[Arrival]) -> list[Receipt]:
        return self._receipts(await self._run("add_to_workflows", arrivals))

    async def claim_workflows(
        self, now: float, until: float, most: int
    ) -> list[tuple[str, Header]]:
        claimed = await self._run("claim_workflows", now, until, most)
        return msgspec.convert(claimed, list[tuple[str, Header]])

    async def workflow_lists(self, id: str) -> list[str]:
        return list(await self._run("workflow_lists", id))

    async def rewrite_items(self, id: str, name: str, start: int, values: Sequence[str]) -> None:
        await self._run("rewrite_items", id, name, start, values)

    async def read_documents(self, keys: Sequence[tuple[str, str]]) -> list[Document | None]:
        return msgspec.convert(await self._run("read_documents", keys), list[Document | None])

    async def put_documents(self, puts: Sequence[Put]) -> list[bool]:
        answers = list(await self._run("put_documents", puts))
        self.writes += any(answers)
        return answers

    async def list_documents(self, kind: str, after: str, most: int) -> list[Document]:
        return msgspec.convert(await self._run("list_documents", kind, after, most), list[Document])

    async def claim_documents(
        self, kind: str, now: float, until: float, most: int
    ) -> list[Document]:
        claimed = await self._run("claim_documents", kind, now, until, most)
        return msgspec.convert(claimed, list[Document])

    async def workflow_advice(self) -> list[str]:
        return await (self._client or await self._load()).workflow_advice()

    async def advice(self) -> list[str]:
        return await (self._client or await self._load()).advice()

    async def load(self) -> None:
        await self._load()

    def whereabouts(self) -> str:
        return self._url.shown

    async def close(self) -> None:
        if self._client:
            self._client.close()

    def _receipts(self, reply: Any) -> list[Receipt]:
        receipts = msgspec.convert(reply, list[Receipt])
        self.writes += any(each.is_applied for each in receipts)
        return receipts

    async def _change(self, function: str, rows: int, *arguments: object) -> Any:
        """Run a function that adds up to that many rows which expire.

        Any sweep comes first, so that its failure cannot hide a change that was made.
        """
        self._since_sweep += rows
        if self._since_sweep > _SWEEP_AFTER or time.monotonic() > self._sweep_at:
            most = 2 * max(self._since_sweep, _SWEEP_AFTER)
            self._since_sweep, self._sweep_at = 0, time.monotonic() + _SWEEP_EVERY
            await self._call("sweep", most)
        answer = await self._run(function, *arguments)
        self.writes += function in ("write", "advance", "post", "beat")  # Others may only read.
        return answer

    async def _run(self, function: str, *arguments: object) -> Any:
        return await self._call(function, self._app, *arguments)

    async def _call(self, function: str, *arguments: object) -> Any:
        client = self._client or await self._load()
        reply = await client.call(function, [texts.encode(each) for each in arguments])
        return texts.decode(reply) if reply else []

    async def _load(self) -> "PostgresClient":
        def load() -> "PostgresClient":
            from .client import PostgresClient

            return PostgresClient(self._url)

        async with self._loading:
            self._client = self._client or await io.offload(load)
        return self._client


def _rounds(updates: Sequence[Update]) -> list[Sequence[Update]]:
    """Split updates so that no round has an id twice, since one statement changes a row once."""
    if len({update.id for update in updates}) == len(updates):
        return [updates]
    rounds: list[list[Update]] = []
    seen = Counter[str]()
    for update in updates:
        if seen[update.id] == len(rounds):
            rounds.append([])
        rounds[seen[update.id]].append(update)
        seen[update.id] += 1
    return list(rounds)
