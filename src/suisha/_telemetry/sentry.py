"""Speaks to sentry-sdk 2 and 3. It is off until the program has called its `init`."""

import contextlib
import functools
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .logs import log, users_traceback

TOLD = "_suisha_in_sentry"
"""An attribute of a log record, of which Sentry's logging integration is to make no event."""

_OP, _ORIGIN = "queue.process", "auto.queue.suisha"
_programs_scope: Any = None
_is_owed = False


class Scopes(NamedTuple):
    """What a run has told Sentry, kept for the event that may follow the run."""

    isolation: Any
    current: Any


def sdk() -> Any:
    return sys.modules["sentry_sdk"]


def is_on() -> bool:
    module = sys.modules.get("sentry_sdk")
    return module is not None and hasattr(module, "is_initialized") and module.is_initialized()


def carrier() -> dict[str, str] | None:
    """Return the trace context for a message to carry."""
    if not is_on():
        return None
    carried = {"sentry-trace": sdk().get_traceparent(), "baggage": sdk().get_baggage()}
    return {name: value for name, value in carried.items() if value} or None


def inherit_scope() -> None:
    """Keep the tags that the program has set, since a run starts with no context variables."""
    global _programs_scope
    if hasattr(sdk(), "is_initialized"):
        _programs_scope = sdk().Scope.get_isolation_scope()


@contextlib.contextmanager
def own_scope(name: str, trace: Mapping[str, str], *, is_nested: bool) -> Iterator[Any]:
    """Enter a new scope that continues the trace. A nested one starts as a copy of the current."""
    global _is_owed
    scope = ((not is_nested and _programs_scope) or sdk().Scope.get_isolation_scope()).fork()
    if not is_nested:
        scope.clear_breadcrumbs()
    try:
        with _entered(Scopes(scope, sdk().Scope.get_current_scope().fork())):
            for each in (scope, sdk().Scope.get_current_scope()):
                each.span = None
                each.generate_propagation_context(dict(trace))
                each.set_transaction_name(name, "task")
            yield scope
    finally:
        _is_owed = True


@contextlib.contextmanager
def transaction(
    name: str, trace: Mapping[str, str], facts: Mapping[str, str | int]
) -> Iterator[Callable[[], None]]:
    """Yield a function that marks it as failed. Version 3 calls a transaction a segment."""
    if _has_transactions():
        made = sdk().continue_trace(dict(trace), op=_OP, name=name, source="task", origin=_ORIGIN)
        with sdk().start_transaction(made) as span:
            for key, value in facts.items():
                span.set_data(key, value)
            span.set_status("ok")
            yield lambda: span.set_status("internal_error")
        return
    own = {"sentry.op": _OP, "sentry.origin": _ORIGIN, "sentry.segment.name.source": "task"}
    with sdk().traces.start_span(name=name, attributes={**own, **facts}, parent_span=None) as span:
        yield lambda: setattr(span, "status", "error")


def scopes() -> Scopes:
    """The current scope is copied, since it forgets the transaction when that ends."""
    return Scopes(sdk().Scope.get_isolation_scope(), sdk().Scope.get_current_scope().fork())


def capture(error: BaseException, within: Scopes, facts: Mapping[str, object]) -> None:
    """Send one event. `facts` replace those of the scope's job."""
    global _is_owed
    raised = users_traceback(error) or (type(error), error, None)
    options = {"client_options": sdk().get_client().options} if _is_version_2() else {}
    with _entered(within):
        describe(within.isolation, facts)
        mechanism = {"type": "suisha", "handled": False}
        event, hint = sdk().utils.event_from_exception(raised, mechanism=mechanism, **options)
        sdk().capture_event(event, hint=hint)
    _is_owed = True


def attach_stack(event: dict[str, Any]) -> None:
    """Add the stack that the SDK would add later, when no processor can scrub its variables."""
    options = sdk().get_client().options
    has_one = not event.keys().isdisjoint(("exception", "stacktrace", "threads", "spans"))
    if has_one or not options["attach_stacktrace"]:
        return
    names = ["max_value_length", *["include_local_variables"] * _is_version_2()]
    stack = sdk().utils.current_stacktrace(**{name: options[name] for name in names})
    while stack["frames"] and is_own(stack["frames"][-1]):
        stack["frames"].pop()
    event["threads"] = {"values": [{"stacktrace": stack, "crashed": False, "current": True}]}


def is_own(frame: Mapping[str, Any]) -> bool:
    return str(frame.get("module")).startswith("suisha.")


def describe(scope: Any, facts: Mapping[str, object]) -> None:
    """Tags can be searched, but only the context holds a list or a long text."""
    scope.set_context("job", dict(facts))
    for name in ("id", "name", "queue", "attempt", "step"):
        if name in facts:
            scope.set_tag(f"job.{name}", str(facts[name]))


@functools.cache
def no_event() -> Mapping[str, bool]:
    """Return the `extra` for the log line of a failure that has an event of its own."""

    def unless_told(event: Any, hint: Any) -> Any:
        return None if hasattr((hint or {}).get("log_record"), TOLD) else event

    sdk().scope.add_global_event_processor(unless_told)
    return {TOLD: True}


def is_owed() -> bool:
    """Return whether a run has given Sentry anything since the last flush."""
    return _is_owed


def flush(seconds: float | None = None) -> None:
    """Block until Sentry's server has it all, or by default for the SDK's `shutdown_timeout`."""
    global _is_owed
    if _is_owed:
        _is_owed = False
        with harmless():
            sdk().flush(seconds)


@contextlib.contextmanager
def harmless() -> Iterator[None]:
    """Reporting runs the user's callbacks and `repr`s, and none of that may change an outcome."""
    try:
        yield
    except BaseException as error:
        log.warning("Sentry could not be told, because of a %s.", type(error).__name__)


@contextlib.contextmanager
def _entered(both: Scopes) -> Iterator[None]:
    with sdk().scope.use_isolation_scope(both.isolation), sdk().scope.use_scope(both.current):
        yield


def _is_version_2() -> bool:
    return hasattr(sdk(), "start_transaction")


def _has_transactions() -> bool:
    """Late releases of version 2 can be told to stream spans, as version 3 does."""
    streams = getattr(sdk().tracing_utils, "has_span_streaming_enabled", None)
    return _is_version_2() and not (streams and streams(sdk().get_client().options))
