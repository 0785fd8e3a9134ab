"""Django's `TaskResult`, from what Suisha knows of a job."""

import builtins
import json
import re
from datetime import datetime
from typing import Any

from django.conf import settings
from django.utils import timezone

from .._core.records import FINISHED, Attempt, JobRecord
from ._tasks import base, normalize_json

_OWN = {
    *("SuishaError", "ArgumentError", "ConfigError", "BrokerError", "EnqueueError", "StoreError"),
    *("JobCancelled", "JobFailed", "JobTimeout", "Reject"),
}
"""The names of Suisha's public errors that can end an attempt."""

_STATUSES = {
    "processing": "RUNNING",
    "success": "SUCCESSFUL",
    "failed": "FAILED",
    "cancelled": "FAILED",
}
_TIMES = ("enqueued_at", "started_at", "finished_at", "last_attempted_at")
NOT_JSON = "The task ran, but what it returned is not JSON."
"""Starts the reason of the `Reject` that rules out a retry. Django is shown a `TypeError`."""


def plain(value: object) -> Any:
    """Return the value after a round trip through JSON, or raise `TypeError` or `ValueError`."""
    return json.loads(json.dumps(normalize_json(value), allow_nan=False))


def result_of(task: Any, id: str, args: object, kwargs: object, **known: Any) -> Any:
    times = {name: _as_djangos(known.pop(name, None)) for name in _TIMES}
    fields: dict[str, Any] = times | {
        "status": base.TaskResultStatus.READY,
        "errors": [],
        "worker_ids": [],
    }
    return base.TaskResult(
        task=task, id=id, args=args, kwargs=kwargs, backend=task.backend, **fields | known
    )


def _as_djangos(time: datetime | None) -> datetime | None:
    """Return the time in Django's form, which is naive without USE_TZ, so that they compare."""
    if time and timezone.is_aware(time) and not settings.USE_TZ:
        return time.astimezone().replace(tzinfo=None)
    return time


def amend(result: Any, **fields: Any) -> None:
    """Set fields on a frozen `TaskResult`, in the way that Django's own backends do."""
    for name, value in fields.items():
        object.__setattr__(result, name, value)


def from_record(task: Any, record: JobRecord) -> Any:
    """Return a record as a `TaskResult`. Arguments too long for the record are left out."""
    given = record.arguments if isinstance(record.arguments, dict) else {}
    attempts, errors = record.attempts, [_error_of(each) for each in record.attempts if each.error]
    if record.status == "cancelled":
        errors.append(task_error("suisha.JobCancelled", "The job was cancelled."))
    elif record.status == "failed" and not errors:
        errors.append(task_error("suisha.JobFailed", record.error or ""))
    result = result_of(
        task,
        record.id,
        given.get("args", []),
        given.get("kwargs", {}),
        status=base.TaskResultStatus(_STATUSES.get(record.status, "READY")),
        enqueued_at=record.created_at,
        started_at=attempts[0].started_at if attempts else None,
        last_attempted_at=attempts[-1].started_at if attempts else None,
        finished_at=record.updated_at if record.status in FINISHED else None,
        errors=errors,
        worker_ids=[attempt.worker for attempt in attempts],
    )
    amend(result, _return_value=record.result)
    return result


def _error_of(attempt: Attempt) -> Any:
    """Return an attempt's `TaskError`. The class's module is recovered from the traceback."""
    name, _, words = (attempt.error or "").partition(": ")
    text = attempt.traceback or attempt.error or ""
    if words.startswith(NOT_JSON):
        return task_error("builtins.TypeError", text)
    paths = re.findall(rf"^(?:  \| )?((?:[\w<>]+\.)+{re.escape(name)})(?::|$)", text, re.MULTILINE)
    guesses = [f"builtins.{name}"] * hasattr(builtins, name) + [f"suisha.{name}"] * (name in _OWN)
    return task_error([*paths[-1:], *guesses, "builtins.Exception"][0], text)


def task_error(path: str, traceback: str) -> Any:
    return base.TaskError(exception_class_path=path, traceback=traceback)
