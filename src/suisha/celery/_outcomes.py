"""Decides what becomes of a task's message, from how it ended and how Celery acknowledged it."""

import enum
import time
from datetime import datetime
from typing import Any

from celery.exceptions import Ignore, Reject, Retry, WorkerLostError

from .._core import outcomes
from .._core.errors import describe
from .._core.outcomes import DONE, QUEUES_OWN, Kind, Outcome

_LONGEST_BACKOFF = 60


class Said(enum.Enum):
    """What Celery's `Request` asked for."""

    ACK = enum.auto()
    REQUEUE = enum.auto()
    REJECT = enum.auto()


def decide(
    request: Any, error: BaseException | None, said: Said | None, receives: int, backoff: Any
) -> Outcome:
    """`backoff` is the wait that the queue's `backoff_policy` gives, or None."""
    if error is None:
        return DONE
    if isinstance(error, Reject) and backoff is None:
        if said is Said.REQUEUE:
            return Outcome(Kind.SNOOZE, 1, describe(error))
        return outcomes.dead(error)
    if said is not Said.ACK:
        # On SQS a rejected task comes back when its visibility ends, until a redrive policy acts.
        wait = QUEUES_OWN if said is Said.REJECT and backoff is None else backoff
        return again(describe(error), receives, wait)
    if isinstance(error, Ignore):
        is_replaced = "Replaced" in str(error)  # Another task goes on under the same id.
        return Outcome(Kind.SNOOZE, is_handled=True) if is_replaced else DONE
    if isinstance(error, Retry):
        cause = error.exc or error
        return Outcome(Kind.RETRY, _seconds(error.when), describe(cause), cause, is_handled=True)
    kind = Kind.RETRY if _is_retried_as_lost(request, error) else Kind.DEAD
    return Outcome(kind, 0, describe(error), error, is_handled=True)


def again(reason: str, receives: int, wait: float | None = None) -> Outcome:
    """Returns the outcome that delivers the same message again."""
    wait = min(2 ** min(receives - 1, 10), _LONGEST_BACKOFF) if wait is None else wait
    return Outcome(Kind.RETRY, wait, reason, stays=True)


def _seconds(when: object) -> float:
    if isinstance(when, datetime):
        return max(when.timestamp() - time.time(), 0)
    return when if isinstance(when, int | float) else 0


def _is_retried_as_lost(request: Any, error: BaseException) -> bool:
    task, retries = request.task, request.request_dict.get("retries") or 0
    retries_it = isinstance(error, WorkerLostError) and getattr(task, "retry_on_worker_lost", False)
    return retries_it and (task.max_retries is None or retries < task.max_retries)
