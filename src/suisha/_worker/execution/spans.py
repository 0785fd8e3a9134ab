"""The middleware that shows each run to OpenTelemetry, Sentry and structlog, if they are in use."""

import sys
from contextlib import AbstractContextManager, ExitStack

from ..._core.specs import Wrapper
from ..._telemetry import sentry, tracing
from ..._telemetry.logs import JOB_FIELDS
from ..context import Context
from .middleware import enter


def middleware() -> list[Wrapper]:
    """Sentry's is there even before `init` is called, since the lifespan may call that."""
    if "sentry_sdk" in sys.modules:
        sentry.inherit_scope()
    return [*_watchers(), *([_SPANS] if tracing.is_on() else [])]


def around_workflow(context: Context) -> ExitStack:
    """Middleware wraps only a workflow's steps, but its function logs and fails too."""
    with ExitStack() as stack:
        for wrapper in _watchers():
            enter(stack, wrapper, context)
        return stack.pop_all()


def _watchers() -> list[Wrapper]:
    """An old structlog is left alone, since it cannot unbind what a run has bound."""
    variables = getattr(sys.modules.get("structlog"), "contextvars", None)
    found = [_STRUCTLOG] if hasattr(variables, "reset_contextvars") else []
    return [*found, _SENTRY] if sys.modules.get("sentry_sdk") else found


def _bind_fields(context: Context) -> ExitStack:
    fields = {f"job_{field}": getattr(context, field) for field in JOB_FIELDS}
    if context._step:
        fields["job_step"] = context._step
    variables, stack = sys.modules["structlog"].contextvars, ExitStack()
    stack.callback(variables.reset_contextvars, **variables.bind_contextvars(**fields))
    return stack


def _watch(context: Context) -> AbstractContextManager[object]:
    from ..reporting.incidents import Watch

    return Watch(context)


def _open_span(context: Context) -> AbstractContextManager[object]:
    given = [each.held for each in context._call.inputs]
    facts: dict[str, str | int] = {"suisha.name": context.name, "suisha.attempt": context.attempt}
    if len(given) == 1:
        facts["messaging.message.id"] = context.id
    else:
        facts["messaging.batch.message_count"] = len(given)
    return tracing.processing(context.queue, facts, (held.carrier for held in given))


_STRUCTLOG = Wrapper("structlog", False, _bind_fields, is_own=True)
_SENTRY = Wrapper("sentry_sdk", False, _watch, is_own=True)
_SPANS = Wrapper("tracing", False, _open_span, is_own=True)
