"""Gives each message of a call its outcome and its report.

It works on the handler's own thread, because printing an error or encoding a result runs user code.
"""

import traceback
from collections.abc import Callable, Sequence
from typing import Any

from msgspec.structs import replace

from ..._core.errors import describe
from ..._core.outage import chance
from ..._core.outcomes import DONE, Outcome
from ..._telemetry import sentry
from ..._telemetry.logs import users_traceback
from ..._wire import redaction, text
from ..._wire.values import codec
from ..._wire.values.fidelity import Changed
from ..call import Call, Input, Result
from ..inflight import InFlight, RunReport, Saved
from .failures import RecentFailures
from .outcomes import decide, ending_of

Conclusion = tuple[InFlight, Outcome, RunReport]

MAX_SAVED = 2**20
_MAX_RESULT = 65_536


def conclude(
    call: Call, result: Result, failures: RecentFailures, keeps_results: bool
) -> list[Conclusion]:
    report = result.report or RunReport(result.began, result.duration, result.progress)
    first = call.inputs[0]
    if not first.records and ending_of(result) is DONE:  # The usual case: a job succeeded.
        if result.value is not None and keeps_results:
            report = _with_value(report, first.held, result.value)
        job = first.held.job
        is_saved = job and (call.handler.driver or (job.suisha and job.suisha.parent))
        if is_saved and result.began and not result.report:  # A child process has made its own.
            assert call.handler.save_result
            saved = to_save(call.handler.save_result, result.value, first.held.scrub)
            report = replace(report, saved=saved)
        return [(first.held, DONE, report)]
    if (names := call.handler.redact) and len(call.inputs) > 1:
        each = (redaction.redact(one.held.arguments, names) for one in call.inputs)
        report = replace(report, secrets=redaction.merged(each))
    decided = [(each.held, outcome_of(each, result)) for each in call.inputs]
    if sentry.is_on():  # Before the error's frames are cleared.
        from ..reporting import incidents

        report = incidents.concluded(call, decided, report)
    if type(result.ending) is not Outcome:
        failures.add(result.ending)  # type: ignore[arg-type]
    return _with_traces(decided, report)


def to_save(
    write: Callable[[Any], tuple[str, Any]], value: object, scrub: Callable[[str], str]
) -> Saved:
    """Returns a result as a workflow keeps it, or the reason that it cannot."""
    try:
        json, notes = write(value)
    except Exception as error:
        why = error.without_values if isinstance(error, Changed) else codec.explain(error)
        return Saved(
            problem=f"Its result cannot be saved: {scrub(why)[:300]}. A result must fit its "
            "function's return annotation, or without one be plain JSON. Call a function that has "
            "no annotation from one that has."
        )
    if len(json) > MAX_SAVED // 4 and (size := len(json.encode())) > MAX_SAVED:
        return Saved(
            problem=f"Its result is {size:,} bytes of JSON, and the limit is {MAX_SAVED:,}. Store "
            "the data elsewhere, and return its key."
        )
    return Saved(json, notes)


def outcome_of(message: Input, result: Result) -> Outcome:
    held, said = message.held, [record._verdict for record in message.records]
    if said == [None] and ending_of(result) is DONE:  # Spares a consumer's success the random draw.
        return DONE
    assert held.handler
    return decide(result, said, held.handler.retry, held.attempt, held.is_last_attempt, chance())


def _with_traces(
    decided: Sequence[tuple[InFlight, Outcome]], report: RunReport
) -> list[Conclusion]:
    """One error can fail a whole batch, and is formatted once."""
    reports = {id(None): report}
    for _, outcome in decided:
        if id(outcome.error) not in reports:
            reports[id(outcome.error)] = report if report.trace else _with_trace(report, outcome)
    return [(held, outcome, reports[id(outcome.error)]) for held, outcome in decided]


def _with_trace(report: RunReport, outcome: Outcome) -> RunReport:
    if not (raised := users_traceback(outcome.error)):
        return report
    try:
        return replace(report, trace="".join(traceback.format_exception(*raised)))
    except BaseException:
        trace = "".join(traceback.format_tb(raised[2])) + describe(raised[1])
        return replace(report, trace=trace, is_printable=False)


def _with_value(report: RunReport, held: InFlight, value: object) -> RunReport:
    assert held.handler
    assert held.handler.write_result
    try:
        json, notes = held.handler.write_result(value)
    except BaseException as error:
        why = f"It could not be written as JSON: {held.scrub(describe(error))[:200]}"
        return replace(report, no_result=why)
    if len(json) > _MAX_RESULT:
        why = f"It is {len(json):,} characters of JSON, and the limit is {_MAX_RESULT:,}."
        return replace(report, no_result=why)
    if secrets := held.secrets:
        names, why = held.handler.redact, "It has a field that the job redacts."
        if redaction.WHOLE_RESULT in names:
            return replace(report, no_result=why)
        if (shown := redaction.redact(json, names)).has_hidden:
            kept = shown.json if secrets.scrub(shown.json) == shown.json else None
            return replace(report, result=kept, no_result=why)
        if secrets.scrub(whole := f"{json} {text.dump(notes)}") != whole:
            return replace(report, no_result="It holds a redacted argument.")
    return replace(report, result=json, result_notes=notes)
