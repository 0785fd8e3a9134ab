"""Reads a Celery task from the envelope that kombu sends to SQS, without Celery.

A task's body is opened only if it is plain JSON, so nothing here can unpickle.
"""

import base64
import json
from collections.abc import Mapping
from datetime import datetime
from typing import Any, ClassVar

import msgspec
from msgspec.structs import replace

from .envelope import Envelope, Extras

OPAQUE = "(Celery protocol 1)"
"""Stands for a name that is inside a body which only the app's own serializer can read."""
_GENERATION = "suisha_generation"
"""It is a header, since Celery passes those on when a task retries itself."""
_LARGEST_COUNT = 2**31


class Task(Envelope, gc=False):
    """Its `payload` has the arguments as Celery shows them, for people to read."""

    is_foreign: ClassVar[bool] = True
    tag: str = ""

    @property
    def lineage(self) -> str:
        """Programs use a task's id again, so the tag that kombu gives each send stands for it."""
        return self.tag or self.id

    def rewritten(self, body: str, now: float, keys: Mapping[str, object], **extras: object) -> str:
        """Celery's worker ignores the key that this adds, and reads the rest as before."""
        message = json.loads(text_of(body))
        headers = message["headers"] = message.get("headers") or {}
        if (generation := extras.pop("generation", None)) is not None:
            headers[_GENERATION] = generation
            message.pop("suisha", None)
            headers |= {"retries": 0, "eta": None} if "task" in headers else {}
        merged = {**message.get("suisha", {}), **msgspec.to_builtins(extras)}
        message["suisha"] = {key: value for key, value in merged.items() if value is not None}
        return json.dumps(message) if _is_plain(body) else encoded(json.dumps(message))


def read(body: str) -> Task | None:
    """Return the task, or None if the body is anything else."""
    try:
        return _task_in(json.loads(text_of(body)))
    except Exception:  # Any field may hold any JSON, and no message may stop the worker.
        return None


def text_of(body: str) -> str:
    """Return the envelope's JSON, which is in base64 unless `sqs_base64_encoding` is off."""
    return body if _is_plain(body) else base64.b64decode(body).decode()


def encoded(text: str) -> str:
    return base64.b64encode(text.encode()).decode()


def _is_plain(body: str) -> bool:
    return body.lstrip().startswith("{")


def _task_in(message: dict[str, Any]) -> Task:
    properties, headers = message["properties"], message.get("headers") or {}
    fields = headers
    if "task" not in headers:  # Protocol 1 has them in the body.
        fields = _json_body(message) or {"task": OPAQUE, "id": properties["correlation_id"]}
    id, name = _id(fields["id"]), fields["task"]
    if not (id.encode() and name.encode()):
        raise ValueError
    extras = msgspec.convert(message["suisha"], Extras) if "suisha" in message else None
    times = [_time(fields.get("eta")), extras.due if extras else None]
    if due := max(filter(None, times), default=None):
        extras = replace(extras or Extras(), due=min(due, _time(fields.get("expires")) or due))
    if generation := headers.get(_GENERATION):
        extras = replace(extras or Extras(), generation=_count(generation))
    retries = _count(fields.get("retries") or 0)
    tag = ascii(properties.get("delivery_tag", ""))[1:-1]
    return Task(id, name, _shown(message, fields), retries, extras, fields.get("origin"), tag)


def _count(value: Any) -> int:
    return min(max(int(value), 0), _LARGEST_COUNT)


def _id(value: Any) -> str:
    """kombu writes a `UUID` as an object."""
    if isinstance(value, dict):
        digits = value["__value__"]["hex"]
        return "-".join([digits[:8], digits[8:12], digits[12:16], digits[16:20], digits[20:]])
    return "" if value is None else str(value)


def _time(value: Any) -> datetime | None:
    """A time with no zone is left to Celery, whose settings say what it means."""
    try:
        time = value and datetime.fromisoformat(value)
    except (ValueError, TypeError):
        return None
    return time if time and time.tzinfo else None


def _json_body(message: dict[str, Any]) -> Any:
    is_compressed = "compression" in (message.get("headers") or ())
    if message.get("content-type") != "application/json" or is_compressed:
        return None
    is_base64 = message["properties"].get("body_encoding") == "base64"
    return json.loads(base64.b64decode(message["body"]) if is_base64 else message["body"])


def _shown(message: dict[str, Any], fields: dict[str, Any]) -> str:
    """`argsrepr` comes first, because that is how a sender hides a secret."""
    if fields.get("argsrepr") is not None:
        args, kwargs = fields["argsrepr"], fields.get("kwargsrepr")
    elif "args" in fields:
        args, kwargs = fields["args"], fields.get("kwargs")
    else:
        try:
            args, kwargs, _ = _json_body(message)
        except (ValueError, TypeError):
            return "{}"
    return json.dumps({"args": args, "kwargs": kwargs})
