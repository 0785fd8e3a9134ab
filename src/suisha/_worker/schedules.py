"""Enqueues a cron job's ticks. Every worker tries, and a claim in the store lets one succeed."""

import os
import uuid

from .._core import io, sqs
from .._core.errors import BrokerError, StoreError
from .._core.specs import HandlerSpec
from .._core.sqs import Outgoing
from .._stores.protocol import Need
from .._stores.storage import Storage, key_of
from .._wire import envelope
from .horizon import Horizon
from .pace import TICK
from .services import Services

_CLAIM_LIFE = 30
MARK_LIFE = 5 * 366 * 86_400
_DONE_LIFE = 3600
"""It need only outlast the moment until the mark has moved."""


def mark_of(job: HandlerSpec) -> str:
    assert job.cron
    return key_of("cron", job.queue, job.name, job.cron.expression, str(job.cron.zone))


def id_of_tick(job: HandlerSpec, address: str, tick: float) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"{address}:{mark_of(job)}:{tick:.0f}"))


class Schedule:
    """Lives on the I/O thread. The store's mark is the last tick that was enqueued."""

    def __init__(
        self, job: HandlerSpec, address: str, services: Services, storage: Storage
    ) -> None:
        assert job.cron
        self._job, self._cron = job, job.cron
        self._address = address
        self._services = services
        self._storage = storage
        self._key = mark_of(job)
        self._look_at = 0.0

    async def keep(self, horizon: Horizon) -> None:
        while not horizon.stopping:
            await self.catch_up()
            await io.sleep(TICK)

    async def catch_up(self) -> None:
        """After downtime only the latest missed tick is enqueued. A new schedule has none."""
        now, advance = self._services.clock.now(), self._storage.advance
        if now < self._look_at:
            return
        self._look_at = now + 1
        try:
            last = await advance((self._key, 0, 0, MARK_LIFE))
            last = last or await advance((self._key, now, 0, MARK_LIFE))
            if tick := self._cron.latest(last, now):
                if not await self.enqueue(tick):
                    return
                await advance((self._key, tick, 0, MARK_LIFE))
        except StoreError:
            return
        self._look_at = self._cron.next(now)

    async def enqueue(self, tick: float) -> bool:
        """Its id comes from the tick, so `once` absorbs the repeat that a crash here would make."""
        key, owner = f"{self._key}:{tick:.0f}", os.urandom(12).hex()
        answer = await self._storage.acquire((owner, [Need(key, 1, _CLAIM_LIFE, once=True)]))
        if answer.done or answer.blocked >= 0:
            return bool(answer.done)
        id, name = id_of_tick(self._job, self._address, tick), self._job.name
        body = envelope.write(id, name, "{}", "cron", self._services.clock.now(), tick, {})
        message = Outgoing(envelope.rewrite(body, tick, {}, tick=envelope.moment(tick)))
        if sqs.is_fifo(self._address):
            message.group, message.dedup = self._key, id
        result = await self._services.outbox.send(self._address, message)
        failed = isinstance(result, BrokerError)
        if isinstance(result, BrokerError):
            self._services.outage.refused(f'A tick of "{name}" is not enqueued yet.', result)
        await self._storage.release((key, owner, 0 if failed else _DONE_LIFE))
        return not failed
