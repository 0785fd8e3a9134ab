"""Telling someone, once, that messages have died."""

import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct

from .._core import io
from .._core.batcher import PATIENCE
from .._core.errors import ConfigError, SuishaError
from .._stores.protocol import Need
from .._stores.storage import UNIQUE_LIFE, Storage, key_of
from . import digest
from .dead import DeadLetters

_SAMPLE = 1000
_LONGEST_FLOOD = 300
"""A queue that keeps growing is reported after this long, rather than never."""


class Look(Struct):
    """What the last one found."""

    depth: int = 0
    is_sample: bool = False


class Memory(Protocol):
    def last(self) -> Look: ...

    def unreported(self, ids: Sequence[str]) -> set[str]: ...

    def save(self, look: Look, ids: Sequence[str]) -> None: ...


class Watch:
    """It blocks, and is not for the I/O thread."""

    def __init__(
        self, dead: DeadLetters, memory: Memory, urls: Sequence[str], command: str
    ) -> None:
        self._dead = dead
        self._memory = memory
        self._notifier = digest.Notifier(urls)
        self._command = command
        self._depth: int | None = None
        self._changed_at: float | None = None

    def check(self, *, wait_for_calm: bool) -> int:
        """How many were reported. If that fails nothing is remembered, so it is tried again."""
        services, last = self._dead._services, self._memory.last()
        ask = partial(services.broker.depth, io.run(self._dead._target()))
        found = io.run(services.outage.outlast(ask, PATIENCE))
        depth, before, now = found.ready + found.in_flight, self._depth, services.clock.monotonic()
        self._depth = depth
        if depth == last.depth:
            self._changed_at = None
            return 0
        self._changed_at = self._changed_at or now
        if wait_for_calm and depth != before and now < self._changed_at + _LONGEST_FLOOD:
            return 0
        listing = self._dead.list(limit=_SAMPLE)
        ids = [letter.message_id for letter in listing.letters]
        new_ids = self._memory.unreported(ids)
        new = [letter for letter in listing.letters if letter.message_id in new_ids]
        # Of a sample, ids cannot tell what is new; only the growth can.
        count = (
            max(listing.depth - last.depth, 0) if listing.is_sample or last.is_sample else len(new)
        )
        if count:
            title, body = digest.write(self._dead._plan, count, listing, new, self._command)
            self._notifier.send(title, body)
        self._memory.save(Look(listing.depth, listing.is_sample), ids)
        self._changed_at = None
        return count


class StoreMemory:
    def __init__(self, storage: Storage, queue: str) -> None:
        self._ask = partial(storage.link.ask, insist=True)
        self._queue = queue
        self._counter = f"watch:{queue}"

    def last(self) -> Look:
        [fields] = io.run(self._ask(lambda store: store.counters([self._counter])))
        return Look(fields.get("depth", 0), bool(fields.get("is_sample")))

    def unreported(self, ids: Sequence[str]) -> set[str]:
        requests = [("watch", [Need(self._key(id), 1, 1, once=True)]) for id in ids]
        answers = io.run(self._ask(lambda store: store.acquire(requests)))
        return {id for id, answer in zip(ids, answers, strict=True) if not answer.done}

    def save(self, look: Look, ids: Sequence[str]) -> None:
        last, done = self.last(), [(self._key(id), "watch", UNIQUE_LIFE) for id in ids]
        changes = {"depth": look.depth - last.depth, "is_sample": look.is_sample - last.is_sample}
        counts = [(self._counter, field, change) for field, change in changes.items()]
        io.run(self._ask(lambda store: store.release(done)))
        io.run(self._ask(lambda store: store.write([], counts)))

    def _key(self, id: str) -> str:
        return key_of("reported", self._queue, id)


class _Entry(Look):
    ids: list[str] = []


class FileMemory:
    """One file can serve several queues."""

    def __init__(self, path: Path, queue: str) -> None:
        self._path = path
        self._queue = queue
        self._write(self._read())  # Better to fail now than after an alert, and then at each one.

    def last(self) -> Look:
        return self._read().get(self._queue, _Entry())

    def unreported(self, ids: Sequence[str]) -> set[str]:
        return set(ids).difference(self._read().get(self._queue, _Entry()).ids)

    def save(self, look: Look, ids: Sequence[str]) -> None:
        self._write(self._read() | {self._queue: _Entry(look.depth, look.is_sample, list(ids))})

    def _read(self) -> dict[str, _Entry]:
        try:
            text = self._path.read_text("utf-8-sig") if self._path.exists() else ""
            return msgspec.json.decode(text.strip() or "{}", type=dict[str, _Entry])
        except (OSError, ValueError) as error:
            raise ConfigError(
                f"{self._path} is not a state file of this command: {error}."
            ) from None

    def _write(self, entries: dict[str, _Entry]) -> None:
        draft = self._path.with_name(f"{self._path.name}.{os.getpid()}")
        try:
            draft.write_bytes(msgspec.json.encode(entries))
            draft.replace(self._path)
        except OSError as error:
            raise SuishaError(f"{self._path} cannot be written: {error.strerror}.") from None
