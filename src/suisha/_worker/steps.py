"""What comes before and after a handler's calls, on a thread or on the loop alike."""

import asyncio
import time
import traceback
from collections.abc import Sequence
from typing import Any

from .._core import outcomes
from .._core.errors import ArgumentError, UnknownArgument, describe
from .._core.outcomes import CANCELLED, DONE, HAND_BACK, PARKED, Outcome, Verdict
from .._core.running import running
from .._core.specs import Call
from .._telemetry.logs import users_traceback
from .._wire import fidelity, redaction
from . import verdicts
from .context import Context
from .held import Held
from .horizon import Horizon
from .report import event_of
from .routing import unknown
from .services import Services
from .slots import Run

_MAX_RESULT = 65_536
_SHORTEST_CLAIM, _LONGEST_CLAIM = 3, 60


class NotRun(Exception):
    def __init__(self, outcome: Outcome) -> None:
        self.outcome = outcome


class Steps:
    def __init__(
        self, horizon: Horizon, services: Services, state: Any, *, may_roll_back: bool
    ) -> None:
        self._horizon = horizon
        self._services = services
        self._cancelled = services.cancelled
        self._state = state
        self._may_roll_back = may_roll_back

    def prepare(self, run: Run) -> Sequence[Call]:
        """Decode, and work out what the store must grant."""
        self._check(run)
        calls = self._bind_consumer(run) if run.handler.consuming else self._bind_job(run)
        if guard := run.handler.guard:
            from .tickets import Ticket

            # A killed worker's claims lapse about when its messages come back.
            life = min(max(run.share.lease, _SHORTEST_CLAIM), _LONGEST_CLAIM)
            run.ticket = Ticket(guard, run.given or run.messages, calls, life)
        return calls

    def admit(self, run: Run, calls: Sequence[Call], refusal: Outcome | None) -> Sequence[Call]:
        assert run.ticket
        assert run.handler.guard
        if refusal:
            raise NotRun(refusal)
        self._check(run)
        if run.handler.consuming and run.handler.guard.once:
            return run.handler.bind(run.ticket.fresh())
        return calls

    def begin(self, run: Run) -> Context:
        services = self._services
        run.started_at = time.monotonic()
        context = Context(run, self._horizon, self._state)
        running.set(context)
        if services.storage:
            now = services.clock.now()
            for held in run.given or run.messages:
                held.began = now
        if "processing" in services.events.hooks:
            for held in run.given or run.messages:
                services.events.emit(event_of(held, "processing"))
        return context

    def end(self, run: Run, ending: Verdict, *, abandoned: bool) -> None:
        if ending is PARKED:
            return
        if run.revoked and (run.cancelled or ending is not DONE):
            ending = CANCELLED
        elif run.cancelled or (abandoned and ending is not DONE):
            ending = HAND_BACK  # Even if it swallowed the cancel: its work was cut short.
        if run.started_at:
            run.duration = time.monotonic() - run.started_at
            if ending is DONE:
                self._horizon.record(run.handler, run.duration)
        given = run.messages if run.given is None else run.given
        for held in given:
            held.duration = run.duration
            if ending is DONE and not held.messages:
                held.outcome = DONE
            else:
                verdicts.conclude(held, ending)
        if run.ticket:
            run.ticket.is_parked = False
            # Middleware may have rolled back the records that went well.
            run.ticket.conclude(
                ending if given[0].outcome is DONE or run.handler.consuming else HAND_BACK,
                0 if self._may_roll_back else run.calls_done,
            )
        if self._services.storage or run.handler.redact or run.handler.home:
            _write_up(run, given, ending)

    def _check(self, run: Run) -> None:
        if not self._horizon.admits(run.handler):
            raise NotRun(HAND_BACK)
        for held in run.messages:
            if held.lost:  # Another worker may have it, and have gone further in its group.
                raise NotRun(HAND_BACK)

    def _bind_job(self, run: Run) -> Sequence[Call]:
        [held] = run.messages
        assert held.job is not None
        if held.job.id in self._cancelled:
            raise NotRun(CANCELLED)
        try:
            return run.handler.bind(held.job.payload)
        except UnknownArgument as error:
            raise NotRun(unknown(held, error, self._services.clock.now())) from None
        except ArgumentError as error:
            raise NotRun(outcomes.dead(error)) from None

    def _bind_consumer(self, run: Run) -> Sequence[Call]:
        """Those behind an unreadable one in its FIFO group are left for their lane to restart."""
        given, stopped = [], set()
        for held in run.messages:
            if held.lane in stopped:
                continue
            if held.id in self._cancelled:
                held.outcome = CANCELLED
            elif verdicts.unpack(held):
                given.append(held)
            elif held.lane is not None:
                stopped.add(held.lane)
        run.given = given
        if not given:
            raise NotRun(DONE)
        return run.handler.bind([message for held in given for message in held.messages])


def verdict_of(error: BaseException) -> Verdict:
    if isinstance(error, NotRun):
        return error.outcome
    if isinstance(error, asyncio.CancelledError):
        failure = RuntimeError("Something that the handler awaited was cancelled.")
        return failure.with_traceback(error.__traceback__)
    return error


def _write_up(run: Run, given: Sequence[Held], ending: Verdict) -> None:
    """Turn a traceback or a result into text here, since that can run the user's code."""
    if (names := run.handler.redact) and len(given) > 1:
        secrets = redaction.merged(redaction.redact(held.arguments, names) for held in given)
        for held in given:
            held.secrets = secrets
    if isinstance(ending, BaseException) and (trace := users_traceback(ending)):
        text = "".join(traceback.format_exception(*trace))
        for held in given:
            held.trace = text if held.outcome and held.outcome.error is ending else ""
    elif ending is DONE and run.result is not None and not run.handler.consuming:
        _keep_result(given[0], run.result)


def _keep_result(held: Held, result: object) -> None:
    try:
        json = fidelity.untyped_json(result)
    except Exception as error:
        held.no_result = f"It could not be written as JSON: {describe(error)[:200]}"
        return
    if len(json) > _MAX_RESULT:
        held.no_result = (
            f"It is {len(json):,} characters of JSON, and the limit is {_MAX_RESULT:,}."
        )
    elif held.scrub(json) != json:
        held.no_result = "It holds a redacted argument."
    else:
        held.result = json
