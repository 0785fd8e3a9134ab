"""Tells what became of each message: in the log, to hooks, in metrics and in its record."""

import logging
import time
from collections import Counter
from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Literal

from msgspec import Struct
from msgspec.structs import replace

from ..._core.outcomes import DONE, HAND_BACK, SUPERSEDED, Kind, Outcome
from ..._core.records import Status
from ..._telemetry import sentry
from ..._telemetry.events import Event, EventName, Events
from ..._telemetry.logs import JOB_FIELDS, one_line, span, undo_disabling, users_traceback
from ..._wire.details import RunDetails
from ..call import Activity, Call
from ..inflight import InFlight

if TYPE_CHECKING:
    from ..._telemetry.vitals import Monitor
    from .recorder import Recorder

log = logging.getLogger("suisha")

_SUMMARY_EVERY = 10
_OVERRUN_SLACK = 1

Reason = Literal["empty", "budget", "limit", "stopped"]


class Report(Struct, frozen=True):
    """How many runs of a drain ended in each way, and why the drain did."""

    success: int
    retrying: int
    failed: int
    reason: Reason


class Reporter:
    """Lives on the I/O thread. A failure gets a line of its own; successes are summed up."""

    def __init__(
        self, events: Events, recorder: "Recorder | None", monitor: "Monitor | None"
    ) -> None:
        self._monitor = monitor
        self.recorder = recorder
        self.counts: Counter[str] = Counter()
        self.stuck: set[Call] = set()
        """The calls that have run past their timeout, and cannot be stopped."""
        self._events = events
        self._summarised: Counter[str] = Counter()
        self._summarised_at = time.monotonic()
        self._batch_error: BaseException | None = None

    def report(self, reason: Reason) -> Report:
        counts = self.counts
        return Report(counts["success"], counts["retrying"], counts["failed"], reason)

    def started(self, call: Call) -> None:
        """Unlike the other methods, this one is called on the handler's own thread."""
        if "processing" in self._events.hooks:
            for each in call.inputs:
                self._tell_hooks(each.held, "processing")

    def success(self, held: InFlight) -> None:
        self._note(held, "success", DONE)

    def dropped(self, held: InFlight, outcome: Outcome) -> None:
        if outcome.kind is Kind.CANCELLED:
            self._note(held, "cancelled", outcome)
            log.info("%s was cancelled.%s", label(held), f" {outcome.reason}".rstrip())
        elif outcome is SUPERSEDED:
            self._count(held, "duplicate")
            log.info("%s is dropped. %s", label(held), outcome.reason)
        else:
            self._count(held, "duplicate")
            held.run = replace(held.run, no_result="It was dropped as a duplicate.")
            self._record(held, "success", outcome)

    def handled(self, held: InFlight, outcome: Outcome) -> None:
        """Reports a wait or a failure that a workflow, or another library, has dealt with."""
        statuses: dict[Kind, Status] = {Kind.RETRY: "retrying", Kind.SNOOZE: "scheduled"}
        self._note(held, statuses.get(outcome.kind, "failed"), outcome)

    def gone(self, held: InFlight, outcome: Outcome, obstacle: str) -> None:
        """Reports a failed message that was deleted before its run, and has no dead letter."""
        self._note(held, "failed", replace(outcome, is_handled=True))
        self._log(logging.ERROR, held, outcome, f"it was deleted before it ran. {obstacle}")

    def handed_back(self, held: InFlight) -> None:
        if held.run.began:
            self._record(held, "queued", HAND_BACK)

    def postponed(self, held: InFlight, outcome: Outcome) -> None:
        if outcome.kind is Kind.RETRY:
            self._note(held, "retrying", outcome)
            self._log(
                logging.WARNING, held, outcome, f"it will be retried in {span(outcome.delay)}."
            )
        elif outcome.kind is Kind.SNOOZE:
            self._note(held, "scheduled", outcome)
        else:
            self._record(held, "retrying" if held.attempt > 1 else "scheduled", outcome)
        if outcome.kind is Kind.UNKNOWN and held.job and not held.job.extras.waiting_since:
            reason = one_line(outcome.reason)
            log.warning(
                "%s waits up to an hour for a worker that knows it. %s", label(held), reason
            )

    def dead(self, held: InFlight, outcome: Outcome, target: str) -> None:
        self._note(held, "failed", outcome)
        self._log(logging.ERROR, held, outcome, f'it was dead-lettered to "{target}".')

    def kept(self, held: InFlight, outcome: Outcome, wait: float, obstacle: str) -> None:
        """Reports a message that has failed for good but could not be dead-lettered.

        Hooks are told that it failed. Its record says that it will run again, so it can be
        cancelled.
        """
        self._count(held, "failed")
        self._record(held, "retrying", replace(outcome, delay=wait))
        self._tell_sentry(held, outcome)
        if "failed" in self._events.hooks:
            self._tell_hooks(held, "failed", outcome.error)
        fate = f"it stays in its queue, and comes back every {span(wait)} until retention ends."
        self._log(logging.ERROR, held, outcome, f"{fate} {obstacle}")

    def tick(self, running: list[Activity]) -> None:
        if self.recorder:
            self.recorder.tick(running)
        now = time.monotonic()
        overdue = {each.call for each in running if _overran(each, now)}
        for call in overdue - self.stuck:
            log.error(
                "%s is stuck: it has run past its timeout and cannot be stopped. It keeps its "
                "slot and its lease until it returns. Have it raise once current().stopping.",
                label(call.first),
            )
        self.stuck = overdue
        if now >= self._summarised_at + _SUMMARY_EVERY:
            recent, stuck = self.counts - self._summarised, len(overdue)
            if recent or stuck:
                log.info(
                    "In the last %d s: %s; %d running%s.",
                    *(_SUMMARY_EVERY, tally(recent), len(running)),
                    f", {stuck} of them stuck" if stuck else "",
                )
            self._summarised, self._summarised_at = self.counts.copy(), now

    def _log(self, level: int, held: InFlight, outcome: Outcome, fate: str) -> None:
        """Logs a failure. One error can fail a whole batch, and then its traceback and its retry
        are logged only once."""
        handler, repeated = held.handler, False
        if handler and handler.consuming and handler.consuming.batch:
            repeated, self._batch_error = outcome.error is self._batch_error, outcome.error
        if repeated and outcome.kind is Kind.RETRY:
            return
        of = ""
        if handler and not (handler.executor or handler.driver) and held.run.duration is not None:
            most = handler.retry.attempts  # An attempt that is only estimated can lie beyond it.
            of = f" on attempt {held.attempt}{f' of {most}' * (held.attempt <= most)}"
        trace = None if repeated else users_traceback(outcome.error)
        if (
            handler
            and not repeated
            and (handler.redact or handler.home or not held.run.is_printable)
        ):
            fate, trace = f"{fate}\n{held.scrub(held.run.trace)}".rstrip(), None
        extra = {f"suisha_{k}": getattr(held, k) for k in JOB_FIELDS}
        if _is_for_sentry(held):
            extra |= sentry.no_event()
        undo_disabling()  # The job itself may have set logging up.
        log.log(
            level,
            "%s failed%s with %s; %s",
            *(label(held), of, one_line(held.scrub(outcome.reason)).rstrip("."), fate),
            exc_info=trace,
            extra=extra,
        )

    def _note(self, held: InFlight, status: Status, outcome: Outcome) -> None:
        self._count(held, status)
        if self.recorder:
            self.recorder.note(held, status, outcome)
        if status == "failed":
            self._tell_sentry(held, outcome)
        if status in self._events.hooks:
            self._tell_hooks(held, status, outcome.error)

    def _tell_hooks(
        self, held: InFlight, status: EventName, error: BaseException | None = None
    ) -> None:
        event = Event(
            status=status,
            id=held.id,
            name=held.name,
            queue=held.queue,
            attempt=held.attempt,
            duration=held.run.duration,
            error=error,
        )
        details = RunDetails(
            held.arguments if held.handler else None,
            held.handler.redact if held.handler else (),
            held.job.extras.headers if held.job else None,
            held.run.result if status == "success" else None,
        )
        self._events.emit(event, details)

    def _tell_sentry(self, held: InFlight, outcome: Outcome) -> None:
        """Reports a failure for good, unless the handler's side has."""
        if _is_for_sentry(held) and not held.run.is_in_sentry:
            from .incidents import report

            self._events.defer(partial(report, [held], outcome))

    def _count(self, held: InFlight, status: str) -> None:
        self.counts[status] += 1
        if self._monitor:  # A sender's names for unknown jobs must not become labels.
            self._monitor.count(
                held.queue, held.name if held.handler else "", status, held.run.duration
            )

    def _record(self, held: InFlight, status: Status, outcome: Outcome) -> None:
        """Writes the record of something that is neither counted nor told to hooks."""
        if self.recorder:
            self.recorder.note(held, status, outcome)


def _is_for_sentry(held: InFlight) -> bool:
    """Another library's task is left to Sentry's own integration with that library."""
    return sentry.is_on() and not (held.handler and held.handler.executor)


def label(held: InFlight) -> str:
    return f'{one_line(held.name, 100) or "Message"} {one_line(held.id, 100)} on "{held.queue}"'


def tally(counts: Mapping[str, int]) -> str:
    words = {"success": "succeeded", "retrying": "retried", "failed": "failed"}
    rare = {"cancelled": "cancelled", "duplicate": "dropped as duplicates"}
    words |= {status: word for status, word in rare.items() if counts.get(status)}
    return ", ".join(f"{counts[status]:,} {word}" for status, word in words.items())


def _overran(running: Activity, now: float) -> bool:
    return bool(running.timeout_at and now > running.timeout_at + _OVERRUN_SLACK)
