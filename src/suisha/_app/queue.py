"""A declared queue, and sending plain messages to it."""

import asyncio
import math
from collections.abc import AsyncIterable, Callable, Iterable, Mapping
from concurrent.futures import Future
from datetime import datetime
from typing import Any

from msgspec.structs import replace

from .._core import checks, io, sqs
from .._core.checks import Duration
from .._core.errors import ArgumentError, ConfigError
from .._core.message import AttributeValue
from .._core.specs import QueueSpec
from .._producer.bulk import Bulk
from .._producer.submission import Submission
from .._telemetry import tracing
from .._wire import attributes as attribute_codec
from .._wire.values import annotations
from .._wire.values import bodies as body_codec
from .options import Options
from .wiring import Wiring

Attributes = Mapping[str, AttributeValue]
AttributesPerBody = Attributes | Callable[[Any], Attributes]
PerBody = str | Callable[[Any], str]


class Queue:
    """Sends plain messages to one queue. `app.queue(name)` returns it.

    A `str` body is sent as it is, and any other body as JSON.
    """

    def __init__(self, wiring: Wiring, name: str) -> None:
        self._wiring = wiring
        self._name = name

    def __repr__(self) -> str:
        return f'<Queue "{self._name}">'

    @property
    def name(self) -> str:
        """The queue's name, as it was given to `app.queue`."""
        return self._name

    def send(
        self,
        body: object,
        *,
        attributes: Attributes | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        group: str | None = None,
        dedup: str | None = None,
        tenant: str | None = None,
        transaction: object = None,
    ) -> str:
        """Send one message, and return its id once the broker has it.

        If the broker does not confirm it, this raises `EnqueueError` within 20 seconds.

        With `transaction`, the message is a row of that transaction, and is sent once that commits.
        The id is then that of the row.
        """
        pack = self._packer(
            attributes, delay, at, transaction, group=group, dedup=dedup, tenant=tenant
        )
        with tracing.producing("send", self._name):
            if transaction is not None:
                return self._wiring.write(pack(body))
            return io.wait(self._send(pack(body)))

    async def asend(
        self,
        body: object,
        *,
        attributes: Attributes | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        group: str | None = None,
        dedup: str | None = None,
        tenant: str | None = None,
        transaction: object = None,
    ) -> str:
        """The async form of `send`."""
        pack = self._packer(
            attributes, delay, at, transaction, group=group, dedup=dedup, tenant=tenant
        )
        with tracing.producing("send", self._name):
            if transaction is not None:
                return await self._wiring.awrite(pack(body))
            return await asyncio.wrap_future(self._send(pack(body)))

    def send_many(
        self,
        bodies: Iterable[object],
        *,
        attributes: AttributesPerBody | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        group: PerBody | None = None,
        dedup: Callable[[Any], str] | None = None,
        tenant: PerBody | None = None,
        transaction: object = None,
    ) -> list[str]:
        """Send many messages in batches, and return their ids in order.

        `attributes`, `group` and `tenant` may each be a function of the body, and `dedup` must be.
        On a failure it raises `EnqueueError`, which says which messages were sent.
        """
        pack = self._packer(
            attributes, delay, at, transaction, group=group, dedup=dedup, tenant=tenant
        )
        return self._bulk(bodies, pack, dedup).run(bodies)

    async def asend_many(
        self,
        bodies: Iterable[object] | AsyncIterable[object],
        *,
        attributes: AttributesPerBody | None = None,
        delay: Duration | None = None,
        at: datetime | None = None,
        group: PerBody | None = None,
        dedup: Callable[[Any], str] | None = None,
        tenant: PerBody | None = None,
        transaction: object = None,
    ) -> list[str]:
        """The async form of `send_many`. It also takes an async iterable."""
        pack = self._packer(
            attributes, delay, at, transaction, group=group, dedup=dedup, tenant=tenant
        )
        return await self._bulk(bodies, pack, dedup).arun(bodies)

    def _packer(
        self,
        attributes: AttributesPerBody | None,
        delay: Duration | None,
        at: datetime | None,
        transaction: object = None,
        **ids: PerBody | None,
    ) -> Callable[[object], Submission]:
        """Check what all the bodies share, and return the function that packs one."""
        address, now = self._wiring.address(self._name), self._wiring.clock.now
        common = {} if callable(attributes) else attribute_codec.encode(attributes or {})
        makers = {name: make for name, make in ids.items() if callable(make)}
        fixed = {name: "each" if callable(id) else id for name, id in ids.items()}
        shared = Options(self._name, foreign=True).changed(
            delay=delay,
            at=at,
            queue=None,
            headers=None,
            unique=None,
            on_commit=None,
            transaction=None,
            **fixed,
        )
        shared.check(address)
        shared.due(now())

        def pack(body: object) -> Submission:
            made: dict[str, Any] = {n: checks.sqs_id(n, make(body)) for n, make in makers.items()}
            options, time = replace(shared, **made) if made else shared, now()
            encoded = attribute_codec.encode(attributes(body)) if callable(attributes) else common
            if carrier := tracing.carrier():
                encoded = _traced(encoded, carrier)
            wait = sqs.delay_until(due, time) if (due := options.due(time)) else 0
            text = body_codec.write(body, self._wiring.own_types)
            message = sqs.Outgoing(text, encoded, wait, *options.ids())
            return Submission(self._name, address, message, transaction=transaction)

        return pack

    def _send(self, submission: Submission) -> Future[str]:
        return self._wiring.runtime.get().producer.send(submission)

    def _bulk(
        self, bodies: object, pack: Callable[[object], Submission], dedup: object
    ) -> Bulk[object, str]:
        if isinstance(bodies, str | bytes | Mapping) or annotations.is_model(type(bodies)):
            raise ArgumentError(
                f"send_many takes many bodies, and got one {type(bodies).__name__}. Use send."
            )
        if dedup is not None and not callable(dedup):
            raise ConfigError(
                "One dedup id would let only the first body through. Give a function of the body."
            )
        return Bulk(self._wiring.producer, pack, lambda _, id: id, self._wiring)


def _traced(attributes: sqs.Attributes, carrier: dict[str, str]) -> sqs.Attributes:
    """Add the trace's attributes, if that leaves room for one more.

    A dead letter's reason or a large payload's marker may need that last place.
    """
    added = {name: sqs.Attribute("String", value) for name, value in carrier.items() if value}
    return (
        {**added, **attributes} if len(added) + len(attributes) < sqs.MAX_ATTRIBUTES else attributes
    )


def spec_of(
    name: str,
    dead_letters: str | None,
    visibility: Duration | None,
    concurrency: int | None,
    weight: float,
    priority: int,
    on_failure: str,
) -> QueueSpec:
    if dead_letters == name:
        raise ConfigError(f'Queue "{name}" cannot be its own dead-letter queue.')
    if not isinstance(weight, int | float) or not 0 < weight < math.inf:
        raise ConfigError(f"weight={weight!r} must be a number above 0.")
    if type(priority) is not int:
        raise ConfigError(f"priority={priority!r} must be a whole number. The highest goes first.")
    if on_failure not in ("dead_letter", "block"):
        raise ConfigError(f'on_failure={on_failure!r} must be "dead_letter" or "block".')
    if on_failure == "block" and dead_letters:
        raise ConfigError('on_failure="block" dead-letters nothing, so leave dead_letters out.')
    if visibility is not None:
        visibility = checks.seconds("visibility", visibility, least=1, most=sqs.MAX_VISIBILITY)
    return QueueSpec(
        name=checks.queue_name(name),
        dead_letters=None if dead_letters is None else checks.queue_name(dead_letters),
        visibility=None if visibility is None else math.ceil(visibility),
        concurrency=None if concurrency is None else checks.count("concurrency", concurrency),
        weight=weight,
        priority=priority,
        blocks=on_failure == "block",
    )
