"""Runs a Django task as a job, with the context that it may take and with Django's signals."""

import inspect
import os
import socket
import traceback
from collections.abc import Callable
from typing import Any

from django.utils import timezone

from .._core import outcomes
from .._core.retry import Reject, Retry
from .._worker.context import current
from ._results import NOT_JSON, amend, plain, result_of, task_error
from ._tasks import base, signals


def function_for(task: Any, sender: type, retry: Retry) -> Callable[..., Any]:
    """Return a job function that runs the task and sends Django's signals.

    If a signal's receiver raises, Django logs the error, and the outcome does not change.
    """

    def run(args: list[Any], kwargs: dict[str, Any]) -> Any:
        attempt = _Attempt(task, args, kwargs)
        signals.task_started.send_robust(sender, task_result=attempt.result)
        try:
            return attempt.succeed(attempt.call())
        except BaseException as error:
            attempt.fail(error, retry)
            raise
        finally:
            if attempt.result.is_finished:
                signals.task_finished.send_robust(sender, task_result=attempt.result)

    async def arun(args: list[Any], kwargs: dict[str, Any]) -> Any:
        attempt = _Attempt(task, args, kwargs)
        await signals.task_started.asend_robust(sender, task_result=attempt.result)
        try:
            return attempt.succeed(await attempt.call())
        except Exception as error:
            attempt.fail(error, retry)
            raise
        finally:
            if attempt.result.is_finished:
                await signals.task_finished.asend_robust(sender, task_result=attempt.result)

    return arun if inspect.iscoroutinefunction(task.func) else run


class _Attempt:
    """One run of a task. It reads no store, so the worker ids of earlier attempts are blank."""

    def __init__(self, task: Any, args: list[Any], kwargs: dict[str, Any]) -> None:
        context, now = current(), timezone.now()
        self._returned_no_json = False
        self.result = result_of(
            task.using(queue_name=context.queue) if context.queue != task.queue_name else task,
            context.id,
            args,
            kwargs,
            status=base.TaskResultStatus.RUNNING,
            enqueued_at=context.enqueued_at,
            started_at=now,
            last_attempted_at=now,
            worker_ids=[""] * (context.attempt - 1) + [f"{socket.gethostname()}:{os.getpid()}"],
        )

    def call(self) -> Any:
        result = self.result
        context = [base.TaskContext(task_result=result)] if result.task.takes_context else []
        return result.task.func(*context, *result.args, **result.kwargs)

    def succeed(self, returned: object) -> Any:
        """Record the result.

        One that is not JSON fails the task, with no retry to repeat its work.
        """
        try:
            value = plain(returned)
        except (TypeError, ValueError, RecursionError) as error:
            self._returned_no_json = True
            raise Reject(f"{NOT_JSON} {error}") from error
        self._finish(base.TaskResultStatus.SUCCESSFUL, _return_value=value)
        return value

    def fail(self, error: BaseException, retry: Retry) -> None:
        if outcomes.after_error(error, self.result.attempts, retry, 0).kind is outcomes.Kind.DEAD:
            kind = TypeError if self._returned_no_json else type(error)
            path = f"{kind.__module__}.{kind.__qualname__}"
            trace = "".join(traceback.format_exception(error))
            errors = [task_error(path, trace)]
            self._finish(base.TaskResultStatus.FAILED, errors=errors)

    def _finish(self, status: object, **fields: Any) -> None:
        amend(self.result, status=status, finished_at=timezone.now(), **fields)
