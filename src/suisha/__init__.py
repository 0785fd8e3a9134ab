"""Typed background jobs and consumers for Amazon SQS, with an embedded broker."""

import importlib
from typing import TYPE_CHECKING

from ._app.app import App
from ._core.errors import (
    ArgumentError,
    BrokerError,
    ConfigError,
    EnqueueError,
    JobCancelled,
    JobFailed,
    JobTimeout,
    StepFailed,
    StoreError,
    SuishaError,
    UnfinishedRecords,
)
from ._core.limit import Limit
from ._core.message import Message
from ._core.retry import Reject, Retry, Snooze
from ._telemetry.events import Event

__all__ = [
    "Admin",
    "App",
    "ArgumentError",
    "Attempt",
    "Breaker",
    "BrokerError",
    "Cause",
    "ConfigError",
    "Context",
    "DeadGroup",
    "DeadLetter",
    "DeadLetters",
    "DeadListing",
    "DeadTally",
    "Depends",
    "EnqueueError",
    "ErrorGroup",
    "Event",
    "FailedChild",
    "Finding",
    "Flow",
    "HistoryPoint",
    "Hold",
    "Job",
    "JobCancelled",
    "JobFailed",
    "JobFigures",
    "JobHandle",
    "JobRecord",
    "JobSearch",
    "JobTimeout",
    "Limit",
    "Message",
    "OutboxFailure",
    "OutboxStatus",
    "PreparedJob",
    "Preview",
    "Progress",
    "Queue",
    "QueueRecord",
    "Reject",
    "RemoteJob",
    "Report",
    "Retry",
    "RunningJob",
    "ScheduleRecord",
    "ScheduleRun",
    "Signal",
    "Snooze",
    "StepFailed",
    "StepRecord",
    "StoreError",
    "Stream",
    "SuishaError",
    "UnfinishedRecords",
    "Worker",
    "WorkerRecord",
    "Workflow",
    "WorkflowHandle",
    "aws",
    "current",
]

if TYPE_CHECKING:
    from . import aws
    from . import celery as celery
    from . import django as django
    from . import sqlalchemy as sqlalchemy
    from . import testing as testing
    from . import web as web
    from ._admin.admin import Admin
    from ._admin.dead_letters.actions import DeadLetters, DeadTally
    from ._admin.dead_letters.letters import DeadGroup, DeadLetter, DeadListing
    from ._admin.doctor import Finding
    from ._admin.insight.previews import Preview
    from ._admin.queues import QueueRecord
    from ._admin.schedules import ScheduleRecord, ScheduleRun
    from ._admin.searching import JobSearch
    from ._app.breaker import Breaker
    from ._app.flow import Flow
    from ._app.handle import JobHandle
    from ._app.job import Job, RemoteJob
    from ._app.queue import Queue
    from ._app.sending import PreparedJob
    from ._app.workflow import Workflow, WorkflowHandle
    from ._core.records import (
        Attempt,
        Cause,
        ErrorGroup,
        FailedChild,
        HistoryPoint,
        Hold,
        JobFigures,
        JobRecord,
        Progress,
        RunningJob,
        StepRecord,
        WorkerRecord,
    )
    from ._outbox.status import OutboxFailure, OutboxStatus
    from ._wire.values.depends import Depends
    from ._worker.context import Context, current
    from ._worker.modes.stream import Stream
    from ._worker.modes.worker import Worker
    from ._worker.reporting.reporter import Report
    from ._workflows.values import Signal
else:
    # A cold start pays for every module, so those that not every program needs load when named.
    _HOMES = {
        "aws": ".aws",
        "celery": ".celery",
        "django": ".django",
        "sqlalchemy": ".sqlalchemy",
        "OutboxFailure": "._outbox.status",
        "OutboxStatus": "._outbox.status",
        "testing": ".testing",
        "web": ".web",
        "Job": "._app.job",
        "JobHandle": "._app.handle",
        "Admin": "._admin.admin",
        "DeadLetters": "._admin.dead_letters.actions",
        "DeadTally": "._admin.dead_letters.actions",
        "Finding": "._admin.doctor",
        "DeadGroup": "._admin.dead_letters.letters",
        "DeadLetter": "._admin.dead_letters.letters",
        "DeadListing": "._admin.dead_letters.letters",
        "QueueRecord": "._admin.queues",
        "ScheduleRecord": "._admin.schedules",
        "JobSearch": "._admin.searching",
        "Cause": "._core.records",
        "Preview": "._admin.insight.previews",
        "ScheduleRun": "._admin.schedules",
        "ErrorGroup": "._core.records",
        "JobFigures": "._core.records",
        "FailedChild": "._core.records",
        "Hold": "._core.records",
        "Attempt": "._core.records",
        "HistoryPoint": "._core.records",
        "JobRecord": "._core.records",
        "Progress": "._core.records",
        "RunningJob": "._core.records",
        "WorkerRecord": "._core.records",
        "RemoteJob": "._app.job",
        "Queue": "._app.queue",
        "PreparedJob": "._app.sending",
        "Context": "._worker.context",
        "current": "._worker.context",
        "Report": "._worker.reporting.reporter",
        "Stream": "._worker.modes.stream",
        "Worker": "._worker.modes.worker",
        "Depends": "._wire.values.depends",
        "Breaker": "._app.breaker",
        "Flow": "._app.flow",
        "Signal": "._workflows.values",
        "StepRecord": "._core.records",
        "Workflow": "._app.workflow",
        "WorkflowHandle": "._app.workflow",
    }

    def __getattr__(name: str) -> object:
        if name not in _HOMES:
            raise AttributeError(f"module 'suisha' has no attribute {name!r}")
        home = importlib.import_module(_HOMES[name], __name__)
        globals()[name] = found = getattr(home, name, home)
        return found

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
