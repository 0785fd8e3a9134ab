"""Sends one alert for each set of new dead letters."""

import contextlib
import os
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Protocol

import msgspec
from msgspec import Struct
from msgspec.structs import asdict, replace

from ..._core import io
from ..._core.batcher import PATIENCE
from ..._core.errors import ConfigError, StoreError, SuishaError
from ..._stores.protocol import Need
from ..._stores.storage import UNIQUE_LIFE, Storage, key_of
from . import digest
from .actions import DeadLetters

_SAMPLE = 1000
_LONGEST_FLOOD = 300
"""A queue that keeps growing is reported after this long, rather than never."""
_TRUST_DEPTH_FOR = 3600
"""How long an unchanged depth is trusted. Another tool may remove as many letters as arrive."""


class Look(Struct):
    """What a check of the dead-letter queue found."""

    depth: int = 0
    at: int = 0
    removals: int = 0
    """A count that redrives and deletions raise: the same depth may then be other messages."""


class Memory(Protocol):
    def last(self) -> Look: ...

    def unreported(self, ids: Sequence[str]) -> set[str]: ...

    def save(self, look: Look, ids: Sequence[str]) -> None: ...


class Watch:
    """It blocks, and is not for the I/O thread."""

    def __init__(
        self, dead: DeadLetters, memory: Memory, notifier: digest.Notifier, command: str
    ) -> None:
        self._dead = dead
        self._memory = memory
        self._notifier = notifier
        self._command = command
        self._depth: int | None = None
        self._changed_at: float | None = None

    def check(self, *, wait_for_calm: bool) -> int:
        """Returns how many were reported. A failed alert is not remembered, so it is tried
        again."""
        services, last = self._dead._services, self._memory.last()
        ask = partial(services.broker.depth, io.run(self._dead._target()))
        found = io.run(services.outage.outlast(ask, PATIENCE))
        depth, before, now = found.ready + found.in_flight, self._depth, services.clock.monotonic()
        self._depth = depth
        look = Look(depth, int(services.clock.now()), self._removals())
        is_as_it_was = look.removals == last.removals and look.at < last.at + _TRUST_DEPTH_FOR
        if depth == last.depth and (is_as_it_was or not depth):
            self._changed_at = None
            return 0
        self._changed_at = self._changed_at or now
        if wait_for_calm and depth != before and now < self._changed_at + _LONGEST_FLOOD:
            return 0
        listing = io.run(self._dead._list_in_brief(_SAMPLE))
        ids = [letter.message_id for letter in listing.letters]
        new_ids = self._memory.unreported(ids)
        new = [letter for letter in listing.letters if letter.message_id in new_ids]
        # Of a sample, ids cannot tell what is new; only the growth can.
        by_growth = listing.is_sample and look.removals == last.removals
        growth = listing.depth - last.depth
        if not last.depth:  # All are new, but some were retried by hand or are another queue's.
            growth -= listing.seen - len(ids)
        count = max(growth, 0) if by_growth else len(new)
        if count:
            title, body = digest.write(self._dead._plan, count, listing, new, self._command)
            self._notifier.send(title, body)
        self._memory.save(replace(look, depth=listing.depth), ids)
        self._changed_at = None
        return count

    def _removals(self) -> int:
        storage, counter = self._dead._services.storage, f"dead:{self._dead._queue.name}"
        with contextlib.suppress(StoreError):
            if storage:
                [fields] = io.run(storage.records.ask(lambda store: store.counters([counter])))
                return fields.get("removals", 0)
        return 0


class StoreMemory:
    def __init__(self, storage: Storage, watch: str) -> None:
        self._ask = partial(storage.link.ask, insist=True)
        self._watch = watch
        self._counter = f"watch:{watch}"

    def last(self) -> Look:
        [fields] = io.run(self._ask(lambda store: store.counters([self._counter])))
        return msgspec.convert(fields, Look)

    def unreported(self, ids: Sequence[str]) -> set[str]:
        requests = [("watch", [Need(self._key(id), 1, 1, once=True)]) for id in ids]
        answers = io.run(self._ask(lambda store: store.acquire(requests)))
        return {id for id, answer in zip(ids, answers, strict=True) if not answer.done}

    def save(self, look: Look, ids: Sequence[str]) -> None:
        last, done = self.last(), [(self._key(id), "watch", UNIQUE_LIFE) for id in ids]
        counts = [(self._counter, k, v - getattr(last, k)) for k, v in asdict(look).items()]
        io.run(self._ask(lambda store: store.release(done)))
        io.run(self._ask(lambda store: store.write([], counts)))

    def _key(self, id: str) -> str:
        return key_of("reported", self._watch, id)


class _Entry(Look):
    ids: list[str] = []


class FileMemory:
    """One file can serve several watches."""

    def __init__(self, path: Path, watch: str) -> None:
        self._path = path
        self._watch = watch
        self._write(self._read())  # Better to fail now than after an alert, and then at each one.

    def last(self) -> Look:
        return self._read().get(self._watch, _Entry())

    def unreported(self, ids: Sequence[str]) -> set[str]:
        return set(ids).difference(self._read().get(self._watch, _Entry()).ids)

    def save(self, look: Look, ids: Sequence[str]) -> None:
        entry = _Entry(look.depth, look.at, look.removals, list(ids))
        self._write(self._read() | {self._watch: entry})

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
