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
    group: str | None = None
    """Its message group, on a FIFO queue or a fair one."""
    cancelling: bool = False
    """It has been cancelled, but is still running, and so may yet succeed."""
    cancelled_at: datetime | None = None
    """When someone cancelled it. Listings give this only for those that have not succeeded."""


class FailedChild(Struct, frozen=True, kw_only=True):
    """A job of a workflow's step that has failed or was cancelled."""

    id: str
    name: str
    index: int
    """Its place among the step's jobs, from 0."""
    status: Status
    error: str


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
    traceback: str | None = None
    child: str | None = None
    """The id of a call's job."""
    child_name: str | None = None
    """The name of a call's job, or of the first job of a map."""
    failed_children: list[FailedChild] = []
    """The first twenty."""


class HistoryPoint(Struct, frozen=True, kw_only=True):
    """Counts of the runs that ended in one minute or hour. The two times are means, in seconds."""

    time: datetime
    success: int
    retrying: int
    failed: int
    waiting_time: float | None
    run_time: float | None


class JobFigures(Struct, frozen=True, kw_only=True):
    """The runs of one job or consumer that ended in some range of time.

    The times are in seconds, and are within 9% of the true ones. Less than a millisecond is 0.
    """

    name: str
    """It is empty for messages that no handler took."""
    runs: int
    retrying: int
    failed: int
    failure_rate: float
    """The share of the runs that failed, whether or not they were to be retried."""
    waiting_median: float | None
    waiting_p95: float | None
    run_median: float | None
    run_p95: float | None


class ErrorGroup(Struct, frozen=True, kw_only=True):
    """The runs, of any job, that failed with the same kind of error in some range of time."""

    kind: str
    """Pass it to `search` as `error` to find the jobs, unless it is `others`, which is the rest."""
    error: str
    """The latest. The others differ from it only in ids, times and quoted values."""
    count: int
    jobs: dict[str, int]
    """How many of those runs each job or consumer had, the commonest first."""
    first_seen: datetime
    """It may be before the range. A kind is forgotten after eight days without it."""
    last_seen: datetime
    last_id: str | None
    points: list[int]
    """The count in each `step` of seconds, from `since` until now."""
    since: datetime
    step: int


class Cause(Struct, frozen=True, kw_only=True):
    """One reason for which a job or a queue is waiting."""

    kind: str
    """It is `paused`, `unserved`, `busy`, `limit`, `breaker`, `once`, `debounce`, `store`,
    `unknown`, `group`, `delay`, `backoff`, `signal`, `sleep`, `children`, `backlog` or
    `missing`."""
    text: str
    until: datetime | None = None
    """When it ends, or is next looked at, where that is known."""
    job: str | None = None
    """The id of the job that is in the way."""


class Hold(Struct, frozen=True, kw_only=True):
    """A reason for which a worker is holding back the messages of one handler."""

    kind: str
    """It is `limit`, `breaker`, `once` or `store`."""
    name: str
    """That of the limit or the breaker."""
    queue: str
    job: str
    by_key: bool = False
    """It applies only to the messages that have certain keys."""


class RunningJob(Struct, frozen=True, kw_only=True):
    """A job that a worker is running now."""

    id: str
    name: str
    queue: str
    started_at: datetime


class WorkerRecord(Struct, frozen=True, kw_only=True):
    """A worker, as it last reported itself. `busy` is how many jobs it is running."""

    id: str
    host: str
    pid: int
    queues: list[str]
    concurrency: int
    started_at: datetime
    busy: int
    running: list[RunningJob]
    """The jobs that it is running, up to the first hundred."""
    seen_at: datetime | None = None
    """When it made this report."""
    holding: list[Hold] = []
