"""Writes a submission as a row of the outbox, and reads it back. docs/formats.md specifies it."""

import hashlib
import json
from typing import NamedTuple

import msgspec
from msgspec import Struct

from .._core import sqs
from .._core.errors import BrokerError
from .._producer.submission import Submission

VERSION = 1


class Row(NamedTuple):
    """What an enqueue inserts."""

    app: str
    fifo_group: str | None
    size: int
    message: str


class _Attribute(Struct, array_like=True):
    type: str
    text: str | None
    data: bytes | None


class _Message(Struct, omit_defaults=True):
    v: int
    queue: str
    address: str
    body: str
    attributes: dict[str, _Attribute] = {}
    group: str | None = None
    dedup: str | None = None
    due: float | None = None
    job_id: str = ""
    job_name: str = ""
    head: str = ""
    unique: str | None = None
    is_remote: bool = False
    coalesces: bool = False


class _Versioned(Struct):
    v: int


_encode = msgspec.json.Encoder().encode
_decode = msgspec.json.Decoder(_Message).decode


def write(app: str, submission: Submission, now: float) -> Row:
    """The text is ASCII, so it survives whatever character set the database has."""
    outgoing, wait = submission.message, submission.wait or submission.message.delay
    message = _Message(
        VERSION,
        submission.queue,
        submission.address,
        outgoing.body,
        {name: _stored(each) for name, each in outgoing.attributes.items()},
        outgoing.group,
        outgoing.dedup,
        now + wait if wait else None,
        submission.job_id,
        submission.job_name,
        submission.head,
        submission.unique,
        submission.is_remote,
        submission.coalesces,
    )
    if not (text := _encode(message).decode()).isascii():
        text = json.dumps(msgspec.to_builtins(message), separators=(",", ":"))
    # A digest compares alike under every collation.
    key = f"{app}\n{submission.address}\n{outgoing.group}".encode() if outgoing.dedup else None
    return Row(app, (key and hashlib.sha256(key).hexdigest()[:32]) or None, len(text), text)


def read(text: str, now: float) -> Submission | BrokerError:
    """A delay counts from the enqueue, so only what is left of it applies."""
    try:
        message = _decode(text)
        if message.v > VERSION:
            raise ValueError
    except ValueError as error:
        return BrokerError(_why_unreadable(text, error))
    attributes = {
        name: sqs.Attribute(each.type, each.data or each.text or "")
        for name, each in message.attributes.items()
    }
    due = max(message.due or now, now)
    outgoing = sqs.Outgoing(
        message.body, attributes, sqs.delay_until(due, now), message.group, message.dedup
    )
    return Submission(
        message.queue,
        message.address,
        outgoing,
        message.job_id,
        message.job_name,
        due - now,
        message.head,
        message.unique,
        is_remote=message.is_remote,
        coalesces=message.coalesces,
    )


def _stored(attribute: sqs.Attribute) -> _Attribute:
    if isinstance(attribute.value, bytes):
        return _Attribute(attribute.type, None, attribute.value)
    return _Attribute(attribute.type, attribute.value, None)


def _why_unreadable(text: str, error: ValueError) -> str:
    try:
        version = msgspec.json.decode(text, type=_Versioned).v
    except ValueError:
        version = VERSION
    if version > VERSION:
        return f"The row has format {version}, which needs a newer Suisha."
    return f"The row cannot be read: {error}."
