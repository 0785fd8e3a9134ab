"""The records that the admin API reads from the store."""

from datetime import datetime
from typing import Any, Literal

from msgspec import Struct

Status = Literal["queued", "scheduled", "processing", "retrying", "success", "failed", "cancelled"]
FINISHED = ("success", "failed", "cancelled")


class Attempt(Struct, frozen=True, kw_only=True):
    """One run of a job. Its `outcome` is a status, or `lost` if its worker died."""

    number: int
    started_at: datetime
    ended_at: datetime | None
    worker: str
    outcome: str
    error: str | None
    traceback: str | None


class Progress(Struct, frozen=True, kw_only=True):
    """What a job last reported with `context.progress`: a fraction from 0 to 1, and a note."""

    fraction: float
    note: str


class JobRecord(Struct, frozen=True, kw_only=True):
    """What the store knows about one job, or one consumed message."""

    id: str
    name: str
    queue: str
    status: Status
    is_job: bool
    """False for a consumed message."""
    arguments: Any
    """A job's arguments by name, or a message's body. It is text if it is not JSON or was cut."""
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
    """Pass this as `after` to list the jobs that follow this one."""
    is_workflow: bool = False
    waiting_for: str | None = None
    """The step at which a workflow is waiting."""
    parent: str | None = None
    """The id of the workflow that started this job."""


class StepRecord(Struct, frozen=True, kw_only=True):
    """One step of a workflow. One that is waiting has the status `scheduled`."""

    name: str
    kind: Literal["step", "call", "map", "sleep", "wait"]
    status: Status
    error: str | None
    done: int
    """How many of a map's `total` children have ended. Any other step has a total of 1."""
    total: int
    failures: int
    """How many of its attempts have failed, or of its children."""
    started_at: datetime
    ended_at: datetime | None
    due_at: datetime | None
    """When a sleep ends, a wait times out, or the next attempt starts."""
    signal: str | None
    """The name of the signal that a wait is for."""


class HistoryPoint(Struct, frozen=True, kw_only=True):
    """Counts of the runs that ended in one minute or hour. The two times are means, in seconds."""

    time: datetime
    success: int
    retrying: int
    failed: int
    waiting_time: float | None
    run_time: float | None


class RunningJob(Struct, frozen=True, kw_only=True):
    """A job that a worker is running now."""

    id: str
    name: str
    queue: str
    started_at: datetime


class WorkerRecord(Struct, frozen=True, kw_only=True):
    """A live worker, as it last reported itself. `busy` is how many jobs it is running."""

    id: str
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    started_at: datetime
    busy: int
    running: list[RunningJob]
    """The jobs that it is running, up to the first hundred."""
