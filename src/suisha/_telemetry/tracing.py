"""OpenTelemetry spans, by the messaging conventions. Off unless the program has imported it."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Mapping
from contextlib import AbstractContextManager
from typing import Any

from .._core.retry import Snooze

_OFF = contextlib.nullcontext()


def is_on() -> bool:
    return "opentelemetry.trace" in sys.modules


def producing(operation: str, queue: str) -> AbstractContextManager[object]:
    """Return a producer span: `send` for one message, or `create` for one of many sent later."""
    return _span(operation, queue, "PRODUCER", {}, ()) if is_on() else _OFF


def carrier(id: str | None = None) -> dict[str, str] | None:
    """Return the trace context for a message to carry, and put its id on the current span."""
    sentrys = None
    if "sentry_sdk" in sys.modules:
        from . import sentry

        sentrys = sentry.carrier()
    if not is_on():
        return sentrys
    from opentelemetry import propagate, trace

    if id:
        trace.get_current_span().set_attribute("messaging.message.id", id)
    carried: dict[str, str] = {}
    propagate.inject(carried)
    for name, value in (sentrys or {}).items():  # Both libraries add to the list in "baggage".
        is_shared = name == "baggage" and name in carried
        carried[name] = f"{carried[name]},{value}" if is_shared else value
    return carried or None


def processing(
    queue: str, facts: Mapping[str, str | int], carriers: Iterable[Mapping[str, Any]]
) -> AbstractContextManager[object]:
    """Return a consumer span. It links to the producers' spans, since a job may run days later."""
    from opentelemetry import propagate, trace

    origins = [trace.get_current_span(propagate.extract(c)).get_span_context() for c in carriers]
    links = [trace.Link(origin) for origin in origins if origin.is_valid]
    return _span("process", queue, "CONSUMER", facts, links)


@contextlib.contextmanager
def _span(
    operation: str, queue: str, kind: str, facts: Mapping[str, str | int], links: Any
) -> Iterator[None]:
    """Open a span. Only an error's type is recorded, as its text may quote a redacted argument."""
    from opentelemetry import trace

    attributes = {
        "messaging.system": "aws_sqs",
        "messaging.operation.name": operation,
        "messaging.operation.type": operation,
        "messaging.destination.name": queue,
        **facts,
    }
    with trace.get_tracer("suisha").start_as_current_span(
        f"{operation} {queue}",
        kind=trace.SpanKind[kind],
        attributes=attributes,
        links=links,
        record_exception=False,
        set_status_on_exception=False,
    ) as span:
        try:
            yield
        except Snooze:
            raise
        except BaseException as error:
            span.set_attribute("error.type", type(error).__qualname__)
            span.set_status(trace.StatusCode.ERROR)
            raise
