"""Tells Sentry of runs, of retries and of failures for good.

The middleware gives a run its scope, but cannot know what will become of the message. So it leaves
a *scene* in the run's context variables, and the event is sent once the outcome has been decided.
That is still on the handler's side, where the error's frames are whole, even in a child process.
The reporter sends the event of any failure that never came that way.
"""

import asyncio
import contextlib
import os
import threading
import time
from collections import OrderedDict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from datetime import UTC, datetime
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from ..._core.errors import StepFailed, SuishaError, describe
from ..._core.outcomes import Kind, Outcome, snooze_of
from ..._telemetry import sentry
from ..._telemetry.logs import one_line
from ..call import Call
from ..context import Context
from ..inflight import InFlight, RunReport
from .scrubbing import Scrubber

_MOST_JOBS, _MOST_RETRIES = 1000, 10
_LONGEST_FLUSH = 2


class _Scene(Struct):
    context: Context
    scopes: sentry.Scopes
    error: BaseException | None = None
    failed_steps: "dict[str, _Scene]" = {}


_scene = ContextVar[_Scene | None]("suisha.scene", default=None)
_retries = OrderedDict[str, list[dict[str, Any]]]()
"""The breadcrumbs of the jobs that have failed an attempt in this process lately, by id."""
_remembering = threading.Lock()


class Watch:
    """Gives a run, or a workflow's step, its own scope and transaction.

    It is no generator, since `contextmanager` writes to the error, which may be frozen.
    """

    def __init__(self, context: Context) -> None:
        self._context = context
        self._workflow = _scene.get() if context._step else None
        self._stack = contextlib.ExitStack()
        self._scene: _Scene | None = None

    def __enter__(self) -> None:
        context, enter = self._context, self._stack.enter_context
        if sentry.is_on():
            with sentry.harmless():
                messages, facts = [each.held for each in context._call.inputs], _facts_of(context)
                enter(_own_scope(messages, facts, is_nested=bool(self._workflow)))
                self._mark_failed = enter(_transaction(messages, facts))
                self._scene = _Scene(context, sentry.scopes())
        if not context._step:
            _scene.set(self._scene)

    def __exit__(self, _kind: object, error: BaseException | None, _trace: object) -> None:
        context, scene = self._context, self._scene
        with sentry.harmless(), self._stack:
            if scene:
                scene.scopes = sentry.scopes()
            if scene and error is not None and _is_failure(error, context):
                self._mark_failed()
                if self._workflow and issubclass(type(error), Exception):
                    _note_failed_step(scene, error, self._workflow)
        if context._call.handler.home and "AWS_LAMBDA_FUNCTION_NAME" in os.environ:
            _flush_child(context)


def concluded(call: Call, decided: Sequence[tuple[InFlight, Outcome]], run: RunReport) -> RunReport:
    """Notes each retry, and sends one event for each error that fails messages for good."""
    if call.handler.executor or run.is_in_sentry:
        return run
    scene = _scene.get()
    scene = scene if scene and scene.context._call is call else None
    failed: dict[int, tuple[list[InFlight], Outcome]] = {}
    for held, outcome in decided:
        if outcome.kind is Kind.DEAD:
            failed.setdefault(id(outcome.error), ([], outcome))[0].append(held)
        elif outcome.kind is Kind.RETRY and not (scene and scene.failed_steps):
            reason = run.secrets.scrub_pieces(outcome.reason) if run.secrets else outcome.reason
            _remember(held, "A run" if call.handler.driver else f"Attempt {held.attempt}", reason)
    for messages, outcome in failed.values():
        report(messages, outcome, scene)
    if failed and scene and call.handler.home:
        _flush_child(scene.context)
    return replace(run, is_in_sentry=True) if failed else run


def report(messages: Sequence[InFlight], outcome: Outcome, scene: _Scene | None = None) -> None:
    """Sends the event of a failure for good. It runs user code, so it is not for the I/O thread."""
    held, facts = messages[0], _facts_about(messages)
    error = SuishaError(outcome.reason) if outcome.error is None else outcome.error
    with sentry.harmless(), contextlib.ExitStack() as stack:
        if scene and type(error) is StepFailed and (step := scene.failed_steps.get(error.step)):
            assert step.error is not None
            scene, error, facts = step, step.error, _facts_of(step.context)
        if not scene:
            stack.enter_context(_own_scope(messages, facts, is_nested=False))
        facts["reason"] = one_line(held.scrub(outcome.reason))
        sentry.capture(error, scene.scopes if scene else sentry.scopes(), facts)
    with _remembering:
        for each in messages:
            _retries.pop(each.id, None)


@contextlib.contextmanager
def _own_scope(
    messages: Sequence[InFlight], facts: dict[str, Any], *, is_nested: bool
) -> Iterator[None]:
    with sentry.own_scope(_title(facts), _trace(messages), is_nested=is_nested) as scope:
        if not is_nested:
            scope.add_event_processor(Scrubber(messages))
            for crumb in _earlier_attempts(messages[0]):
                scope.add_breadcrumb(crumb)
        sentry.describe(scope, facts)
        yield


def _transaction(
    messages: Sequence[InFlight], facts: dict[str, Any]
) -> contextlib.AbstractContextManager[Any]:
    attributes = {
        "messaging.system": "aws_sqs",
        "messaging.destination.name": facts["queue"],
        "messaging.message.id": facts["id"],
        "messaging.message.retry.count": facts["attempt"] - 1,
    }
    return sentry.transaction(_title(facts), _trace(messages), attributes)


def _facts_about(messages: Sequence[InFlight]) -> dict[str, Any]:
    held = messages[0]
    facts = {"id": held.id, "name": held.name, "queue": held.queue, "attempt": held.attempt}
    return facts | {"batch": [each.id for each in messages]} if messages[1:] else facts


def _facts_of(context: Context) -> dict[str, Any]:
    facts = _facts_about([each.held for each in context._call.inputs])
    return facts | {"step": context._step, "attempt": context.attempt} if context._step else facts


def _title(facts: dict[str, Any]) -> str:
    name: str = facts["name"] or facts["queue"]
    return f"{name}: {facts['step']}" if "step" in facts else name


def _trace(messages: Sequence[InFlight]) -> dict[str, str]:
    """A batch has many senders, and starts a trace of its own."""
    return {} if messages[1:] else messages[0].carrier


def _is_failure(error: BaseException, context: Context) -> bool:
    """Middleware sees an async handler's timeout as a cancel."""
    if issubclass(type(error), asyncio.CancelledError):
        return bool(context._timeout_at and time.monotonic() + 0.01 >= context._timeout_at)
    return issubclass(type(error), Exception) and snooze_of(error) is None


def _note_failed_step(step: _Scene, error: BaseException, workflow: _Scene) -> None:
    """The function may catch the step's failure, and fail later with an error of its own."""
    context = step.context
    step.error, workflow.failed_steps[context._step] = error, step
    what = f'Attempt {context.attempt} of step "{context._step}"'
    crumb = _remember(context._held, what, describe(error))
    workflow.scopes.isolation.add_breadcrumb(crumb)


def _remember(held: InFlight, what: str, reason: str) -> dict[str, Any]:
    crumb = _crumb(f"{what} failed with {one_line(held.scrub(reason))}", datetime.now(UTC))
    with _remembering:
        _retries[held.id] = [*_retries.pop(held.id, ()), crumb][-_MOST_RETRIES:]
        if len(_retries) > _MOST_JOBS:
            _retries.popitem(last=False)
    return crumb


def _earlier_attempts(held: InFlight) -> list[dict[str, Any]]:
    """A message does not carry its errors, so those of other processes can only be counted."""
    known = _retries.get(held.id, [])
    if (others := held.attempt - 1 - len(known)) <= 0:
        return known
    words = f"Earlier attempts that failed, and whose errors are not known here: {others}"
    return [_crumb(words, known[0]["timestamp"] if known else datetime.now(UTC)), *known]


def _crumb(words: str, at: datetime) -> dict[str, Any]:
    return {"category": "suisha.retry", "level": "warning", "message": words, "timestamp": at}


def _flush_child(context: Context) -> None:
    """A child process may be killed or frozen once it has answered. Until then its timeout runs."""
    left = context._timeout_at - time.monotonic() if context._timeout_at else _LONGEST_FLUSH
    sentry.flush(min(max(left, 0.1), _LONGEST_FLUSH))
