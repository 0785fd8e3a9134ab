"""Takes letters out of a dead-letter queue, for a deletion, a redrive or a retry by hand."""

import asyncio
import contextlib
import math
from collections.abc import Collection, Sequence

from ..._core import io
from ..._core.errors import BrokerError, StoreError, SuishaError
from ..._core.outage import log
from ..._core.specs import QueueSpec
from ..._stores import entries
from ..._stores.broadcasts import CANCEL, SUPERSEDED, UNTIL_WORKERS_HAVE_HEARD
from ..._stores.storage import UNIQUE_LIFE, Storage, succeeds
from ..._worker.inflight import InFlight
from ..._worker.services import Services
from ..claims import Claims, Ending, to_its_end
from ..decoding import is_cancelled_by_hand
from ..workflows import Workflows
from . import letters, reviving
from .scan import Scan


async def superseded(storage: Storage | None, part: Sequence[InFlight]) -> set[InFlight]:
    """The letters of jobs that have since been retried by hand, which no worker would run.

    With no store, or while it is down, every letter counts as live.
    """
    if storage:
        jobs = [(held, letters.job_in(held.delivery)) for held in part]
        asked = {h: f"{SUPERSEDED}{reviving.next_generation(j)}:{j.lineage}" for h, j in jobs if j}
        with contextlib.suppress(StoreError):
            if asked:
                posted = await storage.coordination.ask(
                    lambda store: store.posted(list(asked.values()))
                )
                return {held for held, is_posted in zip(asked, posted, strict=True) if is_posted}
    return set()


class Deletion:
    """Lives on the I/O thread. Superseded letters are deleted too, and are counted separately."""

    patience: float = 30
    """How long it waits for another command to finish with the same dead-letter queue."""
    most_seen: float = math.inf

    def __init__(
        self, services: Services, queue: QueueSpec, ids: Collection[str] | None = None
    ) -> None:
        self.count = self.already_retried = self.refused = 0
        self.missing = None if ids is None else set(ids)
        """The jobs whose letters it still looks for. The pass ends when there are none."""
        self._services = services
        self._queue = queue

    async def take(self, scan: Scan, part: Sequence[InFlight]) -> None:
        stale = await superseded(self._services.storage, part)
        self.count += len(part) - len(stale)
        self.already_retried += len(stale)
        await to_its_end(self._delete(scan, part, ""))

    def _found(self, part: Collection[InFlight]) -> None:
        if self.missing:
            self.missing -= {job.id for held in part if (job := letters.job_in(held.delivery))}

    async def _delete(self, scan: Scan, part: Sequence[InFlight], consequence: str) -> None:
        is_deleted = await scan.delete(part)
        if storage := self._services.storage:
            with contextlib.suppress(StoreError):
                counts = [(f"dead:{self._queue.name}", "removals", 1)]
                await storage.records.ask(lambda store: store.write([], counts))
        if not is_deleted:
            raise self._stopped(f"Some could not be deleted.{consequence}")

    def _stopped(self, cause: object) -> BrokerError:
        return BrokerError(f"Stopped after {self.count:,}. {cause}")


class Sweep(Deletion):
    """Deletes the dead letters of jobs that have just been retried by hand.

    Reading a letter hides it from other commands, and someone is waiting for the retry. So it reads
    only a few letters for each job. A letter that it misses does no harm.
    """

    patience = 5

    def __init__(self, services: Services, queue: QueueSpec, ids: Collection[str]) -> None:
        super().__init__(services, queue, ids)
        self.most_seen = min(100 * len(ids), 10_000 + len(ids))

    async def take(self, scan: Scan, part: Sequence[InFlight]) -> None:
        if stale := await superseded(self._services.storage, part):
            await to_its_end(self._delete(scan, list(stale), ""))
            self._found(stale)


class Redrive(Deletion):
    """A letter is deleted only once its copy, or that of a retry by hand, is confirmed.

    Given `ids`, it is retrying those jobs, and so it lifts their cancellations first. If the store
    fails at that, nothing is sent, because a worker would drop the copy.
    """

    async def take(self, scan: Scan, part: Sequence[InFlight]) -> None:
        storage = self._services.storage
        if storage is None:
            await to_its_end(self._move(scan, part, set(), set()))
            return
        endings = [ending for held in part if (ending := _ending_of(held))]
        claims, lifted = Claims(storage, endings), set[str]()
        try:
            with contextlib.suppress(StoreError):
                if endings:
                    await claims.wait_and_take()
            if self.missing is not None:
                await self._lift_cancellations(storage, [id for id, _ in endings], lifted)
            await to_its_end(self._move(scan, part, await superseded(storage, part), claims.sent))
        finally:
            unsent = lifted & (self.missing or set())  # A retry that failed leaves them cancelled.
            await succeeds(*[storage.post((CANCEL + id, UNIQUE_LIFE)) for id in unsent])
            await claims.give_up()

    async def _lift_cancellations(
        self, storage: Storage, ids: Sequence[str], lifted: set[str]
    ) -> None:
        """Adds to `lifted` before it writes, so that the caller can undo a write in doubt."""
        now = entries.microseconds(self._services.clock.now())
        records = await storage.records.ask(lambda store: store.read(ids, now), insist=True)
        lifted |= {
            id
            for id, stored in zip(ids, records, strict=True)
            if stored and is_cancelled_by_hand(stored)
        }
        if lifted:
            ended = [(CANCEL + id, 0.0) for id in lifted]
            await storage.coordination.ask(lambda store: store.post(ended), insist=True)
            await io.sleep(UNTIL_WORKERS_HAVE_HEARD)

    async def _move(
        self, scan: Scan, part: Sequence[InFlight], stale: set[InFlight], sent: set[Ending]
    ) -> None:
        live = [held for held in part if held not in stale]
        results = await asyncio.gather(*[self._send_back(held, sent) for held in live])
        moved = [held for held, error in zip(live, results, strict=True) if not error]
        errors = [each for each in results if isinstance(each, BrokerError)]
        self.refused += len(live) - len(moved) - len(errors)
        self.count += len(moved)
        self.already_retried += len(stale)
        self._found(moved)
        twice = " Those were sent, so another redrive would send them twice."
        await self._delete(scan, [*moved, *stale], twice)
        for error in errors:
            raise self._stopped(error)

    async def _send_back(self, held: InFlight, sent: set[Ending]) -> SuishaError | None:
        services, queue, job = self._services, self._queue, letters.job_in(held.delivery)
        is_to_send = True
        try:
            if job and job.extras.needs and services.storage:
                is_to_send = await Workflows(services).redrive(job, reviving.next_generation(job))
        except StoreError:  # The worker that receives it makes the same checks.
            pass
        except SuishaError as refusal:
            log.warning("The dead letter of %s is not redriven. %s", job and job.id, refusal)
            return refusal
        if is_to_send:
            message = reviving.revived(held.delivery, queue.address, services.clock.now())
            result = await services.sender.send(queue.address, message)
            if isinstance(result, BrokerError):
                return result
        if services.storage and job:
            generation = reviving.next_generation(job)
            services.storage.requeued(job.id, generation, queue.name, job.type)
            sent.add(Ending(job.id, generation - 1))
        return None


def _ending_of(held: InFlight) -> Ending | None:
    job = letters.job_in(held.delivery)
    return Ending(job.id, reviving.next_generation(job) - 1) if job else None
