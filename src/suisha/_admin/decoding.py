"""What the store holds, as users see it.

A later version may write what this one cannot read. Whatever can be read is still shown, so that
one such record never fails a listing.
"""

import contextlib
from datetime import datetime
from typing import Any, TypeVar

import msgspec
from msgspec import Raw, Struct

from .._core.errors import ArgumentError
from .._core.outcomes import UNKNOWN_TO_ALL
from .._core.records import Attempt, JobRecord, Progress, WorkerRecord
from .._stores import entries
from .._stores.entries import AttemptEntry, Detail, Head, bucket_in
from .._stores.protocol import Stored
from .._wire import text
from .._wire.envelope import moment

S = TypeVar("S", bound=Struct)


def head_in(stored: Stored) -> Head:
    if not stored.head:
        return Head(stored.time / 1e6)
    try:
        return msgspec.json.decode(stored.head, type=Head)
    except ValueError:
        head = _salvaged(stored.head, Head(stored.time / 1e6))
        head.altered = True  # A job that was rebuilt from it would lack the unread part.
        return head


def detail_in(stored: Stored) -> Detail:
    try:
        return msgspec.json.decode(stored.detail or "{}", type=Detail)
    except ValueError:
        detail = _salvaged(stored.detail, Detail())
        detail.no_result = "This version of Suisha cannot read its record."
        return detail


def is_purged(stored: Stored) -> bool:
    """Whether only a purge marked it as cancelled, so that workers would still run its message."""
    by_hand = entries.rank("cancelled", entries.generation_in(stored.rank))
    return bucket_in(stored.bucket).status == "cancelled" and stored.rank < by_hand


def is_cancelled_by_hand(stored: Stored) -> bool:
    return bucket_in(stored.bucket).status == "cancelled" and not is_purged(stored)


def was_unknown(stored: Stored) -> bool:
    """Whether it was dead-lettered unread, after waiting for a newer worker."""
    has_failed = bucket_in(stored.bucket).status == "failed"
    return has_failed and (detail_in(stored).error or "").endswith(UNKNOWN_TO_ALL)


def open_attempt(stored: Stored) -> Attempt | None:
    """Returns the last attempt if nothing has said that it ended."""
    last = _attempt(stored.attempts[-1], moment(0)) if stored.attempts else None
    return last if last and last.outcome == "processing" else None


def record(id: str, stored: Stored) -> JobRecord:
    status, queue, name = bucket_in(stored.bucket)
    head, detail, updated_at = head_in(stored), detail_in(stored), moment(stored.time / 1e6)
    is_cut = len(head.arguments or "") >= entries.MAX_ARGUMENTS
    return JobRecord(
        id=id,
        name=name,
        queue=queue,
        status=status,
        is_job=head.is_job,
        arguments=head.arguments if is_cut else _value(head.arguments),
        caller=head.caller or None,
        attempts=[_attempt(json, updated_at) for json in stored.attempts],
        progress=detail.progress and Progress(fraction=detail.progress[0], note=detail.progress[1]),
        result=_value(detail.result),
        error=detail.error or None,
        created_at=_moment(head.created) or updated_at,
        updated_at=updated_at,
        due_at=_moment(detail.due),
        cursor=f"{stored.time}:{id}",
        is_workflow=head.is_workflow,
        waiting_for=detail.waiting_for or None,
        parent=head.parent and head.parent[0],
        group=head.group,
    )


def worker(id: str, description: str) -> WorkerRecord:
    try:
        return msgspec.json.decode(description, type=WorkerRecord)
    except ValueError:
        blank = WorkerRecord(
            id=id,
            host=id,
            pid=0,
            queues=[],
            concurrency=0,
            started_at=moment(0),
            busy=0,
            running=[],
        )
        return _salvaged(description, blank)


def _attempt(json: str, updated_at: datetime) -> Attempt:
    try:
        entry = msgspec.json.decode(json, type=AttemptEntry)
    except ValueError:
        entry = _salvaged(json, AttemptEntry(0, 0, "", outcome="unreadable"))
    return Attempt(
        number=entry.number,
        started_at=_moment(entry.began) or updated_at,
        ended_at=_moment(entry.ended),
        worker=entry.worker,
        outcome=entry.outcome,
        error=entry.error or None,
        traceback=entry.traceback or None,
    )


def _salvaged(json: str, blank: S) -> S:
    """Fills `blank` with each field of the JSON that has the type that this version expects."""
    given: dict[str, Raw] = {}
    with contextlib.suppress(ValueError):
        given = msgspec.json.decode(json, type=dict[str, Raw])
    readable = {}
    for field in msgspec.structs.fields(blank):
        with contextlib.suppress(KeyError, ValueError):
            readable[field.name] = msgspec.json.decode(given[field.name], type=field.type)
    return msgspec.structs.replace(blank, **readable)


def _moment(timestamp: float | None) -> datetime | None:
    with contextlib.suppress(OverflowError):
        return moment(timestamp) if timestamp else None
    return None


def _value(json: str | None) -> Any:
    with contextlib.suppress(ValueError, ArgumentError):
        return msgspec.json.decode(text.checked(json or "null"))
    return json
