"""The IAM policy that an app's producers and workers need, and that `doctor` passes under."""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from typing import Any

from ..._brokers.addresses import locate
from ..._brokers.protocol import Broker
from ..._core import io, sqs
from ..._core.errors import BrokerError, ConfigError
from ..._core.outage import log
from ..._core.specs import QueueSpec
from ..._core.sqs import QueueInfo
from ..setup import Setup
from .resources import NO_QUEUES, is_name, planned_dead_letters

_WORK = ["ChangeMessageVisibility", "DeleteMessage", "ReceiveMessage"]
_PATIENCE = 8


def iam(setup: Setup, *, protect: bool) -> dict[str, Any]:
    """Builds the policy for producers and workers. Operators' commands need more permissions."""
    plan, partition = setup.plan(), setup.sdk.partition
    if not plan.queues and not setup.payloads:
        raise ConfigError(NO_QUEUES)
    worked = [queue for queue in plan.queues if plan.handlers_on(queue.name)]
    targets = _dead_letter_queues(worked, setup.services.broker)
    needs = defaultdict[str, set[str]](set)
    for queue in plan.queues:
        handlers = plan.handlers_on(queue.name)
        if handlers:
            needs[queue.address].update(_WORK)
        if not all(handler.consuming for handler in handlers) or not handlers or queue.is_declared:
            needs[queue.address].add("SendMessage")
        if target := targets.get(queue.name):
            needs[target].add("SendMessage")
    resources = defaultdict[tuple[str, ...], list[str]](list)
    for address, actions in needs.items():
        actions |= {"GetQueueAttributes", *["GetQueueUrl"] * is_name(address)}
        resources[tuple(f"sqs:{each}" for each in sorted(actions))].append(_arn(address, partition))
    if any(queue.read_foreign and is_name(queue.address) for queue in plan.queues):
        resources["sqs:ListQueues",] = ["*"]  # That is how kombu finds a queue to send to.
    if setup.payloads:
        name, prefix = setup.payloads
        bucket = f"arn:{partition(None)}:s3:::{name}"
        resources["s3:PutObject",] = [f"{bucket}/{prefix}*"]
        resources["s3:GetObject", "s3:ListBucket"] = [bucket, f"{bucket}/*"]
    if protect:
        resources["ecs:UpdateTaskProtection",] = [f"arn:{partition(None)}:ecs:*:*:task/*"]
    statements = [
        {"Effect": "Allow", "Action": list(actions), "Resource": arns}
        for actions, arns in resources.items()
    ]
    return {"Version": "2012-10-17", "Statement": statements}


def _dead_letter_queues(queues: list[QueueSpec], broker: Broker) -> dict[str, str | None]:
    """Returns each queue's dead-letter queue: the declared one, or else its redrive policy's."""
    undeclared = [queue for queue in queues if not (queue.dead_letters or queue.blocks)]
    targets = {queue.name: planned_dead_letters(queue) for queue in queues}
    for queue, found in zip(undeclared, io.run(_settings(undeclared, broker)), strict=True):
        real = found.dead_letters if isinstance(found, QueueInfo) else None
        if is_name(queue.address):  # It may be yet to make, or be in several accounts.
            targets[queue.name] = sqs.name_in(real) if real else targets[queue.name]
            continue
        targets[queue.name] = real
        if not isinstance(found, QueueInfo):
            log.warning(
                'The policy leaves out the dead-letter queue of "%s", whose redrive policy could '
                "not be read. %s Name it with app.queue(..., dead_letters=...), or run this again "
                "with credentials that may read the queue's attributes.",
                queue.name,
                found,
            )
    return targets


async def _settings(queues: list[QueueSpec], broker: Broker) -> list[QueueInfo | str]:
    """Returns each queue's settings, or why they are unknown. It tries once, as AWS may be
    absent."""
    from ..._brokers.sqs import SqsBroker

    async def ask(queue: QueueSpec) -> QueueInfo | str:
        if not isinstance(broker, SqsBroker):
            return "The app's broker is not SQS."
        try:
            return await asyncio.wait_for(broker.describe(queue.address), _PATIENCE)
        except (BrokerError, TimeoutError) as error:
            return str(error) or "No answer came."

    return await asyncio.gather(*map(ask, queues))


def _arn(address: str, partition: Callable[[str | None], str]) -> str:
    name, given, region, account = locate(address)
    return f"arn:{given or partition(region)}:sqs:{region or '*'}:{account or '*'}:{name}"
