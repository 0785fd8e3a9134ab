"""Lists, redrives, deletes, exports and imports one queue's dead letters."""

import math
import time
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Mapping, Sequence
from functools import partial
from typing import Any, Unpack

from msgspec import Struct

from ..._core import checks, io, sqs
from ..._core.batcher import PATIENCE
from ..._core.errors import ConfigError
from ..._core.sqs import Delivery
from ..._producer.bulk import Bulk
from ..._producer.producer import Producer
from ..._producer.submission import Submission
from ..._wire import lines as json_lines
from ..._wire.spool import Spool
from ..._worker.inflight import InFlight
from ..._worker.queue import copies
from ..claims import turn_at
from ..setup import Setup
from . import files, letters, reviving
from .letters import DeadLetter, DeadListing, Filter, Where
from .removing import Deletion, Redrive, superseded
from .scan import MOST_HELD, Scan, scanning

_READERS_PATIENCE = 10
"""Seconds that a listing or an export waits for another command. After that it may see a sample."""


class DeadTally(Struct, frozen=True, kw_only=True):
    """What an action on a queue's dead letters did."""

    count: int
    """How many were redriven, deleted or exported, or on a dry run would have been."""
    seen: int
    depth: int
    is_sample: bool
    """True if some could not be read, such as those behind the first ten of a FIFO group."""
    already_retried: int = 0
    """How many more matched, but belong to jobs that were already retried by hand. An export leaves
    them out, and a redrive or a deletion deletes them."""
    refused: int = 0
    """How many a redrive left in place, because their workflows cannot safely run them again."""


class DeadLetters:
    """`app.admin.dead(queue)`. It skips the letters of jobs that were retried by hand.

    Filters: `job`, `error`, `kind`, `ids`, `older_than` and `newer_than`.
    """

    def __init__(self, setup: Setup, queue: str) -> None:
        self._plan = setup.plan([queue])
        [self._queue] = self._plan.queues
        self._services = setup.services
        self._others = [q for q in setup.plan().queues if q.address != self._queue.address]
        self._scan: Scan | None = None

    def list(self, *, limit: int = 1000, **where: Unpack[Where]) -> DeadListing:
        """Reads up to `limit` dead letters, and leaves them all in place."""
        return io.run(self._list(limit, self._filter(where)))

    async def alist(self, *, limit: int = 1000, **where: Unpack[Where]) -> DeadListing:
        """The async form of `list`."""
        return await io.arun(self._list(limit, self._filter(where)))

    def redrive(
        self, *, rate: float | None = None, dry_run: bool = False, **where: Unpack[Where]
    ) -> DeadTally:
        """Send them back to their queue, at most `rate` a second, with their attempts reset."""
        return io.run(self._remove(where, rate, dry_run, sends=True))

    async def aredrive(
        self, *, rate: float | None = None, dry_run: bool = False, **where: Unpack[Where]
    ) -> DeadTally:
        """The async form of `redrive`."""
        return await io.arun(self._remove(where, rate, dry_run, sends=True))

    def delete(self, *, dry_run: bool = False, **where: Unpack[Where]) -> DeadTally:
        """Deletes the dead letters that match. With `dry_run`, it only counts them."""
        return io.run(self._remove(where, None, dry_run, sends=False))

    async def adelete(self, *, dry_run: bool = False, **where: Unpack[Where]) -> DeadTally:
        """The async form of `delete`."""
        return await io.arun(self._remove(where, None, dry_run, sends=False))

    def export(self, **where: Unpack[Where]) -> tuple[Sequence[str], DeadTally]:
        """Returns each dead letter as a line of JSON, and leaves them all in place."""
        return io.run(self._export(self._filter(where)))

    async def aexport(self, **where: Unpack[Where]) -> tuple[Sequence[str], DeadTally]:
        """The async form of `export`."""
        return await io.arun(self._export(self._filter(where)))

    def restore(self, lines: Iterable[str]) -> int:
        """Adds exported lines to the dead-letter queue. If a line is invalid, none is sent."""
        submissions = self._restorable(lines, io.run(self._target()), io.run(self._superseded()))
        return submissions.send(lambda some: self._bulk().run(some))

    async def arestore(self, lines: Iterable[str]) -> int:
        """The async form of `restore`."""
        target, retried = await io.arun(self._target()), await io.arun(self._superseded())
        submissions = self._restorable(lines, target, retried)
        return len(await self._bulk().arun(submissions))

    def _letter_of(self, delivery: Delivery) -> DeadLetter:
        letter = letters.letter_of(letters.readable(delivery, self._services.keyring))
        return letters.with_consumer(letter, delivery, self._plan)

    def _filter(self, where: Where) -> Filter:
        return Filter(where, self._services.clock.now())

    async def _target(self) -> str:
        queue, services = self._queue, self._services
        if queue.dead_letters:
            return queue.dead_letters
        ask = partial(services.broker.describe, queue.address)
        if target := (await services.outage.outlast(ask, PATIENCE)).dead_letters:
            return target
        if "-dead" in queue.name:
            source = queue.name.replace("-dead", "")
            raise ConfigError(f'Name the queue that the messages came from, such as "{source}".')
        raise ConfigError(
            f'Queue "{queue.name}" has no dead-letter queue. Run: suisha queues create'
        )

    def _chosen(self, batch: Sequence[InFlight], wanted: Filter, target: str) -> Sequence[InFlight]:
        """Keeps this queue's matching letters. Another queue's would be lost if redriven here."""
        sources: list[str | None] = [sqs.name_in(self._queue.address)]
        is_shared = any(other.dead_letters == target for other in self._others)
        if wanted.names_ids or sqs.is_named_after(target, self._queue.address) or not is_shared:
            sources.append(None)
        return [
            held
            for held in batch
            if letters.source_of(held.delivery) in sources
            and wanted.takes(self._letter_of(held.delivery))
        ]

    async def _look(
        self, limit: float, wanted: Filter, show: Callable[[Sequence[Delivery]], Awaitable[None]]
    ) -> DeadTally:
        """`show` gets a batch at a time, and must copy what it wants to keep of each message."""
        services, target = self._services, await self._target()
        count = already_retried = 0
        async with (
            turn_at(target, services.storage, _READERS_PATIENCE),
            scanning(target, services, services.clock.now()) as scan,
        ):
            self._scan = scan
            async for batch in scan.batches(limit):
                chosen = self._chosen(batch, wanted, target)
                stale = await superseded(services.storage, chosen)
                count += len(chosen) - len(stale)
                already_retried += len(stale)
                await show([held.delivery for held in chosen if held not in stale])
            return _tally(scan, count, already_retried)

    async def _list(
        self,
        limit: int,
        wanted: Filter,
        kept: Callable[[DeadLetter], DeadLetter] = lambda whole: whole,
    ) -> DeadListing:
        """`kept` says what to keep of each letter, for a caller that will not show it whole."""
        found: list[DeadLetter] = []

        async def keep(batch: Sequence[Delivery]) -> None:
            found.extend(kept(self._letter_of(delivery)) for delivery in batch)

        tally = await self._look(checks.count("limit", limit, most=MOST_HELD), wanted, keep)
        found.sort(key=lambda letter: letter.sent_at, reverse=True)
        return DeadListing(
            letters=found,
            seen=tally.seen,
            depth=tally.depth,
            is_sample=tally.is_sample,
            already_retried=tally.already_retried,
        )

    def _list_in_brief(self, limit: int) -> Coroutine[Any, Any, DeadListing]:
        """Lists the letters with each body replaced by its redacted arguments."""
        return self._list(limit, self._filter({}), partial(letters.in_brief, plan=self._plan))

    async def _export(self, wanted: Filter) -> tuple[Sequence[str], DeadTally]:
        lines: list[str] = []

        async def keep(batch: Sequence[Delivery]) -> None:
            lines.extend(map(files.to_line, batch))

        return lines, await self._look(MOST_HELD, wanted, keep)

    def _export_to(self, write: Callable[[str], object], where: Where) -> DeadTally:
        """`write` may block, as on a full pipe, so it is kept off the thread that renews leases."""

        async def show(batch: Sequence[Delivery]) -> None:
            await io.offload(lambda: [write(files.to_line(delivery)) for delivery in batch])

        return io.run(self._look(MOST_HELD, self._filter(where), show))

    async def _superseded(self) -> Mapping[str, int] | None:
        """Each retried job's highest superseded generation, or None if the store is down."""
        highest: dict[str, int] = {}
        if storage := self._services.storage:
            await storage.broadcasts.sync()
            if storage.link.failure:
                return None
            for generation, _, id in (key.partition(":") for key in storage.broadcasts.superseded):
                highest[id] = max(int(generation), highest.get(id, 0))
        return highest

    def _restorable(
        self, lines: Iterable[str], target: str, retried: Mapping[str, int] | None
    ) -> Spool[Submission]:
        now = self._services.clock.now()

        def submission_of(line: str) -> Submission:
            message = reviving.not_superseded(files.from_line(line, target), retried, now)
            noted = copies.with_source(message, self._queue.address, target)
            return Submission(sqs.name_in(target), target, noted)

        return json_lines.parsed(lines, submission_of)

    def _bulk(self) -> Bulk[Submission, str]:
        services = self._services
        producer = Producer(services.sender, services.events, None, services.clock, {}, None)
        return Bulk(producer, lambda submission: submission, lambda _, id: id)

    def _remove(
        self, where: Where, rate: float | None, dry_run: bool, *, sends: bool
    ) -> Coroutine[Any, Any, DeadTally]:
        if rate is not None and not (isinstance(rate, int | float) and rate > 0):
            raise ConfigError(f"rate={rate!r} must be a number of messages a second, above 0.")
        if dry_run:
            return self._look(math.inf, self._filter(where), lambda _: io.sleep(0))
        removal = (Redrive if sends else Deletion)(self._services, self._queue)
        return self._pass(self._filter(where), removal, rate or math.inf)

    async def _pass(self, wanted: Filter, removal: Deletion, rate: float = math.inf) -> DeadTally:
        """Removes the matching letters, except those that arrive after it is called."""
        services, target = self._services, await self._target()
        asked_at, size = services.clock.now(), int(min(max(rate / 10, 1), 1000))
        async with (
            turn_at(target, services.storage, removal.patience),
            scanning(target, services, asked_at) as scan,
        ):
            self._scan, began = scan, time.monotonic()
            async for batch in scan.batches(removal.most_seen):
                chosen = self._chosen(batch, wanted, target)
                for first in range(0, len(chosen), size):
                    await io.sleep(began + removal.count / rate - time.monotonic())
                    await removal.take(scan, chosen[first : first + size])
                if removal.missing == set():
                    break
            return _tally(scan, removal.count, removal.already_retried, removal.refused)


def _tally(scan: Scan, count: int, already_retried: int, refused: int = 0) -> DeadTally:
    return DeadTally(
        count=count,
        seen=scan.seen,
        depth=scan.depth,
        is_sample=scan.seen < scan.depth,
        already_retried=already_retried,
        refused=refused,
    )
