"""The live checks of the store. They use keys that no worker acts on, and that soon expire."""

import os
import time
from collections.abc import Awaitable, Callable
from typing import TypeVar

from ..._stores import entries
from ..._stores.documents import Put
from ..._stores.protocol import NEVER, Need, Update
from ..._stores.storage import Storage
from ..._stores.workflows import Arrival, Change, Query, Store
from .checks import Steps, expect

T = TypeVar("T")

_NAME = "suisha-doctor"
_LIFE = 60


class StoreTrial:
    def __init__(self, storage: Storage) -> None:
        self.calls = 0
        self._link = storage.link
        self._key = f"{_NAME}:{os.urandom(8).hex()}"

    def checks(self, *, has_workflows: bool) -> dict[tuple[str, ...], Steps]:
        """Workflows have tables of their own, which an app without any should not be given."""
        return {
            ("records",): self._records(),
            ("permits", "marks", "broadcasts"): self._coordination(),
            ("documents",): self._documents(),
            **({("workflows",): self._workflows()} if has_workflows else {}),
        }

    async def _records(self) -> Steps:
        id, now = self._key, entries.microseconds(time.time())
        bucket = entries.bucket("cancelled", _NAME, _NAME)
        updates = [Update(id, bucket, rank, now, _LIFE) for rank in (2, 1)]
        try:
            await self._ask(lambda store: store.write(updates, []))
            [stored] = await self._ask(lambda store: store.read([id], now))
            expect(stored and stored.rank == 2, "A record was not read back as it was written.")
            listed = await self._ask(lambda store: store.page([bucket], (NEVER, ""), now, 100))
            expect((now, id) in listed, "A record was missing from its listing.")
        finally:
            await self._ask(lambda store: store.remove(id))
        yield "A record was written, read, listed and deleted."

    async def _coordination(self) -> Steps:
        key, need = self._key, [Need(self._key, 1, _LIFE)]
        first, second = await self._ask(lambda store: store.acquire([("a", need), ("b", need)]))
        expect((first.blocked, second.holder) == (-1, "a"), "A permit did not go to one owner.")
        await self._ask(lambda store: store.renew([(key, "a", _LIFE)]))
        await self._ask(lambda store: store.release([(key, "a", 0)]))
        [third] = await self._ask(lambda store: store.acquire([("b", need)]))
        expect(third.blocked == -1, "A permit that was released could not be taken again.")
        yield "A permit went to one owner at a time."
        marks = await self._ask(lambda store: store.advance([(f"{key}:mark", 5, 1, _LIFE)] * 2))
        expect(marks == [6, 7], f"A mark went to {marks}, and not to 6 and then 7.")
        yield "A mark rose in steps."
        await self._ask(lambda store: store.post([(key, _LIFE)]))
        expect(await self._ask(lambda store: store.posted([key])) == [True], "It was not kept.")
        yield "A broadcast was posted and read."

    async def _documents(self) -> Steps:
        key = self._key
        puts = [Put(_NAME, key, "", version, version, life=_LIFE) for version in "ab"]
        applied = await self._ask(lambda store: store.put_documents(puts))
        [found] = await self._ask(lambda store: store.read_documents([(_NAME, key)]))
        expect(applied == [True, False], "Two writes of one document did not have one winner.")
        expect(found and found.value == "a", "A document was not read back as it was written.")
        yield "A document, as of a schedule or a debounced job, took one of two rival writes."

    async def _workflows(self) -> Steps:
        """It is never due, so no sweep finds it."""
        id = self._key
        change = Change(id, 0, state="{}", life=_LIFE)
        made, late = await self._ask(lambda store: store.change_workflows([change, change]))
        expect(made.is_applied and not late.is_applied, "A write with an old fence was let in.")
        arrival = Arrival(id, "list", "key", "value", wakes_at=0, due=0, room=1000)
        await self._ask(lambda store: store.add_to_workflows([arrival]))
        [page] = await self._ask(lambda store: store.read_workflows([Query(id, "list", most=1)]))
        expect(page.values == ["value"], "A workflow's step was not read back as it was written.")
        yield "A step was saved and read, and a write with an old fence was refused."

    def _ask(self, call: Callable[[Store], Awaitable[T]]) -> Awaitable[T]:
        self.calls += 1
        return self._link.ask(call, insist=True)
