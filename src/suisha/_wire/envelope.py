"""Reads and writes the body of a job's message. docs/formats.md specifies it."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Annotated, Any, ClassVar

import msgspec
from msgspec import Meta, Raw, Struct
from msgspec.structs import asdict

from .._core.errors import ArgumentError
from .._core.sqs import TIME_SLACK, Attribute
from . import text

VERSION = 1
WITH_NEEDS = 2
"""The latest version, which lists features. A worker that lacks one of them lets the job wait."""
EXPIRES, COALESCED, WORKFLOW, CHILD = "expires", "coalesced", "workflow", "child"
ENCRYPTED = "encrypted"
NEEDS_ATTRIBUTES = {"suisha.v": Attribute("Number", str(WITH_NEEDS))}
"""The first release takes a message with an attribute to be more than its record shows. So its
tools redrive the real letter, and do not rebuild one that has no `needs`."""

_EPOCH = datetime.fromtimestamp(0, UTC)
_Name = Annotated[str, Meta(min_length=1)]
_Count = Annotated[int, Meta(ge=0, le=2**31)]
_Time = Annotated[datetime, Meta(tz=True)]


class Round(Struct, frozen=True, gc=False):
    """The children that a workflow's step has sealed together. A retry seals another round."""

    step: str
    id: str
    number: _Count
    total: _Count
    window: _Count
    """0 means no limit."""
    generation: _Count
    """The workflow's, when it sealed them."""


class Parent(Struct, frozen=True, gc=False):
    """Where a workflow's child reports its ending."""

    id: _Name
    round: Round
    slot: _Count
    """Its place in the round."""
    index: _Count
    """Its place among the step's results."""

    @property
    def place(self) -> tuple[str, str, int]:
        """What is the same in every round."""
        return self.id, self.round.step, self.index


class Coalesced(Struct, frozen=True, omit_defaults=True, gc=False):
    """How calls of one key join a job that has not started."""

    key: Annotated[str, Meta(pattern="^unique:[0-9a-f]{32}$")]
    debounce: float = 0
    debounce_max: float = 0


class Extras(Struct, frozen=True, gc=False):
    """What Suisha adds to the format, under the key "suisha"."""

    v: int = VERSION
    due: _Time | None = None
    generation: _Count = 0
    headers: dict[str, str] | None = None
    waiting_since: _Time | None = None
    trace: dict[str, str] | None = None
    tick: _Time | None = None
    error: Any = None
    unique: Annotated[str, Meta(pattern="^unique:[0-9a-f]{32}$")] | None = None
    exact: dict[str, Any] | None = None
    limited_since: _Time | None = None
    needs: Sequence[str] = ()
    parent: Parent | None = None
    wake: bool = False
    """The workflow has begun, so this message must not begin it again."""
    expires: _Time | None = None
    coalesced: Coalesced | None = None
    sealed: str | None = None
    """The payload, the headers and `exact`, encrypted."""


class _Versioned(Struct):
    v: int = VERSION
    waiting_since: _Time | None = None


_NO_EXTRAS = Extras()


class Envelope(Struct, gc=False):
    """The part of a job's body that a worker needs in order to run it.

    Another library's message is read into a subclass, which overrides what differs.
    """

    is_foreign: ClassVar[bool] = False
    id: _Name
    type: _Name
    payload: str | None = None
    retry_count: _Count | None = None
    suisha: Extras | None = None
    caller: Any = None

    @property
    def extras(self) -> Extras:
        return self.suisha or _NO_EXTRAS

    @property
    def last_error(self) -> str | None:
        return str(self.extras.error) if self.extras.error else None

    @property
    def is_of_workflow(self) -> bool:
        """Whether it is a workflow's own message, or that of a job which a workflow has started."""
        return bool(self.extras.parent) or WORKFLOW in self.extras.needs

    @property
    def lineage(self) -> str:
        """What all the copies of this message share, and no other message has."""
        return self.id

    def rewritten(self, body: str, now: float, keys: Mapping[str, object], **extras: object) -> str:
        """Return the body with some keys changed and the rest intact. None removes an extra."""
        return rewrite(body, now, keys, **extras)


class _Created(Struct):
    created_at: _Time


class _NewerEnvelope(Struct):
    id: _Name
    type: _Name
    suisha: _Versioned


_decode = msgspec.json.Decoder(Envelope).decode
_decode_keys = msgspec.json.Decoder(dict[str, Raw]).decode


def new_id(now: float) -> str:
    """Return a version 7 UUID. Ids that sort by time keep a store's indexes cheap."""
    time, noise = f"{int(now * 1000):012x}", os.urandom(10).hex()
    variant = "89ab"[int(noise[3], 16) & 3]
    return f"{time[:8]}-{time[8:]}-7{noise[:3]}-{variant}{noise[4:7]}-{noise[7:19]}"


def is_recent(id: str, now: float) -> bool:
    """Return whether `new_id` could have made this id within a few seconds of now."""
    return new_id(now - 5) < id < new_id(now + 5)


def write(
    id: str, name: str, payload: str, caller: str, now: float, extras: Extras | None = None
) -> str:
    created = moment(now)
    body: dict[str, Any] = {
        "id": id,
        "type": name,
        "payload": payload,
        "status": "queued",
        "retry_count": 0,
        "caller": caller,
        "created_at": created,
        "updated_at": created,
    }
    if extras:
        body["suisha"] = {key: value for key, value in asdict(extras).items() if value}
        if extras.needs:
            body["suisha"]["v"] = WITH_NEEDS
    return text.dump(body)


def read(body: str) -> Envelope:
    body = text.checked(body)
    try:
        return _decode(body)
    except ValueError as error:
        if newer := _read_newer(body):
            return newer
        raise ArgumentError(f"The body is not a job: {error}.") from None


def rewrite(body: str, now: float, keys: Mapping[str, object], **extras: object) -> str:
    old = _decode_keys(text.checked(body))
    old_extras = msgspec.json.decode(old.get("suisha", b"null"), type=dict[str, Raw] | None)
    changed = _changed(old_extras or {}, **extras)
    return text.dump({**old, **keys, "updated_at": moment(now), "suisha": changed})


def afresh(job: Envelope, now: float) -> dict[str, None]:
    """Return the extras to remove from a job that starts over. It never becomes due any sooner."""
    is_early = job.extras.due and job.extras.due.timestamp() > now + TIME_SLACK
    return dict.fromkeys(["waiting_since", "limited_since", "expires", *["due"] * (not is_early)])


def created_at(body: str) -> datetime | None:
    """Return when the job was first enqueued, which its later copies keep."""
    try:
        return msgspec.json.decode(body, type=_Created).created_at
    except ValueError:
        return None


def moment(timestamp: float) -> datetime:
    """Return a timestamp as a datetime.

    Addition gives a real one even if a test fakes the class.
    """
    return _EPOCH + timedelta(0, timestamp)


def _changed(old: Mapping[str, object], **changes: object) -> dict[str, object]:
    merged = {"v": VERSION, **old, **changes}
    return {key: value for key, value in merged.items() if value is not None}


def _read_newer(body: str) -> Envelope | None:
    """Read enough of a job in a later format to keep it waiting for a worker that knows it."""
    try:
        job = msgspec.json.decode(body, type=_NewerEnvelope)
    except ValueError:
        return None
    extras = Extras(job.suisha.v, waiting_since=job.suisha.waiting_since, needs=["a later format"])
    return Envelope(job.id, job.type, suisha=extras) if extras.v > VERSION else None
