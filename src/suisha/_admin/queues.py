"""Creates queues, and counts the messages in them."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from .._brokers.protocol import Broker
from .._core import outcomes, sqs
from .._core.batcher import PATIENCE
from .._core.errors import BrokerError
from .._core.outage import Outage
from .._core.records import Cause
from .._core.specs import Plan, QueueSpec
from .._core.sqs import QueueInfo
from .._wire.envelope import moment
from .._worker.services import Services

_SQS_MOST_RECEIVES = 1000
_REGION_OR_ACCOUNT = re.compile(r"\b[a-z]{2}(?:-[a-z]+)+-\d+\b|\b\d{12}\b")
_LONGEST_RETENTION = sqs.DEAD_LETTER_QUEUE.retention


@dataclass(frozen=True)
class Made:
    queue: str
    result: Literal["created", "given a dead-letter queue", "ready"]
    dead_letters: str | None


class QueueRecord(Struct, frozen=True, kw_only=True):
    """The counts are approximate on SQS. With an `error`, they could not be read."""

    name: str
    ready: int = 0
    in_flight: int = 0
    delayed: int = 0
    dead: int | None = None
    """A dead-letter queue that several share is counted for one of them, and the rest have 0."""
    paused: bool = False
    error: str | None = None
    shares_dead_with: list[str] = []
    """The other queues of this list that have the same dead-letter queue."""
    unserved: bool = False
    """Messages wait, and the store knows of no worker that polls it and of no recent run."""
    counted_at: datetime | None = None
    causes: list[Cause] = []
    """What keeps its messages from starting."""
    oldest_wait: float | None = None
    """Seconds that the oldest ready job has waited. It comes from the job's record, so it
    is None for a consumer's messages, and too low if more jobs wait than `max_records`."""
    pace: float | None = None
    """How many of its messages end each second. It is measured only while some wait."""
    drain_time: float | None = None
    """Seconds until none is ready, if jobs go on arriving and ending as they are now. It is None
    if the queue is not getting shorter."""


def layout_of(queue: QueueSpec, attempts: int) -> QueueInfo:
    visibility = queue.foreign_visibility or queue.visibility or 30
    if queue.blocks:  # A redrive policy would move the blocking message aside.
        return QueueInfo(visibility, _LONGEST_RETENTION)
    # SQS's own redrive is a last resort: Suisha gives up first, and says why.
    receives = min(max(100, 2 * (attempts + outcomes.GIVE_UP_AT)), _SQS_MOST_RECEIVES)
    return sqs.dead_letter_layout(sqs.name_in(queue.address), visibility, receives)


async def count(
    plan: Plan, prefix: str, services: Services
) -> tuple[list[QueueRecord], BrokerError | None]:
    """Counts the plan's queues. If it has none, counts the broker's, except dead-letter queues.

    It also returns the error if the broker itself is down, and not just one queue at fault.
    """
    if not (queues := plan.queues):
        names = await services.outage.outlast(partial(services.broker.queues, prefix), PATIENCE)
        dead = {sqs.dead_letter_layout(name).dead_letters for name in names}
        queues = [QueueSpec(name=n.removeprefix(prefix), address=n) for n in names if n not in dead]
    counted = await asyncio.gather(*[_count(queue, services) for queue in queues])
    outages = [error for *_, error in counted if error and error.transient]
    is_down = bool(outages) and len(outages) == len(counted)
    return _shared([each[:2] for each in counted]), outages[0] if is_down else None


def dead_count(queue: QueueRecord, queues: Sequence[QueueRecord]) -> int | None:
    """Returns the size of the queue's dead-letter queue, even if that is counted for another
    queue."""
    others = [other.dead or 0 for other in queues if other.name in queue.shares_dead_with]
    return None if queue.dead is None else queue.dead + sum(others)


async def _count(
    queue: QueueSpec, services: Services
) -> tuple[QueueRecord, str | None, BrokerError | None]:
    """Returns the queue's counts, the address of its dead-letter queue, and any error."""
    began = moment(services.clock.now())
    broker, ask = services.broker, partial(services.outage.outlast, patience=3)
    try:
        depth = await ask(partial(broker.depth, queue.address))
        target = (
            queue.dead_letters or (await ask(partial(broker.describe, queue.address))).dead_letters
        )
        dead = await ask(partial(broker.depth, target)) if target else None
    except BrokerError as error:
        return QueueRecord(name=queue.name, error=str(error)), None, error
    record = QueueRecord(
        name=queue.name,
        **asdict(depth),
        dead=dead.ready + dead.in_flight if dead else None,
        paused=queue.name in services.paused,
        counted_at=began,
    )
    return record, target, None


def _shared(counted: Sequence[tuple[QueueRecord, str | None]]) -> list[QueueRecord]:
    """The first of the queues that share a dead-letter queue keeps its count."""
    by_name = defaultdict[str, list[tuple[str, str]]](list)
    for record, target in counted:
        if target:
            by_name[sqs.name_in(target)].append((record.name, target))
    found = []
    for record, target in counted:
        namesakes = by_name[sqs.name_in(target)] if target else []
        sharing = [name for name, other in namesakes if _may_be_one(target or "", other)]
        dead = 0 if sharing and sharing[0] != record.name else record.dead
        others = [name for name in sharing if name != record.name]
        found.append(replace(record, dead=dead, shares_dead_with=others))
    return found


def _may_be_one(first: str, second: str) -> bool:
    """Addresses with the same name are one queue, unless their regions or accounts differ."""
    a, b = (
        set(_REGION_OR_ACCOUNT.findall(address.removesuffix(sqs.name_in(address))))
        for address in (first, second)
    )
    return a <= b or b <= a


async def create(
    broker: Broker, outage: Outage, queue: QueueSpec, attempts: int, *, owned: bool
) -> Made:
    """Make the queue and its dead-letter queue, where they are missing.

    A queue that exists keeps its settings, but an `owned` one gains a missing redrive policy.
    """
    return await outage.outlast(lambda: _create(broker, queue, attempts, owned), PATIENCE)


async def _create(broker: Broker, queue: QueueSpec, attempts: int, owned: bool) -> Made:
    name = sqs.name_in(queue.address)
    wanted = layout_of(queue, attempts)
    existing = await _describe(broker, queue.address, must_exist=name != queue.address)
    if queue.blocks:
        if not existing:
            await broker.configure(name, wanted)
        return Made(name, "ready" if existing else "created", None)
    unchanged = existing and (existing.dead_letters or not owned or name != queue.address)
    target = queue.dead_letters or (None if unchanged else wanted.dead_letters)
    if target and not await _describe(broker, target):
        await broker.configure(target, sqs.DEAD_LETTER_QUEUE)
    if existing and unchanged:
        target = target or existing.dead_letters
        return Made(name, "ready", target and sqs.name_in(target))
    settings = replace(existing or wanted, dead_letters=target, max_receives=wanted.max_receives)
    await broker.configure(name, settings)
    result: Literal["created", "given a dead-letter queue"]
    result = "given a dead-letter queue" if existing else "created"
    return Made(name, result, target and sqs.name_in(target))


async def _describe(broker: Broker, address: str, must_exist: bool = False) -> QueueInfo | None:
    try:
        return await broker.describe(address)
    except BrokerError as error:
        if error.code != "QueueDoesNotExist":
            raise
        if must_exist:
            raise BrokerError(
                f"{address} does not exist. A queue that is given by URL or ARN is not created: "
                "make it in its own account, or give its name alone.",
                code=error.code,
            ) from None
        return None
