"""Converts between SQS's JSON and Suisha's own types."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Annotated

import msgspec
from msgspec import Struct
from msgspec.structs import astuple

from .._core.errors import BrokerError
from .._core.sqs import NO_ATTRIBUTES, Attribute, Delivery, Depth, Outgoing, QueueInfo
from .._transport.refusals import classify

SYSTEM_ATTRIBUTES = (
    "ApproximateReceiveCount",
    "SentTimestamp",
    "MessageGroupId",
    "MessageDeduplicationId",
    "DeadLetterQueueSourceArn",
    "AWSTraceHeader",
)
_ENTRY_IDS = tuple("0123456789")
_Number = Annotated[int, msgspec.Meta(ge=-(2**53), le=2**53)]
"""A larger one would overflow in later arithmetic."""


class _Shape(Struct, rename="pascal", omit_defaults=True, gc=False):
    pass


class _Attribute(_Shape):
    data_type: str
    string_value: str | None = None
    binary_value: bytes | None = None


class _Send(_Shape):
    id: str
    message_body: str
    delay_seconds: int = 0
    message_group_id: str | None = None
    message_deduplication_id: str | None = None
    message_attributes: dict[str, _Attribute] | None = None
    message_system_attributes: dict[str, _Attribute] | None = None


class _Receipt(_Shape):
    id: str
    receipt_handle: str
    visibility_timeout: int | None = None


class _System(_Shape):
    approximate_receive_count: _Number = 1
    sent_timestamp: _Number = 0
    message_group_id: str | None = None
    message_deduplication_id: str | None = None
    dead_letter_queue_source_arn: str | None = None
    trace_header: str | None = msgspec.field(default=None, name="AWSTraceHeader")


class _Received(_Shape):
    message_id: str
    receipt_handle: str
    body: str = ""
    attributes: _System = msgspec.field(default_factory=_System)
    message_attributes: dict[str, _Attribute] | None = None


class _Result(_Shape):
    id: str
    message_id: str = ""
    code: str = ""
    message: str | None = None
    sender_fault: bool = False


class _Settings(_Shape):
    visibility_timeout: _Number
    message_retention_period: _Number
    maximum_message_size: _Number
    redrive_policy: str = ""


class _Redrive(Struct, rename="camel"):
    dead_letter_target_arn: str | None = None
    max_receive_count: _Number | None = None


class _Counts(_Shape):
    approximate_number_of_messages: _Number
    approximate_number_of_messages_not_visible: _Number
    approximate_number_of_messages_delayed: _Number


class Reply(_Shape):
    """The reply to any action. SQS leaves empty lists out."""

    messages: list[_Received] | None = None
    successful: list[_Result] | None = None
    failed: list[_Result] | None = None
    queue_url: str = ""
    queue_urls: list[str] | None = None
    next_token: str | None = None
    attributes: dict[str, str] = {}


decode_reply = msgspec.json.Decoder(Reply, strict=False).decode


def send_entries(messages: Sequence[Outgoing]) -> list[_Send]:
    return [
        _Send(
            id,
            m.body,
            m.delay,
            m.group,
            m.dedup,
            _attributes(m) if m.attributes else None,
            {"AWSTraceHeader": _Attribute("String", m.trace_header)} if m.trace_header else None,
        )
        for id, m in zip(_ENTRY_IDS, messages, strict=False)
    ]


def delete_entries(receipts: Sequence[str]) -> list[_Receipt]:
    return list(map(_Receipt, _ENTRY_IDS, receipts))


def change_entries(changes: Sequence[tuple[str, int]]) -> list[_Receipt]:
    return [_Receipt(id, *change) for id, change in zip(_ENTRY_IDS, changes, strict=False)]


def results(reply: Reply, count: int) -> list[str | BrokerError]:
    """Return each entry's message id or error. One that the reply leaves out counts as failed."""
    by_id: dict[str, str | BrokerError] = {r.id: r.message_id for r in reply.successful or ()}
    for r in reply.failed or ():
        by_id[r.id] = classify(r.code, r.message or "", servers_fault=not r.sender_fault)
    return [
        by_id[id]
        if id in by_id
        else BrokerError("The reply left an entry out.", transient=True, maybe_applied=True)
        for id in _ENTRY_IDS[:count]
    ]


def deliveries(reply: Reply) -> list[Delivery]:
    return [
        Delivery(
            m.message_id,
            m.receipt_handle,
            m.body,
            (system := m.attributes).approximate_receive_count,
            system.sent_timestamp / 1000,
            {name: _attribute(value) for name, value in m.message_attributes.items()}
            if m.message_attributes
            else NO_ATTRIBUTES,
            system.message_group_id,
            system.message_deduplication_id,
            system.dead_letter_queue_source_arn,
            system.trace_header,
        )
        for m in reply.messages or ()
    ]


def queue_info(attributes: dict[str, str]) -> QueueInfo:
    with _reading_attributes():
        settings = msgspec.convert(attributes, _Settings, strict=False)
        text = settings.redrive_policy
        policy = msgspec.json.decode(text, type=_Redrive, strict=False) if text else _Redrive()
    return QueueInfo(
        visibility=settings.visibility_timeout,
        retention=settings.message_retention_period,
        max_bytes=settings.maximum_message_size,
        dead_letters=policy.dead_letter_target_arn,
        max_receives=policy.max_receive_count,
    )


def depth(attributes: dict[str, str]) -> Depth:
    with _reading_attributes():
        return Depth(*astuple(msgspec.convert(attributes, _Counts, strict=False)))


@contextlib.contextmanager
def _reading_attributes() -> Iterator[None]:
    try:
        yield
    except (ValueError, RecursionError) as error:
        raise BrokerError(
            f"The server did not give a queue's attributes as SQS does: {error}.", transient=True
        ) from None


def queue_attributes(info: QueueInfo, dead_letter_arn: str | None) -> dict[str, str]:
    attributes = {
        "VisibilityTimeout": str(info.visibility),
        "MessageRetentionPeriod": str(info.retention),
        "MaximumMessageSize": str(info.max_bytes),
    }
    if dead_letter_arn:
        policy = {"deadLetterTargetArn": dead_letter_arn, "maxReceiveCount": info.max_receives}
        attributes["RedrivePolicy"] = msgspec.json.encode(policy).decode()
    return attributes


def _attributes(message: Outgoing) -> dict[str, _Attribute]:
    return {
        name: _Attribute(a.type, a.value)
        if isinstance(a.value, str)
        else _Attribute(a.type, None, a.value)
        for name, a in message.attributes.items()
    }


def _attribute(shape: _Attribute) -> Attribute:
    if shape.data_type.startswith("Binary"):
        return Attribute(shape.data_type, shape.binary_value or b"")
    return Attribute(shape.data_type, shape.string_value or "")
