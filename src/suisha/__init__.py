"""Typed background jobs and consumers for Amazon SQS, with an embedded broker."""

from . import aws
from ._app.app import App
from ._app.job import Job, JobHandle, RemoteJob
from ._app.queue import Queue
from ._app.sending import PreparedJob
from ._core.errors import (
    ArgumentError,
    BrokerError,
    ConfigError,
    EnqueueError,
    JobTimeout,
    SuishaError,
)
from ._core.message import Message
from ._core.retry import Reject, Retry, Snooze
from ._telemetry.events import Event
from ._worker.context import Context, current
from ._worker.report import Report
from ._worker.stream import Stream
from ._worker.worker import Worker

__all__ = [
    "App",
    "ArgumentError",
    "BrokerError",
    "ConfigError",
    "Context",
    "EnqueueError",
    "Event",
    "Job",
    "JobHandle",
    "JobTimeout",
    "Message",
    "PreparedJob",
    "Queue",
    "Reject",
    "RemoteJob",
    "Report",
    "Retry",
    "Snooze",
    "Stream",
    "SuishaError",
    "Worker",
    "aws",
    "current",
]
