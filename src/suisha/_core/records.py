"""What the store knows, as users see it."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Status = Literal["queued", "scheduled", "processing", "retrying", "success", "failed", "cancelled"]
FINISHED = ("success", "failed", "cancelled")


class Attempt(Struct, frozen=True, kw_only=True):
    """One run. Its `outcome` is a status, or `lost` if its worker died."""

    number: int
    started_at: datetime
    ended_at: datetime | None
    worker: str
    outcome: str
    error: str | None
    traceback: str | None


class Progress(Struct, frozen=True, kw_only=True):
    fraction: float
    note: str


class JobRecord(Struct, frozen=True, kw_only=True):
    """A job, or a consumed message."""

    id: str
    name: str
    queue: str
    status: Status
    is_job: bool
    """False for a consumed message."""
    arguments: Any
    """A job's by name, or a message's body; as text where that is not JSON, or was cut."""
    caller: str | None
    attempts: list[Attempt]
    progress: Progress | None
    result: Any
    error: str | None
    """Why it is retrying, or has failed."""
    created_at: datetime
    updated_at: datetime
    due_at: datetime | None
    cursor: str
    """Its place in a listing, for `after`."""


class HistoryPoint(Struct, frozen=True, kw_only=True):
    """The runs that ended in one minute or hour. The times are means, in seconds."""

    time: datetime
    success: int
    retrying: int
    failed: int
    waiting_time: float | None
    run_time: float | None


class RunningJob(Struct, frozen=True, kw_only=True):
    id: str
    name: str
    queue: str
    started_at: datetime


class WorkerRecord(Struct, frozen=True, kw_only=True):
    id: str
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    started_at: datetime
    busy: int
    running: list[RunningJob]
    """The first hundred of the `busy`."""
