"""A delivery, as handlers see it."""

from decimal import Decimal

from .._core.message import AttributeValue, Message
from .._core.sqs import Attribute, Delivery
from .envelope import moment


def message_of(delivery: Delivery) -> Message[str]:
    return Message(
        value=delivery.body,
        id=delivery.id,
        body=delivery.body,
        raw_body=delivery.body,
        attributes={name: plain(value) for name, value in delivery.attributes.items()},
        group=delivery.group,
        dedup=delivery.dedup,
        receive_count=delivery.receive_count,
        sent_at=moment(delivery.sent_at),
    )


def plain(attribute: Attribute) -> AttributeValue:
    if isinstance(attribute.value, str) and attribute.type.startswith("Number"):
        return Decimal(attribute.value)
    return attribute.value
