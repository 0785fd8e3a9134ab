"""Making queues."""

from dataclasses import dataclass
from typing import Literal

from msgspec.structs import replace

from .._brokers.protocol import Broker
from .._core import outcomes, sqs
from .._core.batcher import PATIENCE
from .._core.errors import BrokerError
from .._core.outage import Outage
from .._core.specs import QueueSpec
from .._core.sqs import QueueInfo

_SQS_MOST_RECEIVES = 1000
_LONGEST_RETENTION = sqs.DEAD_LETTER_QUEUE.retention


@dataclass(frozen=True)
class Made:
    queue: str
    result: Literal["created", "given a dead-letter queue", "ready"]
    dead_letters: str | None


async def create(
    broker: Broker, outage: Outage, queue: QueueSpec, attempts: int, *, owned: bool
) -> Made:
    """Make the queue and its dead-letter queue, where they are missing.

    A queue that exists keeps its settings, but an `owned` one gains a missing redrive policy.
    """
    return await outage.outlast(lambda: _create(broker, queue, attempts, owned), PATIENCE)


async def _create(broker: Broker, queue: QueueSpec, attempts: int, owned: bool) -> Made:
    name = sqs.name_in(queue.address)
    # SQS's own redrive is a last resort: Suisha gives up first, and says why.
    receives = min(max(100, 2 * (attempts + outcomes.GIVE_UP_AT)), _SQS_MOST_RECEIVES)
    wanted = sqs.dead_letter_layout(name, queue.visibility or 30, receives)
    existing = await _describe(broker, queue.address, must_exist=name != queue.address)
    if queue.blocks:  # A redrive policy would move the blocking message aside.
        if not existing:
            await broker.configure(name, QueueInfo(wanted.visibility, _LONGEST_RETENTION))
        return Made(name, "ready" if existing else "created", None)
    unchanged = existing and (existing.dead_letters or not owned or name != queue.address)
    target = queue.dead_letters or (None if unchanged else wanted.dead_letters)
    if target and not await _describe(broker, target):
        await broker.configure(target, sqs.DEAD_LETTER_QUEUE)
    if existing and unchanged:
        target = target or existing.dead_letters
        return Made(name, "ready", target and sqs.name_in(target))
    settings = replace(existing or wanted, dead_letters=target, max_receives=receives)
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
