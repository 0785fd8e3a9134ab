"""Notices when a task's retry or next step cannot be sent.

Celery would call that the task's own failure and acknowledge it, and the rest of the work would be
lost. Its sends still go through kombu. They are only watched here.
"""

import logging
import sys
import time
from collections.abc import Callable
from contextvars import ContextVar
from types import FrameType
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from celery import states
from kombu.exceptions import OperationalError

from .._core.errors import describe
from .._core.outage import pause

log = logging.getLogger("suisha")

BROKER_ERRORS = (OperationalError, BotoCoreError, ClientError, OSError)
_CHORD_PATIENCE = 900


class Unsent(BaseException):
    """It passes Celery's own handlers, so no failure is stored for a task that will run again."""


class Sends:
    """What became of the sends of one run of a task that has `acks_late`."""

    def __init__(self, is_in_chord: bool) -> None:
        self.is_in_chord = is_in_chord
        self.failure: BaseException | None = None


current: ContextVar[Sends | None] = ContextVar("suisha_sends", default=None)


def watch(celery: Any) -> None:
    send = celery.amqp.send_task_message
    if getattr(send, "__module__", None) != __name__:
        celery.amqp.send_task_message = _watched(send)


def _watched(send: Callable[..., Any]) -> Callable[..., Any]:
    def send_task_message(*args: Any, **options: Any) -> Any:
        give_up_at, failures = time.monotonic() + _CHORD_PATIENCE, 0
        while True:
            try:
                return send(*args, **options)
            except BROKER_ERRORS as error:
                if not (sends := current.get()) or _is_about_the_message(error):
                    raise
                if not _has_returned(sys._getframe()):
                    sends.failure = error  # The task may yet catch it.
                    raise
                if not sends.is_in_chord:
                    raise Unsent(describe(error)) from error
                # The backend forgets a chord as it sends the body, so a rerun would not send it.
                if time.monotonic() > give_up_at:
                    raise
                if not failures:
                    log.warning("A chord's next step is not sent yet. %s", describe(error))
            failures += 1
            time.sleep(pause(failures))

    return send_task_message


def _is_about_the_message(error: BaseException) -> bool:
    """SQS would refuse it again, as it does one that is too large."""
    code = error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""
    return code in ("InvalidParameterValue", "InvalidMessageContents", "MissingParameter")


def _has_returned(frame: FrameType | None) -> bool:
    """Whether the task's own function has returned. Only the tracer's variables show that."""
    has_returned = False
    while frame:  # The outermost tracer counts, since a task may `apply` another.
        if frame.f_globals.get("__name__") == "celery.app.trace" and "state" in frame.f_locals:
            is_tracer = frame.f_code.co_name == "trace_task"
            has_returned = frame.f_locals["state"] == states.SUCCESS if is_tracer else has_returned
        frame = frame.f_back
    return has_returned
