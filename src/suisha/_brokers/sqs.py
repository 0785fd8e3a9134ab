"""Amazon SQS, over its JSON protocol."""

import asyncio
import time
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple, TypeVar

import msgspec

from .._core import io
from .._core.errors import BrokerError
from .._core.outage import log, pause
from .._core.sqs import Delivery, Depth, Outgoing, QueueInfo, is_fifo, name_in
from .._transport import refusals
from .._transport.client import Client, Region
from .._transport.sdk import Sdk
from . import sqs_shapes as shapes
from .addresses import locate

T = TypeVar("T")

_TIMEOUT = 5
"""The seconds allowed for a reply, on top of a poll's wait."""
_SLOWEST_BYTES_A_SECOND = 200_000
_NAME_IS_KEPT = 70
"""SQS keeps a deleted queue's name from being used again for 60 seconds."""
_SETTLING = 15
"""How long to wait for a new queue to work. SQS says that it may take a second."""
_encode = msgspec.json.Encoder().encode


class _Place(NamedTuple):
    client: Client
    region: Region
    name: str
    url: str = ""


class SqsBroker:
    def __init__(self, sdk: Sdk, own: Mapping[str, Sdk] | None = None) -> None:
        """`own` has, by address, each queue that is reached with credentials of its own."""
        self.sdk = sdk
        self._client = Client(sdk)
        self._own = {queue: Client(each) for queue, each in (own or {}).items()}
        self._places: dict[str, _Place] = {}
        self._locating: defaultdict[str, asyncio.Lock] = defaultdict(asyncio.Lock)
        self._settled_at: dict[str, float] = {}
        """For each queue that was created here, the time by which it should be usable."""

    async def send(self, queue: str, messages: Sequence[Outgoing]) -> list[str | BrokerError]:
        reply = await self._on(queue, "SendMessageBatch", Entries=shapes.send_entries(messages))
        return shapes.results(reply, len(messages))

    async def receive(
        self,
        queue: str,
        most: int,
        wait: int,
        visibility: int,
        hang_up: asyncio.Event,
        attempt: str | None = None,
    ) -> list[Delivery]:
        reply = await self._on(
            queue,
            "ReceiveMessage",
            MaxNumberOfMessages=most,
            WaitTimeSeconds=wait,
            VisibilityTimeout=visibility,
            MessageSystemAttributeNames=shapes.SYSTEM_ATTRIBUTES,
            MessageAttributeNames=("All",),
            **({"ReceiveRequestAttemptId": attempt} if attempt else {}),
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
        info = shapes.queue_info(await self.attributes(queue))
        if info.dead_letters and queue in self._own:
            self._own.setdefault(info.dead_letters, self._own[queue])
        return info

    async def depth(self, queue: str) -> Depth:
        return shapes.depth(await self.attributes(queue))

    async def attributes(self, queue: str) -> dict[str, str]:
        ask = partial(self._on, queue, "GetQueueAttributes", AttributeNames=["All"])
        return (await self._while_new(queue, "QueueDoesNotExist", ask)).attributes

    async def set_attributes(self, queue: str, attributes: dict[str, str]) -> None:
        await self._on(queue, "SetQueueAttributes", Attributes=attributes)

    async def configure(self, queue: str, info: QueueInfo) -> None:
        target = info.dead_letters and (await self.attributes(info.dead_letters))["QueueArn"]
        attributes = shapes.queue_attributes(info, target)
        # A redrive policy is refused while SQS does not see its target.
        patiently = partial(self._while_new, target or "", "InvalidParameterValue")
        try:
            await patiently(partial(self.set_attributes, queue, attributes))
        except BrokerError as error:
            if error.code != "QueueDoesNotExist" or name_in(queue) != queue:
                raise
            if is_fifo(queue):
                attributes["FifoQueue"] = "true"
            await patiently(partial(self._create, queue, attributes))
            await self.attributes(queue)

    async def queues(self, prefix: str) -> list[str]:
        place, names = _Place(self._client, await self._client.region(None), "*"), []
        request: dict[str, Any] = {"QueueNamePrefix": prefix, "MaxResults": 1000}
        while True:
            reply = await self._call(place, "ListQueues", request)
            names += [name_in(url) for url in reply.queue_urls or ()]
            if not reply.next_token:
                return sorted(names)
            request["NextToken"] = reply.next_token

    async def purge(self, queue: str) -> None:
        await self._on(queue, "PurgeQueue")

    async def remove(self, queue: str) -> None:
        """Delete the queue itself, with its messages."""
        await self._while_new(queue, "QueueDoesNotExist", partial(self._on, queue, "DeleteQueue"))

    def clock_skew(self) -> float:
        return self._client.last_skew()

    async def whereabouts(self) -> str:
        regions = {place.region for place in self._places.values()}
        named = {f"{r.name} ({r.url})" for r in regions or [await self._client.region(None)]}
        return f"SQS in {', '.join(sorted(named))}"

    async def close(self) -> None:
        for client in {self._client, *self._own.values()}:
            await client.close()

    async def _create(self, name: str, attributes: dict[str, str]) -> None:
        place = _Place(self._client, await self._client.region(None), name)
        request = {"QueueName": name, "Attributes": attributes}
        create = partial(self._call, place, "CreateQueue", request)
        try:
            await create()
        except BrokerError as error:
            if error.code != "QueueDeletedRecently":
                raise
            log.warning('Queue "%s" was just deleted. Waiting up to a minute for its name.', name)
            await _outwait(error.code, time.monotonic() + _NAME_IS_KEPT, create)
        self._settled_at[name] = time.monotonic() + _SETTLING

    async def _while_new(self, queue: str, code: str, request: Callable[[], Awaitable[T]]) -> T:
        """Repeat a request that is refused with that code, if the queue has just been created."""
        return await _outwait(code, self._settled_at.get(name_in(queue), 0), request)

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
            reply = await place.client.call(place.region, action, body, timeout)
            return shapes.decode_reply(reply or b"{}")
        except BrokerError as error:
            raise _explained(error, place, action) from error.__cause__
        except (ValueError, RecursionError) as error:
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
        """Find a queue's region and URL.

        Only a bare name costs a request. The host in a given URL is read but never contacted.
        """
        name, _, region, account = locate(queue)
        client = self._own.get(queue, self._client)
        place = _Place(client, await client.region(region), name)
        if queue.startswith("arn:"):
            return place._replace(url=f"{place.region.url.rstrip('/')}/{account}/{name}")
        if name != queue:
            return place._replace(url=queue)
        try:
            reply = await self._call(place, "GetQueueUrl", {"QueueName": name})
        except BrokerError as error:
            error.maybe_applied = False  # The request that needed the URL was never made.
            raise
        return place._replace(url=reply.queue_url)


async def _outwait(code: str, deadline: float, request: Callable[[], Awaitable[T]]) -> T:
    tries = 0
    while True:
        try:
            return await request()
        except BrokerError as error:
            if error.code != code or time.monotonic() > deadline:
                raise
        tries += 1
        await io.sleep(pause(tries))


def _errors(reply: shapes.Reply, count: int) -> list[BrokerError | None]:
    if not reply.failed and len(reply.successful or ()) == count:
        return [None] * count
    return [None if isinstance(r, str) else r for r in shapes.results(reply, count)]


def _explained(error: BrokerError, place: _Place, action: str) -> BrokerError:
    """Return the error with advice on how to fix it, if any is known."""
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
