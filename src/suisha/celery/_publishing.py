"""Notices when a task's retry or next step cannot be sent.

Celery would call that the task's own failure and acknowledge it, and the rest of the work would be
lost. Its sends still go through kombu. They are only watched here.
"""

import itertools
import logging
import sys
import time
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from types import FrameType
from typing import Any

from botocore.exceptions import BotoCoreError, ClientError
from celery import states
from celery.exceptions import SoftTimeLimitExceeded
from kombu.exceptions import OperationalError

from .._core.errors import describe
from .._core.outage import pause

log = logging.getLogger("suisha")

BROKER_ERRORS = (OperationalError, BotoCoreError, ClientError, OSError)
_CHORD_PATIENCE = 900
_CHORD_ENDING = "on_chord_part_return"
_AFTER_SUCCESS = "the tracer, once the task has returned"
_NEXT_STEPS = {"retry", "replace", "unlock_chord", "_call_task_errbacks", _AFTER_SUCCESS}


class Unsent(BaseException):
    """It passes Celery's own handlers, so no failure is stored for a task that will run again."""


acks_late: ContextVar[bool | None] = ContextVar("suisha_acks_late", default=None)
"""That of the task which is running, or None outside a task."""


def watch(celery: Any) -> None:
    send = celery.amqp.send_task_message
    if getattr(send, "__module__", None) != __name__:
        celery.amqp.send_task_message = _watched(send)


def _watched(send: Callable[..., Any]) -> Callable[..., Any]:
    def send_task_message(*args: Any, **options: Any) -> Any:
        try:
            return send(*args, **options)
        except BROKER_ERRORS as error:
            if (is_late := acks_late.get()) is None or _is_about_the_message(error):
                raise
            senders = set(_senders(sys._getframe()))
            if _CHORD_ENDING in senders:
                log.warning("A chord's body is not sent yet. %s", describe(error))
                return _persistently(lambda: send(*args, **options))
            if is_late and senders & _NEXT_STEPS:
                raise Unsent(describe(error)) from error
            raise

    return send_task_message


def _persistently(send: Callable[[], Any]) -> Any:
    """The backend forgets a chord as it sends the body, so a rerun would not send it."""
    give_up_at = time.monotonic() + _CHORD_PATIENCE
    for failures in itertools.count(1):
        try:
            time.sleep(pause(failures))
            return send()
        except (*BROKER_ERRORS, SoftTimeLimitExceeded) as error:
            if time.monotonic() > give_up_at or _is_about_the_message(error):
                raise
    return None


def _is_about_the_message(error: BaseException) -> bool:
    """SQS would refuse it again, as it does one that is too large."""
    code = error.response.get("Error", {}).get("Code", "") if isinstance(error, ClientError) else ""
    return code in ("InvalidParameterValue", "InvalidMessageContents", "MissingParameter")


def _senders(frame: FrameType | None) -> Iterator[str]:
    """Yields the functions of Celery's that led to a send. Nothing else tells its own sends from
    those that a task makes, and may catch. The tests of the oldest and newest Celery guard this."""
    while frame:
        if str(frame.f_globals.get("__name__")).startswith("celery."):
            name, variables = frame.f_code.co_name, frame.f_locals
            has_returned = name == "trace_task" and variables.get("state") == states.SUCCESS
            yield _AFTER_SUCCESS if has_returned else name
        frame = frame.f_back
