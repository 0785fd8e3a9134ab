"""Writes and reads the body of a plain message, which is one that is not a job."""

import typing
from collections.abc import Callable, Sequence
from typing import Any

from ..._core import sqs
from ..._core.errors import ArgumentError, ConfigError
from ..._core.message import Message
from .. import text
from . import annotations, codec, fidelity
from .codec import BAD_VALUE, Own

Reader = Callable[[str], Sequence[Any]]
"""Decodes a body into one value, or one for each S3 record. It raises `ArgumentError` if the body
does not fit."""


def write(value: object, own: Own = None) -> str:
    if isinstance(value, bytes | bytearray | memoryview):
        raise ArgumentError("SQS carries text, not bytes. Decode them, or encode them as base64.")
    if isinstance(value, Message):
        raise ArgumentError("To pass a Message on, send its body or its value.")
    if not isinstance(value, str) or (own and own.kind_of(value)):
        try:
            return text.checked(text.escaped(fidelity.untyped_json(value, own)))
        except BAD_VALUE as error:
            raise ArgumentError(f"The body cannot be sent: {codec.explain(error)}.") from None
    if not value:
        raise ArgumentError("The body is empty, which SQS does not allow.")
    if bad := sqs.FORBIDDEN_CHARACTER.search(value):
        raise ArgumentError(
            f"The body has U+{ord(bad[0]):04X} at position {bad.start():,}, which SQS forbids. "
            "Send it inside JSON, or as base64."
        )
    return str.__str__(value)


def reader(annotation: Any, own: Own = None) -> Reader:
    if annotation is str:
        return lambda body: (body,)
    if annotation is bytes:
        return lambda body: (body.encode(),)
    decode = _decoder(annotation, own)

    def read(body: str) -> Sequence[Any]:
        try:
            return decode(body)
        except BAD_VALUE as error:
            wanted = annotations.show(annotation)
            raise ArgumentError(f"The body is no {wanted}: {codec.explain(error)}.") from None

    return read


def _decoder(annotation: Any, own: Own) -> Reader:
    """A `str` with constraints is read as plain text too, and not as JSON."""
    if annotations.bare(annotation) is str:
        decode_text = _json(annotation, own)
        return lambda body: (decode_text(text.dump(body)),)
    decode = _json_decoder(annotation, own)
    return lambda body: decode(text.checked(body))


def _json_decoder(annotation: Any, own: Own) -> Reader:
    if _is_aws_event(typing.get_origin(annotation) or annotation):
        from . import events

        return events.reader(annotation, lambda detail: _json(detail, own))
    decode = _json(annotation, own)
    return lambda body: (decode(body),)


def _json(annotation: Any, own: Own) -> Callable[[Any], Any]:
    for part in annotations.parts(annotation, own or ()):
        if part is Message:
            raise ConfigError(
                "Message cannot stand here. For a list of them, give the consumer batch=...; "
                "give a stream the value's own type."
            )
        if _is_aws_event(part):
            raise ConfigError(
                f"{part.__name__} cannot stand inside another type. For several kinds of event, "
                "write EventBridgeEvent[A | B]."
            )
    return codec.for_type(annotation, own, round_trip=False).decode


def _is_aws_event(part: Any) -> bool:
    """Checks without importing `suisha.aws`, which would slow down most cold starts for nothing."""
    return isinstance(part, type) and part.__module__ == "suisha.aws"
