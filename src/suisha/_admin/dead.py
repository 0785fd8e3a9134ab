"""One queue's dead letters: looking at them, sending them back, and deleting them."""

import asyncio
import contextlib
import math
import time
from collections.abc import Coroutine, Iterable, Sequence
from functools import partial
from typing import Any, Unpack

from msgspec import Struct

from .._core import checks, io, sqs
from .._core.batcher import PATIENCE
from .._core.errors import BrokerError, ConfigError, StoreError
from .._core.sqs import Delivery
from .._producer.bulk import Bulk
from .._producer.parcel import Parcel
from .._producer.producer import Producer
from .._wire import lines as json_lines
from .._worker import copies
from .._worker.held import Held
from . import letters
from .letters import DeadListing, Filter, Where
from .scan import MOST_HELD, Scan, scanning
from .setup import Setup


class DeadTally(Struct, frozen=True, kw_only=True):
    count: int
    """Those that were redriven or deleted, or on a dry run would have been."""
    seen: int
    depth: int
    is_sample: bool
    """Some could not be reached, such as those behind one that stays in its FIFO group."""


class DeadLetters:
    """`app.admin.dead(queue)`. Filters: `job`, `error`, `ids`, `older_than` and `newer_than`."""

    def __init__(self, setup: Setup, queue: str) -> None:
        self._plan = setup.plan([queue])
        [self._queue] = self._plan.queues
        self._services = setup.services
        self._others = [q for q in setup.plan().queues if q.address != self._queue.address]
        self._scan: Scan | None = None

    def list(self, *, limit: int = 1000, **where: Unpack[Where]) -> DeadListing:
        """Look at up to `limit`, and leave them all in place."""
        return io.run(self._list(limit, self._filter(where)))

    async def alist(self, *, limit: int = 1000, **where: Unpack[Where]) -> DeadListing:
        return await io.arun(self._list(limit, self._filter(where)))

    def redrive(
        self, *, rate: float | None = None, dry_run: bool = False, **where: Unpack[Where]
    ) -> DeadTally:
        """Send them back to their queue, at most `rate` a second, with their attempts reset."""
        return io.run(self._remove(where, rate, dry_run, sends=True))

    async def aredrive(
        self, *, rate: float | None = None, dry_run: bool = False, **where: Unpack[Where]
    ) -> DeadTally:
        return await io.arun(self._remove(where, rate, dry_run, sends=True))

    def delete(self, *, dry_run: bool = False, **where: Unpack[Where]) -> DeadTally:
        return io.run(self._remove(where, None, dry_run, sends=False))

    async def adelete(self, *, dry_run: bool = False, **where: Unpack[Where]) -> DeadTally:
        return await io.arun(self._remove(where, None, dry_run, sends=False))

    def export(self, **where: Unpack[Where]) -> tuple[Sequence[str], DeadTally]:
        """Each as a line of JSON, leaving them all in place."""
        return io.run(self._export(self._filter(where)))

    async def aexport(self, **where: Unpack[Where]) -> tuple[Sequence[str], DeadTally]:
        return await io.arun(self._export(self._filter(where)))

    def restore(self, lines: Iterable[str]) -> int:
        """Add exported lines to the dead-letter queue. A bad one is named before any is sent."""
        bulk, parcels = self._restoring(lines, io.run(self._target()))
        return len(bulk.run(parcels))

    async def arestore(self, lines: Iterable[str]) -> int:
        bulk, parcels = self._restoring(lines, await io.arun(self._target()))
        return len(await bulk.arun(parcels))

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

    def _chosen(self, batch: Sequence[Held], wanted: Filter, target: str) -> Sequence[Held]:
        """Another queue's consumer would take a stray for its own, and so lose it."""
        sources: list[str | None] = [sqs.name_in(self._queue.address)]
        is_shared = any(other.dead_letters == target for other in self._others)
        if wanted.names_ids or sqs.is_named_after(target, self._queue.address) or not is_shared:
            sources.append(None)
        return [
            held
            for held in batch
            if letters.source_of(held.delivery) in sources
            and wanted.takes(letters.letter_of(held.delivery))
        ]

    async def _look(self, limit: int, wanted: Filter) -> tuple[Sequence[Delivery], DeadTally]:
        found = []
        async with scanning(target := await self._target(), self._services) as self._scan:
            async for batch in self._scan.batches(limit):
                found += [held.delivery for held in self._chosen(batch, wanted, target)]
            return found, _tally(self._scan, len(found))

    async def _list(self, limit: int, wanted: Filter) -> DeadListing:
        found, tally = await self._look(checks.count("limit", limit, most=MOST_HELD), wanted)
        newest = sorted(map(letters.letter_of, found), key=lambda each: each.sent_at, reverse=True)
        return DeadListing(
            letters=newest, seen=tally.seen, depth=tally.depth, is_sample=tally.is_sample
        )

    async def _export(self, wanted: Filter) -> tuple[Sequence[str], DeadTally]:
        found, tally = await self._look(MOST_HELD, wanted)
        return [letters.to_line(delivery) for delivery in found], tally

    def _restoring(
        self, lines: Iterable[str], target: str
    ) -> tuple[Bulk[Parcel, str], Sequence[Parcel]]:
        messages = json_lines.parsed(lines, lambda line: letters.from_line(line, target))
        producer = Producer(self._services.outbox, self._services.events, None)
        noted = [copies.with_source(message, self._queue.address, target) for message in messages]
        parcels = [Parcel(sqs.name_in(target), target, message) for message in noted]
        return Bulk(producer, lambda parcel: parcel, lambda _, id: id), parcels

    def _remove(
        self, where: Where, rate: float | None, dry_run: bool, *, sends: bool
    ) -> Coroutine[Any, Any, DeadTally]:
        if rate is not None and not (isinstance(rate, int | float) and rate > 0):
            raise ConfigError(f"rate={rate!r} must be a number of messages a second, above 0.")
        return self._pass(self._filter(where), rate or math.inf, dry_run, sends)

    async def _pass(self, wanted: Filter, rate: float, dry_run: bool, sends: bool) -> DeadTally:
        count, began, size = 0, time.monotonic(), int(min(max(rate / 10, 1), 1000))
        async with scanning(target := await self._target(), self._services) as self._scan:
            scan = self._scan
            async for batch in scan.batches(math.inf):
                chosen = self._chosen(batch, wanted, target)
                for first in range(0, len(chosen), size):
                    part = chosen[first : first + size]
                    if not dry_run:
                        await io.sleep(began + count / rate - time.monotonic())
                        await _to_its_end(self._move(scan, part, sends, count))
                    count += len(part)
            return _tally(scan, count)

    async def _move(self, scan: Scan, part: Sequence[Held], sends: bool, count: int) -> None:
        """A dead letter is deleted only once its copy is confirmed."""
        results = await asyncio.gather(*[self._send_back(held.delivery) for held in part if sends])
        failures = [result for result in results if isinstance(result, BrokerError)]
        gone = [h for n, h in enumerate(part) if not sends or isinstance(results[n], str)]
        if not await scan.delete(gone):
            twice = " Those were sent, so another redrive would send them twice." * sends
            failures.append(BrokerError(f"Some could not be deleted.{twice}"))
        if storage := self._services.storage:
            with contextlib.suppress(StoreError):
                counts = [(f"dead:{self._queue.name}", "removals", 1)]
                await storage.link.ask(lambda store: store.write([], counts))
        if failures:
            raise BrokerError(f"Stopped after {count + len(gone):,}. {failures[0]}")

    async def _send_back(self, delivery: Delivery) -> str | BrokerError:
        services, queue = self._services, self._queue
        message = letters.revived(delivery, queue.address, services.clock.now())
        result = await services.outbox.send(queue.address, message)
        if services.storage and isinstance(result, str) and (job := letters.job_in(delivery)):
            generation = job.extras.generation + bool(job.retry_count)
            services.storage.requeued(job.id, generation, queue.name, job.type)
        return result


def _tally(scan: Scan, count: int) -> DeadTally:
    return DeadTally(
        count=count, seen=scan.seen, depth=scan.depth, is_sample=scan.seen < scan.depth
    )


async def _to_its_end(step: Coroutine[Any, Any, None]) -> None:
    """An interrupt between a send and its delete would leave the message in both queues."""
    task = asyncio.create_task(step)
    try:
        await asyncio.shield(task)
    except asyncio.CancelledError:
        await asyncio.gather(task, return_exceptions=True)
        raise
