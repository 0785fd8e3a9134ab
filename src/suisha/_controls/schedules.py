"""Schedules that are made at run time. Each is a document, indexed by the time of its next tick."""

import asyncio
import functools
import math
import uuid

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .._core import sqs
from .._core.cron import Cron
from .._core.errors import BrokerError, ConfigError
from .._core.sqs import Outgoing
from .._stores import entries
from .._stores.documents import Document, Put, new_version
from .._wire import envelope
from .._worker.periodic import Periodic
from .._worker.services import Services

KIND = "schedule"
LAST_RUNS = 5
_AT_ONCE = 500
_CLAIM = 20
"""If a worker dies, another takes the ticks that it had claimed after this many seconds."""


class Stored(Struct, frozen=True, omit_defaults=True):
    job: str
    queue: str
    body: str
    """The job's message. Each tick is a copy of it with another id."""
    next: float
    cron: str = ""
    timezone: str = "UTC"
    every: float = 0
    group: str | None = None
    expires: float = 0
    last: float = 0
    is_paused: bool = False
    recent: tuple[str, ...] = ()
    """The ids of its last few jobs, the latest first."""

    def having_sent(self, id: str) -> "Stored":
        return replace(self, recent=(id, *self.recent)[:LAST_RUNS])

    @property
    def due(self) -> float:
        return 0 if self.is_paused else self.next

    def following(self, after: float) -> float:
        """Returns its first tick later than that, or 0 if it has none. Intervals never drift."""
        if self.every:
            return self.next + (math.floor((after - self.next) / self.every) + 1) * self.every
        return _next(self.cron, self.timezone, math.floor(after))

    def latest(self, now: float) -> float:
        """Returns the last tick that has fallen due. The next one must have."""
        if self.following(self.next) > now:
            return self.next
        if self.every:
            return self.following(now) - self.every
        return _cron(self.cron, self.timezone).latest(self.next, now) or self.next

    def message(self, id: str, tick: float, address: str, now: float) -> Outgoing:
        job, due = envelope.read(self.body), envelope.moment(tick)
        expires = envelope.moment(tick + self.expires) if self.expires else None
        keys = {"id": id, "created_at": envelope.moment(now)}
        body = envelope.rewrite(
            self.body, now, keys, due=due, tick=due, expires=expires, trace=None
        )
        attributes = envelope.NEEDS_ATTRIBUTES if job.extras.needs else sqs.NO_ATTRIBUTES
        return Outgoing(body, attributes, 0, self.group, id if sqs.is_fifo(address) else None)


def stored_in(value: str) -> Stored:
    return msgspec.json.decode(value, type=Stored)


def id_of_tick(name: str, tick: float) -> str:
    return str(uuid.uuid5(uuid.NAMESPACE_OID, f"schedule:{name}:{tick:.3f}"))


async def send_due(services: Services, *, every_tick: bool = False) -> int:
    """Sends some of the ticks that are due, and returns how many. It raises `StoreError`.

    After downtime, only a schedule's latest tick is sent. A tick is sent before it is noted. Its
    id comes from its time, so `once` absorbs the repeat that a crash in between would make.
    """
    assert services.storage
    now, ask = services.clock.now(), services.storage.link.ask
    due = await ask(lambda store: store.claim_documents(KIND, now, now + _CLAIM, _AT_ONCE))
    sent = await asyncio.gather(*[_send(services, each, now, every_tick) for each in due])
    if puts := [each for each in sent if each]:
        await ask(lambda store: store.put_documents(puts))
    return len(due)


async def _send(services: Services, document: Document, now: float, every_tick: bool) -> Put | None:
    """Returns the write that notes the tick. It is refused if someone has changed the schedule."""
    name, stored = document.key, stored_in(document.value)
    if not 0 < stored.due <= now:  # It has changed since it was claimed.
        return None
    try:
        tick, address = (
            stored.next if every_tick else stored.latest(now),
            services.address(stored.queue),
        )
        following = stored.following(tick if every_tick else now)
        result = await services.sender.send(
            address, stored.message(id_of_tick(name, tick), tick, address, now)
        )
    except ConfigError as error:  # Such as a time zone that this machine does not know.
        result = BrokerError(str(error))
    if isinstance(result, BrokerError):
        services.outage.refused(f'A tick of the schedule "{name}" is not enqueued yet.', result)
        return None
    after = replace(stored.having_sent(id_of_tick(name, tick)), last=tick, next=following)
    return Put(KIND, name, document.version, new_version(), entries.dump(after), after.due)


class Ticker(Periodic):
    """Every worker and drain that has a store runs one."""

    period = 0.5
    prolongs_drains = False  # With many schedules, one is always due.

    async def once(self, services: Services) -> int:
        return await send_due(services)


@functools.lru_cache(maxsize=4096)
def _cron(expression: str, timezone: str) -> Cron:
    return Cron(expression, timezone)


@functools.lru_cache(maxsize=4096)
def _next(expression: str, timezone: str, after: int) -> float:
    """Thousands of schedules may have the same expression, and fall due together."""
    tick = _cron(expression, timezone).next(after)
    return tick if tick < math.inf else 0
