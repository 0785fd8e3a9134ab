"""Amazon SQS, over its JSON protocol."""

import asyncio
import re
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import msgspec

from .._core.errors import BrokerError
from .._core.sqs import Delivery, Depth, Outgoing, QueueInfo, is_fifo, name_in
from .._transport import refusals
from .._transport.client import Client, Region
from .._transport.sdk import Sdk
from . import sqs_shapes as shapes

_TIMEOUT = 5
"""For an answer, on top of a poll's wait."""
_SLOWEST_BYTES_A_SECOND = 200_000
_REGION_IN_HOST = re.compile(r"(?:^|\.)([a-z]{2,4}(?:-[a-z]+)+-\d+)\.")
_encode = msgspec.json.Encoder().encode


class _Place(NamedTuple):
    region: Region
    name: str
    url: str = ""


class SqsBroker:
    def __init__(self, sdk: Sdk) -> None:
        self.sdk = sdk
        self._client = Client(sdk)
        self._places: dict[str, _Place] = {}
        self._locating: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)

    async def send(self, queue: str, messages: Sequence[Outgoing]) -> list[str | BrokerError]:
        reply = await self._on(queue, "SendMessageBatch", Entries=shapes.send_entries(messages))
        return shapes.results(reply, len(messages))

    async def receive(
        self, queue: str, most: int, wait: int, visibility: int, hang_up: asyncio.Event
    ) -> list[Delivery]:
        reply = await self._on(
            queue,
            "ReceiveMessage",
            MaxNumberOfMessages=most,
            WaitTimeSeconds=wait,
            VisibilityTimeout=visibility,
            MessageSystemAttributeNames=shapes.SYSTEM_ATTRIBUTES,
            MessageAttributeNames=("All",),
        )
        return shapes.deliveries(reply)

    async def delete(self, queue: str, receipts: Sequence[str]) -> list[BrokerError | None]:
        reply = await self._on(queue, "DeleteMessageBatch", Entries=shapes.delete_entries(receipts))
        return _errors(reply, len(receipts))

    async def change_visibility(
        self, queue: str, changes: Sequence[tuple[str, int]]
    ) -> list[BrokerError | None]:
        entries = shapes.change_entries(changes)
        reply = await self._on(queue, "ChangeMessageVisibilityBatch", Entries=entries)
        return _errors(reply, len(changes))

    async def describe(self, queue: str) -> QueueInfo:
        return shapes.queue_info(await self.attributes(queue))

    async def depth(self, queue: str) -> Depth:
        attributes = await self.attributes(queue)
        kinds = ("", "NotVisible", "Delayed")
        return Depth(*(int(attributes[f"ApproximateNumberOfMessages{kind}"]) for kind in kinds))

    async def attributes(self, queue: str) -> dict[str, str]:
        return (await self._on(queue, "GetQueueAttributes", AttributeNames=["All"])).attributes

    async def set_attributes(self, queue: str, attributes: dict[str, str]) -> None:
        await self._on(queue, "SetQueueAttributes", Attributes=attributes)

    async def configure(self, queue: str, info: QueueInfo) -> None:
        target = info.dead_letters and (await self.attributes(info.dead_letters))["QueueArn"]
        attributes = shapes.queue_attributes(info, target)
        try:
            await self.set_attributes(queue, attributes)
        except BrokerError as error:
            if error.code != "QueueDoesNotExist" or name_in(queue) != queue:
                raise
            if is_fifo(queue):
                attributes["FifoQueue"] = "true"
            place = _Place(await self._client.region(None), queue)
            await self._call(place, "CreateQueue", {"QueueName": queue, "Attributes": attributes})

    async def queues(self, prefix: str) -> list[str]:
        place, names = _Place(await self._client.region(None), "*"), []
        request: dict[str, Any] = {"QueueNamePrefix": prefix, "MaxResults": 1000}
        while True:
            reply = await self._call(place, "ListQueues", request)
            names += [name_in(url) for url in reply.queue_urls or ()]
            if not reply.next_token:
                return sorted(names)
            request["NextToken"] = reply.next_token

    async def purge(self, queue: str) -> None:
        await self._on(queue, "PurgeQueue")

    def clock_skew(self) -> float:
        return self._client.last_skew()

    async def whereabouts(self) -> str:
        regions = {place.region for place in self._places.values()}
        named = {f"{r.name} ({r.url})" for r in regions or [await self._client.region(None)]}
        return f"SQS in {', '.join(sorted(named))}"

    async def close(self) -> None:
        await self._client.close()

    async def _on(self, queue: str, action: str, **request: Any) -> shapes.Reply:
        place = self._places.get(queue) or await self._locate(queue)
        request["QueueUrl"] = place.url
        return await self._call(place, action, request)

    async def _call(self, place: _Place, action: str, request: dict[str, Any]) -> shapes.Reply:
        body = _encode(request)
        timeout = (
            _TIMEOUT + request.get("WaitTimeSeconds", 0) + len(body) // _SLOWEST_BYTES_A_SECOND
        )
        try:
            reply = await self._client.call(place.region, action, body, timeout)
            return shapes.decode_reply(reply or b"{}")
        except BrokerError as error:
            raise _explained(error, place, action) from error.__cause__
        except ValueError as error:
            raise BrokerError(
                f"{place.region.url} did not answer {action} as SQS does: {error}.",
                transient=True,
                maybe_applied=True,
            ) from error

    async def _locate(self, queue: str) -> _Place:
        async with self._locating[queue]:
            if queue not in self._places:
                self._places[queue] = await self._look_up(queue)
        return self._places[queue]

    async def _look_up(self, queue: str) -> _Place:
        """Only a bare name costs a request. A URL's host is never contacted, only read."""
        name = name_in(queue)
        if queue.startswith("arn:"):
            _, _, _, region_name, account, _ = queue.split(":")
            region = await self._client.region(region_name)
            return _Place(region, name, f"{region.url.rstrip('/')}/{account}/{name}")
        if name != queue:
            found = _REGION_IN_HOST.search(queue.split("/")[2])
            return _Place(await self._client.region(found[1] if found else None), name, queue)
        place = _Place(await self._client.region(None), name)
        try:
            reply = await self._call(place, "GetQueueUrl", {"QueueName": name})
        except BrokerError as error:
            error.maybe_applied = False  # The request that needed the URL was never made.
            raise
        return place._replace(url=reply.queue_url)


def _errors(reply: shapes.Reply, count: int) -> list[BrokerError | None]:
    if not reply.failed and len(reply.successful or ()) == count:
        return [None] * count
    return [None if isinstance(r, str) else r for r in shapes.results(reply, count)]


def _explained(error: BrokerError, place: _Place, action: str) -> BrokerError:
    """The same error, with its fix where there is a known one."""
    if error.code == "QueueDoesNotExist":
        text = (
            f'Queue "{place.name}" does not exist in {place.region.name}, or this role may not '
            "see it. Run: suisha queues create"
        )
    elif error.code == "AccessDenied":
        permission = f"sqs:{action.removesuffix('Batch')}"
        text = f'Allow {permission} on queue "{place.name}" for this role. {error}'
    elif error.code in refusals.EXPIRED_KEYS | refusals.WRONG_TIME:
        text = f"AWS did not accept the credentials: renew them, or check the keys. {error}"
    elif error.code.startswith("Kms") and not error.transient:
        text = (
            f'Allow kms:GenerateDataKey and kms:Decrypt on the key of queue "{place.name}", '
            f"and check that the key is enabled. {error}"
        )
    else:
        return error
    return BrokerError(text, code=error.code, transient=error.transient)
