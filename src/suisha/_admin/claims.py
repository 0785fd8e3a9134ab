"""Permits in the store that keep two operators from doing the same thing at once.

Each one lapses, so a command that is killed holds nothing up for long.
"""

import asyncio
import contextlib
import os
import time
from collections.abc import AsyncIterator, Coroutine, Iterable
from typing import Any, NamedTuple

from .._core import io, sqs
from .._core.batcher import PATIENCE
from .._core.errors import StoreError, SuishaError
from .._stores.protocol import Need
from .._stores.storage import Storage, key_of, succeeds

CLAIM_LIFE = PATIENCE + 12
"""Longer than a send, together with the store calls before and after it."""
_COMPLETION_LIFE = 600
"""By then the job's record shows the new generation, which refuses a second retry by itself."""
_TURN_LIFE = 15
_REQUEST_LIFE = 86_400
_LOOK_AGAIN = 0.1
_scanners = io.PerProcess(dict[str, str])
"""Who in this process is reading each dead-letter queue."""


class Ending(NamedTuple):
    """A job, and the generation in which it failed or was cancelled."""

    id: str
    generation: int


class Claims:
    """The right to send each of some jobs again, by a retry or a redrive."""

    def __init__(self, storage: Storage, endings: Iterable[Ending]) -> None:
        self.held: set[Ending] = set()
        self.sent: set[Ending] = set()
        """The caller adds those whose new copy the broker has confirmed."""
        self._link = storage.coordination
        self._owner = os.urandom(8).hex()
        self._keys = {ending: key_of("retry", *ending) for ending in endings}

    async def take(self, *, insist: bool) -> bool:
        """Takes the free claims. Returns False if someone else is sending one of the jobs now."""
        needs = [Need(key, 1, CLAIM_LIFE, once=True) for key in self._keys.values()]
        requests = [(self._owner, [need]) for need in needs]
        answers = await self._link.ask(lambda store: store.acquire(requests), insist=insist)
        pairs = zip(self._keys, answers, strict=True)
        self.held = {ending for ending, answer in pairs if answer.blocked < 0 and not answer.done}
        return all(answer.blocked < 0 for answer in answers)

    async def wait_and_take(self) -> None:
        """Wait until others have finished with these jobs, or their claims have lapsed."""
        deadline = time.monotonic() + CLAIM_LIFE
        while not await self.take(insist=False) and time.monotonic() < deadline:
            await io.sleep(_LOOK_AGAIN)

    async def give_up(self) -> None:
        """Marks the claims of the sent jobs as complete, and releases the others for another
        try."""
        permits = [
            (self._keys[ending], self._owner, _COMPLETION_LIFE * (ending in self.sent))
            for ending in self.held
        ]
        if permits:
            await succeeds(self._link.ask(lambda store: store.release(permits)))


@contextlib.asynccontextmanager
async def turn_at(address: str, storage: Storage | None, patience: float) -> AsyncIterator[None]:
    """Wait for any other command that is reading this dead-letter queue.

    A scan hides all that it has seen, so two at once would each miss messages. That loses none, so
    after `patience` seconds the command goes ahead. With no store, it sees only this process.
    """
    owner, key = os.urandom(8).hex(), key_of("scan", sqs.name_in(address))
    scanners = _scanners.get()

    async def is_taken() -> bool:
        with contextlib.suppress(StoreError):
            if storage:
                return (await storage.acquire((owner, [Need(key, 1, _TURN_LIFE)]))).blocked >= 0
        return scanners.setdefault(address, owner) != owner

    async def keep() -> None:
        while True:
            await io.sleep(_TURN_LIFE / 3)
            await is_taken()

    deadline, keeping = time.monotonic() + patience, asyncio.create_task(keep())
    try:
        while await is_taken() and time.monotonic() < deadline:
            await io.sleep(_LOOK_AGAIN)
        yield
    finally:
        keeping.cancel()
        if scanners.get(address) == owner:
            del scanners[address]
        if storage:
            await succeeds(storage.release((key, owner, 0)))


@contextlib.asynccontextmanager
async def first_time(storage: Storage, *request: str) -> AsyncIterator[bool]:
    """Yields whether this request has not been made before. One that fails may be made again.

    Any event loop may use it.
    """
    ask, key, owner = storage.coordination.ask, key_of("request", *request), os.urandom(8).hex()
    needs = [(owner, [Need(key, 1, _REQUEST_LIFE)])]
    [answer] = await io.arun(ask(lambda store: store.acquire(needs), insist=True))
    try:
        yield answer.blocked < 0
    except SuishaError as error:
        if not getattr(error, "maybe_sent", False):
            await io.arun(succeeds(ask(lambda store: store.release([(key, owner, 0)]))))
        raise


async def to_its_end(step: Coroutine[Any, Any, None]) -> None:
    """Finishes a step even if it is interrupted, so that a send is never left unrecorded."""
    task = asyncio.create_task(step)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
