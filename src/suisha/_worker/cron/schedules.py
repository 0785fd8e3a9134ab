"""Enqueues a cron job's ticks. Every worker tries, and a claim in the store lets one succeed."""

import asyncio
import contextlib
import logging
import os
import time
import uuid
from functools import partial
from typing import TYPE_CHECKING

from ..._core import sqs
from ..._core.background import Background
from ..._core.clock import Clock
from ..._core.errors import BrokerError, StoreError
from ..._core.outage import Outage
from ..._core.specs import HandlerSpec, Plan
from ..._producer.jobs import job_message
from ..._producer.sender import Sender
from ..._stores.protocol import Need
from ..._stores.storage import Storage, key_of, succeeds
from ..._wire import envelope
from ..shutdown import TICK, Shutdown
from .marks import MARK_LIFE, Marks, mark_of

if TYPE_CHECKING:
    from ..._wire.encryption import Keyring

log = logging.getLogger("suisha")

_CLAIM_LIFE = 30
_DONE_LIFE = 3600
"""How long a sent tick's claim is kept. It is needed only until the mark has moved."""
_RETRY_AFTER = 1
_NOTE_EVERY = 5
_START_PATIENCE = 2


def id_of_tick(job: HandlerSpec, address: str, tick: float) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{address}:{mark_of(job)}:{tick:.0f}"))


def pause_of(job: HandlerSpec) -> tuple[str, str]:
    """Returns the kind and the key of the document that exists while the schedule is paused."""
    return "paused", key_of("cron", job.first_name)


def message_of_tick(
    job: HandlerSpec, address: str, id: str, tick: float, now: float, keyring: "Keyring | None"
) -> sqs.Outgoing:
    due, expires = (
        envelope.moment(tick),
        envelope.moment(tick + job.expires) if job.expires else None,
    )
    needs = [*job.needs, *[envelope.EXPIRES] * bool(expires)]
    extras = envelope.Extras(due=due, tick=due, needs=needs, expires=expires)
    group, dedup = (mark_of(job), id) if sqs.is_fifo(address) else (None, None)
    return job_message(id, job.name, "{}", "cron", now, extras, group, dedup, keyring)


class Schedule:
    """Lives on the I/O thread. The store's mark is the last tick that was enqueued."""

    def __init__(
        self,
        job: HandlerSpec,
        address: str,
        sender: Sender,
        storage: Storage,
        outage: Outage,
        clock: Clock,
        keyring: "Keyring | None",
    ) -> None:
        assert job.cron
        self._keyring = keyring
        self.job, self._cron = job, job.cron
        self.key = mark_of(job)
        self.mark = 0.0
        """The store's mark as last read. It is written again if the store loses its data."""
        self.has_looked = self.is_sending = False
        self._address = address
        self._sender = sender
        self._outage = outage
        self._clock = clock
        self._storage = storage
        self._owner = os.urandom(12).hex()
        self._look_at = 0.0

    async def catch_up(self, began: float, resumed: float) -> None:
        """After downtime only the latest missed tick is enqueued. A new schedule has none."""
        now = self._clock.now()
        if now < self._look_at:
            return
        self._look_at = now + _RETRY_AFTER
        with contextlib.suppress(StoreError):
            stored = await self._advance(self.mark) or await self._advance(began)
            # A mark that is no tick is when a worker found none, perhaps in an emptied store. It
            # must not hide a tick that has come since this worker began.
            self.mark = stored if self._cron.is_tick(stored) else self.mark or min(stored, began)
            tick = self._cron.latest(max(self.mark, resumed), now)
            if not tick or await self.enqueue(tick):
                self.mark = tick or self.mark
                await self._advance(self.mark)
                self._look_at = self._cron.next(now)
        self.has_looked = True

    async def enqueue(self, tick: float) -> bool:
        """Its id comes from the tick, so `once` absorbs the repeat that a crash here would make."""
        if await self._storage.document(pause_of(self.job)):
            return True
        key, owner = f"{self.key}:{tick:.0f}", self._owner
        answer = await self._storage.acquire((owner, [Need(key, 1, _CLAIM_LIFE, once=True)]))
        if answer.done or answer.blocked >= 0:
            return bool(answer.done)
        id, name = id_of_tick(self.job, self._address, tick), self.job.name
        message = message_of_tick(
            self.job, self._address, id, tick, self._clock.now(), self._keyring
        )
        self.is_sending = True
        result = await self._sender.send(self._address, message)
        failed = isinstance(result, BrokerError)
        if isinstance(result, BrokerError):
            self._outage.refused(f'A tick of "{name}" is not enqueued yet.', result)
        # The tick has gone, whether or not the store can be told just now.
        await succeeds(self._storage.release((key, owner, 0 if failed else _DONE_LIFE)))
        self.is_sending = False
        return not failed

    async def _advance(self, floor: float) -> float:
        return await self._storage.advance((self.key, floor, 0, MARK_LIFE))


class Schedules:
    """Follows all the schedules of one worker or drain. It lives on the I/O thread.

    It runs even if there are none, because that is how others learn that a schedule was removed.
    """

    def __init__(
        self,
        plan: Plan,
        sender: Sender,
        storage: Storage,
        outage: Outage,
        clock: Clock,
        keyring: "Keyring | None",
        background: Background,
        shutdown: Shutdown,
    ) -> None:
        self._plan = plan
        self._make = partial(
            Schedule, sender=sender, storage=storage, outage=outage, clock=clock, keyring=keyring
        )
        self._background = background
        self._shutdown = shutdown
        self._storage = storage
        self._now = clock.now
        self._began = self._now()
        self._stopped = asyncio.wrap_future(shutdown.stopped)
        self._schedules: list[Schedule] = []
        self._tasks: list[asyncio.Task[None]] = []

    async def start(self) -> None:
        """Returns once the missed ticks are enqueued, or after a short wait for that."""
        background = self._background
        self._schedules = [
            self._make(job, queue.address)
            for queue in self._plan.queues
            for job in self._plan.handlers_on(queue.name)
            if job.cron
        ]
        self._tasks.append(background.spawn("schedules", self._serve()))
        await background.until(
            lambda: self._storage.link.failure or all(s.has_looked for s in self._schedules),
            time.monotonic() + _START_PATIENCE,
        )

    async def finish(self, deadline: float) -> None:
        """Waits at shutdown, because a tick that is sent but not marked would be sent again."""
        await self._background.until(lambda: all(task.done() for task in self._tasks), deadline)
        for schedule in self._schedules:
            if schedule.is_sending:
                log.warning(
                    'The deadline came while a tick of "%s" was being enqueued, so the next '
                    "worker may enqueue it again, with the same id.",
                    schedule.job.name,
                )

    async def _serve(self) -> None:
        marks, schedules = Marks(self._plan, self._storage), self._schedules
        if (resumed := await self._join(marks)) is None:
            return
        keeping = [
            self._background.spawn("schedule", self._keep(each, resumed[each.key]))
            for each in schedules
        ]
        self._tasks += keeping
        note_at, going = self._now() + _NOTE_EVERY, True
        while going:
            going = await self._pause(_RETRY_AFTER)
            if not going or self._now() >= note_at:
                note_at = self._now() + _NOTE_EVERY
                await succeeds(marks.note(self._now(), {s.key: s.mark for s in schedules}))

    async def _join(self, marks: Marks) -> dict[str, float] | None:
        while True:
            with contextlib.suppress(StoreError):
                return await marks.join(self._began, self._now())
            if not await self._pause(TICK):
                return None

    async def _keep(self, schedule: Schedule, resumed: float) -> None:
        while not self._shutdown.stopping:
            is_first = not schedule.has_looked
            await schedule.catch_up(self._began, resumed)
            if is_first:
                self._background.wake()
            await self._pause(TICK)

    async def _pause(self, seconds: float) -> bool:
        """Sleeps, and returns whether to go on. A shutdown ends the sleep at once."""
        await asyncio.wait([self._stopped], timeout=seconds)
        return not self._shutdown.stopping
