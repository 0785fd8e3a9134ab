"""Making queues, and counting what is in them."""

import asyncio
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import Literal

from msgspec import Struct
from msgspec.structs import asdict, replace

from .._brokers.protocol import Broker
from .._core import outcomes, sqs
from .._core.batcher import PATIENCE
from .._core.errors import BrokerError
from .._core.outage import Outage
from .._core.specs import QueueSpec
from .._core.sqs import QueueInfo
from .._worker.services import Services

_SQS_MOST_RECEIVES = 1000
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
    paused: bool = False
    error: str | None = None


def layout_of(queue: QueueSpec, attempts: int) -> QueueInfo:
    if queue.blocks:  # A redrive policy would move the blocking message aside.
        return QueueInfo(queue.visibility or 30, _LONGEST_RETENTION)
    # SQS's own redrive is a last resort: Suisha gives up first, and says why.
    receives = min(max(100, 2 * (attempts + outcomes.GIVE_UP_AT)), _SQS_MOST_RECEIVES)
    return sqs.dead_letter_layout(sqs.name_in(queue.address), queue.visibility or 30, receives)


async def survey(queues: Sequence[QueueSpec], prefix: str, services: Services) -> list[QueueRecord]:
    """With no queues given, all of the broker's but those that hold the others' dead letters."""
    if not queues:
        names = await services.outage.outlast(partial(services.broker.queues, prefix), PATIENCE)
        dead = {sqs.dead_letter_layout(name).dead_letters for name in names}
        queues = [QueueSpec(name=n.removeprefix(prefix), address=n) for n in names if n not in dead]
    if services.storage:
        await services.storage.board.sync()
    return list(await asyncio.gather(*[_count(queue, services) for queue in queues]))


async def _count(queue: QueueSpec, services: Services) -> QueueRecord:
    broker, ask = services.broker, partial(services.outage.outlast, patience=3)
    try:
        depth = await ask(partial(broker.depth, queue.address))
        target = (
            queue.dead_letters or (await ask(partial(broker.describe, queue.address))).dead_letters
        )
        dead = await ask(partial(broker.depth, target)) if target else None
    except BrokerError as error:
        return QueueRecord(name=queue.name, error=str(error))
    return QueueRecord(
        name=queue.name,
        **asdict(depth),
        dead=dead.ready + dead.in_flight if dead else None,
        paused=queue.name in services.paused,
    )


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
