"""Lays out what happened to a job, and the steps of a workflow."""

from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple

from .._core.records import FINISHED, Attempt, JobRecord, StepRecord

_ENDINGS = {
    "success": "succeeded",
    "retrying": "failed",
    "failed": "failed for good",
    "processing": "is running",
    "scheduled": "snoozed",
    "queued": "was handed back",
    "lost": "was lost with its worker",
    "cancelled": "was stopped",
}
_THINNEST = 0.8


class Event(NamedTuple):
    time: datetime
    tone: str
    title: str
    words: str = ""
    error: str | None = None
    attempt: Attempt | None = None


class Bar(NamedTuple):
    """A step's place in the workflow's time, in hundredths."""

    step: StepRecord
    start: float
    width: float
    seconds: float


def events(job: JobRecord) -> list[Event]:
    """Returns them with the latest first."""
    found = [_attempt(job, each) for each in job.attempts]
    last = job.attempts[-1] if job.attempts else None
    if job.cancelled_at:
        words = {"success": "too late to stop it", "processing": "and it has not stopped yet"}
        title = "Cancelled" if job.status == "cancelled" else "Told to stop"
        found.append(Event(job.cancelled_at, "cancelled", title, words.get(job.status, "")))
    elif job.cancelling:
        found.append(Event(job.updated_at, "cancelled", "Told to stop"))
    elif job.status == "queued" and last and last.outcome in ("failed", "cancelled"):
        found.append(Event(job.updated_at, "queued", "Sent again", "by a retry or a redrive"))
    elif _has_more_to_say(job, last):
        found.append(Event(job.updated_at, job.status, job.status.capitalize(), error=job.error))
    found.sort(key=lambda event: event.time, reverse=True)
    coming = [Event(job.due_at, "scheduled", "Due")] if job.due_at else []
    return [*coming, *found, Event(job.created_at, "queued", "Enqueued")]


def bars(steps: Sequence[StepRecord], job: JobRecord, now: float) -> list[Bar]:
    end = job.updated_at.timestamp() if job.status in FINISHED else now
    spans = [
        (s.started_at.timestamp(), s.ended_at.timestamp() if s.ended_at else end) for s in steps
    ]
    first = min((began for began, _ in spans), default=0)
    scale = 100 / max([0.001, *(ended - first for _, ended in spans)])
    return [
        Bar(
            step,
            min((began - first) * scale, 100 - _THINNEST),
            max((ended - began) * scale, _THINNEST),
            max(ended - began, 0),
        )
        for step, (began, ended) in zip(steps, spans, strict=True)
    ]


def _attempt(job: JobRecord, attempt: Attempt) -> Event:
    outcome = attempt.outcome
    if outcome == "processing" and (attempt is not job.attempts[-1] or job.status != outcome):
        outcome = "lost"  # Something else has happened since, and nothing closed this one.
    is_pause = job.is_workflow and outcome == "scheduled"
    words = "stopped to wait" if is_pause else _ENDINGS.get(outcome, outcome)
    title = f"{'Run' if job.is_workflow else 'Attempt'} {attempt.number}"
    return Event(attempt.started_at, outcome, title, words, attempt.error, attempt)


def _has_more_to_say(job: JobRecord, last: Attempt | None) -> bool:
    """Whether its status came about without a run, as when it expired or could not be read."""
    if job.error:
        return not (last and last.error == job.error)
    return job.status in FINISHED and not (last and last.outcome == job.status)
