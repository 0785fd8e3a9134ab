"""Calls Celery's tracer, in the worker or in a child process, and says how the task ended."""

from collections.abc import Callable
from typing import Any, NamedTuple

from billiard.einfo import ExceptionInfo, ExceptionWithTraceback
from celery.app import trace

from . import _publishing


class Order(NamedTuple):
    """One run, as Celery's `Request` hands it to a pool."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    acks_late: bool


class Ending(NamedTuple):
    returned: tuple[int, Any, float] | None = None
    """What the tracer returned: whether it failed, its result or `ExceptionInfo`, and the time."""
    raised: Any = None
    """The `ExceptionInfo` of an error from outside the task, such as a lost process."""
    unsent: str = ""
    """Why its retry or its next step could not be sent."""

    @property
    def info(self) -> Any:
        return self.returned[1] if self.returned and self.returned[0] else self.raised

    @property
    def error(self) -> BaseException | None:
        error = getattr(self.info, "exception", None)
        found: BaseException | None
        found = error.exc if isinstance(error, ExceptionWithTraceback) else error
        return found


def prepare(celery: Any, hostname: str) -> None:
    """Builds the tracers. Sentry replaces `build_tracer`, so that is looked up only now."""
    trace.setup_worker_optimizations(celery, hostname)
    for name, task in celery.tasks.items():
        task.__trace__ = trace.build_tracer(name, task, celery.loader, hostname, app=celery)


def run(order: Order) -> Ending:
    """It raises only what would end a process, such as `SystemExit`."""
    _publishing.acks_late.set(order.acks_late)
    try:
        return Ending(order.function(*order.args))
    except _publishing.Unsent as unsent:
        return Ending(unsent=str(unsent))
    except Exception:
        return Ending(raised=ExceptionInfo())
    finally:
        _publishing.acks_late.set(None)


def failed_with(error: BaseException) -> Ending:
    try:
        raise error
    except BaseException:
        return Ending(raised=ExceptionInfo())
