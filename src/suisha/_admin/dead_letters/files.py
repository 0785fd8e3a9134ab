"""A dead letter as a line of an export. docs/formats.md specifies it."""

import base64
import os
from typing import Any

import msgspec
from msgspec import Struct

from ..._core import checks, sqs
from ..._core.errors import ArgumentError
from ..._core.sqs import Attribute, Delivery, Outgoing
from ..._wire import attributes, text
from ..._wire.values import bodies
from .letters import letter_of


class _FiledAttribute(Struct):
    type: str
    value: str


class _Filed(Struct):
    body: str
    attributes: dict[str, _FiledAttribute] = {}
    group: str | None = None


def to_line(delivery: Delivery) -> str:
    """Formats a dead letter for export, as docs/formats.md specifies."""
    letter = letter_of(delivery)
    typed = {name: {"type": a.type, "value": a.value} for name, a in delivery.attributes.items()}
    fields: dict[str, Any] = {**msgspec.structs.asdict(letter), "attributes": typed}
    del fields["consumer"]
    if letter.arguments is None:
        del fields["arguments"]
    return text.dump(fields)


def from_line(line: str, address: str) -> Outgoing:
    filed = msgspec.json.decode(text.checked(line), type=_Filed)
    typed = {
        name: Attribute(
            a.type,
            base64.b64decode(a.value, validate=True) if a.type.startswith("Binary") else a.value,
        )
        for name, a in filed.attributes.items()
    }
    attributes.encode({name: each.value for name, each in typed.items()})
    message = Outgoing(bodies.write(filed.body), typed, group=filed.group)
    if filed.group is not None or sqs.is_fifo(address):
        checks.sqs_id("group", filed.group or "")
    if message.size > sqs.MAX_BYTES:
        raise ArgumentError(f"The message is over {sqs.MAX_BYTES:,} bytes.")
    message.dedup = os.urandom(16).hex() if sqs.is_fifo(address) else None
    return message
