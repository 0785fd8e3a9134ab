"""Encrypts with the first key whatever the store keeps for good, so that an old key can go."""

import asyncio
from functools import partial

from msgspec.structs import replace

from .._controls import schedules
from .._core.clock import Clock
from .._core.errors import ConfigError, SuishaError
from .._stores import entries
from .._stores.protocol import NEVER, Stored, Update
from .._stores.storage import Storage
from .._stores.workflows import Change, Query
from .._wire.encryption import Keyring
from .._worker.services import Services
from .._workflows.state import MESSAGE
from .records import Place, Records

_AT_ONCE = 200
_UNFINISHED = ("queued", "scheduled", "processing", "retrying")


async def reencrypt(services: Services) -> int:
    """It is safe to repeat, and to run beside workers that have the same keys."""
    if not (services.storage and services.keyring):
        raise ConfigError("This app has no keys. Set SUISHA_ENCRYPT=new,old, or App(encrypt=...).")
    rotation = _Rotation(services.storage, services.keyring, services.clock)
    try:
        return await rotation.schedules() + await rotation.workflows()
    except SuishaError as error:
        raise SuishaError(
            f"Not everything is encrypted anew, so keep the old keys. {error}"
        ) from error


class _Rotation:
    def __init__(self, storage: Storage, keyring: Keyring, clock: Clock) -> None:
        self._storage, self._keyring, self._now = storage, keyring, clock.now
        self._records = Records(storage, clock)
        self._ask = partial(storage.link.ask, insist=True)

    async def schedules(self) -> int:
        count, after = 0, ""
        while page := await self._ask(lambda s: s.list_documents(schedules.KIND, after, _AT_ONCE)):  # noqa: B023
            await asyncio.gather(
                *[self._storage.update(schedules.KIND, each.key, self._schedule) for each in page]
            )
            count, after = count + len(page), page[-1].key
        return count

    async def workflows(self) -> int:
        """A workflow that changes meanwhile moves up the list, so the list is read again."""
        seen = set[str]()
        while fresh := [pair for pair in await self._unfinished() if pair[0] not in seen]:
            seen.update(id for id, _ in fresh)
            for id, stored in fresh:
                await self._workflow(id, stored)
        return len(seen)

    def _schedule(self, value: str) -> tuple[str, float, int] | None:
        old = schedules.stored_in(value)
        new = replace(old, body=self._keyring.resealed(old.body, self._now()))
        return None if new == old else (entries.dump(new), new.due, 0)

    def _message(self, stored: str) -> str:
        """A workflow's wake-ups are copies of it."""
        body = self._keyring.decrypt(stored)
        resealed = self._keyring.resealed(body, self._now())
        return self._keyring.rotated(stored if resealed == body else resealed)

    async def _unfinished(self) -> list[tuple[str, Stored]]:
        found = []
        for bucket in await self._records.sizes((None, None, None)):
            status, _, name = entries.bucket_in(bucket)
            before: Place | None = (NEVER, "")
            while before and status in _UNFINISHED and name in self._storage.journal.keep.workflows:
                page, before = await self._records.stored_page([bucket], 0, before, _AT_ONCE)
                found += page
        return found

    async def _workflow(self, id: str, stored: Stored) -> None:
        for name in await self._ask(lambda store: store.workflow_lists(id)):
            await self._list(id, name)
        while True:
            [page] = await self._ask(lambda store: store.read_workflows([Query(id)]))
            header = page.header
            # A run that has the lease writes the state itself, and a new fence would stop it.
            if (
                not header
                or header.lease
                or not (header.is_open and header.state)
                or (state := self._keyring.rotated(header.state)) == header.state
            ):
                break
            change = Change(id, header.fence, header.arrivals, state, due=header.due)
            if (await self._ask(lambda store: store.change_workflows([change])))[0].is_applied:  # noqa: B023
                break
        head = Update(
            id,
            stored.bucket,
            0,
            0,
            self._storage.journal.keep.life(*entries.bucket_in(stored.bucket)[::2]),
            stored.head,
        )
        await self._ask(lambda store: store.write([head], []))

    async def _list(self, id: str, name: str) -> None:
        start, rotated = 0, self._message if name == MESSAGE else self._keyring.rotated
        while True:
            query = Query(id, name, start, 5 * _AT_ONCE)
            [page] = await self._ask(lambda store: store.read_workflows([query]))  # noqa: B023
            values = list(map(rotated, page.values))
            if values != page.values:
                await self._ask(lambda store: store.rewrite_items(id, name, query.start, values))  # noqa: B023
            if (start := start + len(values)) >= page.length:
                return
