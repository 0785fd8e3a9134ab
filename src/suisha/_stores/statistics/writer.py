"""Writes the figures and the errors in the background. It does so less often than the journal
writes records, since a write costs the same however many runs it counts."""

import asyncio
import contextlib
import itertools
from collections import Counter
from functools import partial

from ..._core.errors import StoreError
from ..link import Link
from ..protocol import Count
from ..workflows import Store
from . import errors, figures

_LINGER = 2
_AT_ONCE = 1000
_MOST_PENDING = 20_000
"""During an outage the oldest counts beyond this are dropped, to bound the memory."""


class Statistics:
    """Use it only on the I/O thread."""

    def __init__(self, link: Link[Store], text_life: int) -> None:
        """The text of an error is kept for no longer than a failed job's record is."""
        self._link, self._text_life = link, text_life
        self._figures, self._errors = figures.Tally(), errors.Tally()
        self._pending = Counter[tuple[str, str, int]]()
        self._timer: asyncio.TimerHandle | None = None
        self._writing: asyncio.Task[None] | None = None
        self._keeps_trying = True

    def add_run(self, now: float, name: str, status: str, waited: float, ran: float | None) -> None:
        self._figures.add(now, name, status, waited, ran)
        if not self._timer:
            self._keeps_trying = True
            self._write_later()

    def add_error(self, now: float, name: str, id: str, error: str) -> None:
        """Call it after `add_run`."""
        self._errors.add(now, name, id, error)

    async def flush(self) -> None:
        """Write what is pending, unless the store is down."""
        for _ in ("the write that is under way", "what came after that began"):
            if self._timer and not self._link.failure:
                self._start()
            if self._writing and not self._link.failure:
                await asyncio.wait([self._writing])

    def stop_trying(self) -> None:
        """A timer would keep a closed app alive, and reopen its connections."""
        self._keeps_trying = False
        self._cancel_timer()

    def _write_later(self) -> None:
        if self._keeps_trying and not self._timer:
            self._timer = asyncio.get_running_loop().call_later(_LINGER, self._start)

    def _cancel_timer(self) -> None:
        if self._timer:
            self._timer.cancel()
            self._timer = None

    def _start(self) -> None:
        self._cancel_timer()
        if self._writing:
            self._write_later()
        else:
            self._writing = asyncio.create_task(self._write())

    async def _write(self) -> None:
        for counter, field, amount, *life in (*self._figures.take(), *self._errors.take()):
            self._pending[counter, field, life[0]] += amount
        for key in list(self._pending)[:-_MOST_PENDING]:
            del self._pending[key]
        try:
            with contextlib.suppress(StoreError):
                await self._write_examples()  # First, so that no kind is counted without one.
                await self._write_counts()
        finally:
            self._writing = None
            if self._pending or self._errors.examples:
                self._write_later()

    async def _write_examples(self) -> None:
        examples = self._errors.examples
        if sent := dict(itertools.islice(examples.items(), _AT_ONCE)):
            for kind in await self._link.ask(partial(errors.save, sent, self._text_life)):
                if examples[kind] is sent[kind]:
                    del examples[kind]

    async def _write_counts(self) -> None:
        while some := list(itertools.islice(self._pending.items(), _AT_ONCE)):
            counts: list[Count] = [(key, field, n, life) for (key, field, life), n in some]
            await self._link.ask(partial(_add, counts))
            for key, _ in some:
                del self._pending[key]


async def _add(counts: list[Count], store: Store) -> None:
    await store.write([], counts)
