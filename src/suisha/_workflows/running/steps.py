"""The kinds of step. Each returns what was saved, and otherwise does its work and saves that."""

import asyncio
import logging
import traceback
from collections.abc import Callable, Iterable
from typing import Any

from msgspec.structs import replace

from ..._core import outcomes
from ..._core.errors import StepFailed
from ..._core.outcomes import HAND_BACK, Kind, Outcome
from ..._core.retry import Retry
from ..._stores import entries
from ..._telemetry.logs import users_traceback
from ..._wire.envelope import Parent
from ..._wire.values import codec
from ..._wire.values.results import Results
from ..._worker.execution.reports import to_save
from ..._worker.inflight import Saved
from ..._worker.reporting.reporter import label
from .. import messages, state
from ..history import Fault
from ..state import Child, Entry, Sent, Slot, load
from ..values import Signal, results_of
from .door import Attempt, Stop
from .fan_out import FanOut
from .run import Run, SignalTimeout

log = logging.getLogger("suisha")


class Steps:
    """`results` returns the result type of the app's job of that name, if there is one."""

    def __init__(self, run: Run, results: Callable[[str], Results | None], own: codec.Own) -> None:
        self._own = own
        self.run = run
        self._results = results
        self._fan_out = FanOut(run)

    async def step(self, attempt: Attempt, retry: Retry, entry: Entry) -> Any:
        results = results_of(attempt.function, self._own)
        while not entry.has_ended:
            entry = await self._attempt(attempt, retry, results, entry)
        if entry.status == "failed":
            raise _failure(entry)
        return _decoded(results.read_exactly, entry.result, "Its saved result")

    async def sleep(self, until: Callable[[float], float], entry: Entry) -> None:
        """`until` is given the time. It is asked only once, so a deploy does not move the end."""
        run = self.run
        if entry.has_ended:
            return
        run.check()
        if not entry.started:
            entry = replace(entry, status="scheduled", started=run.now(), until=until(run.now()))
            if entry.until > run.now():
                await run.save(entry)
        if entry.until > run.now():
            raise run.waiting(entry, run.lease.arrivals)
        await run.end(replace(entry, status="success"))

    async def wait(self, signal: Signal[Any], timeout: float | None, entry: Entry) -> Any:
        if not entry.has_ended:
            entry = await self.run.end(await self._await_signal(signal, timeout, entry))
        if entry.status == "failed":
            raise SignalTimeout(entry.name, f'Step "{entry.name}" timed out. {entry.error}')
        read = lambda json, notes: signal._read(Saved(json, notes), self._own)  # noqa: E731
        return _decoded(read, entry.result, "Its saved signal")

    async def gather(
        self, children: Iterable[Child], window: int, raises: bool, entry: Entry
    ) -> list[Any]:
        """Returns the children's results in order, with a `StepFailed` for each that has none."""
        run = self.run
        if not entry.has_ended:
            run.check()
            entry = replace(entry, started=entry.started or run.now())
            entry = await self._fan_out.finish(entry, children, window)
        elif entry.status == "failed" and raises:
            raise _failure(entry)
        slots = await self._fan_out.slots(entry)
        values = [self._value_of(entry, slots[index]) for index in range(entry.rounds[0].total)]
        failed = [each for each in values if type(each) is StepFailed]
        if not entry.has_ended:
            error = run.held.scrub(failed[0].reason) if failed else ""
            if failed and entry.kind == "map":
                error = f"{len(failed):,} of its {len(values):,} jobs failed. The first: {error}"
            status = "failed" if failed and raises else "success"
            entry = await run.end(replace(entry, status=status, error=error, failures=len(failed)))
        if failed and raises:
            raise _failure(entry)
        return values

    async def _attempt(
        self, attempt: Attempt, retry: Retry, results: Results, entry: Entry
    ) -> Entry:
        run = self.run
        while run.lease.header.lease <= run.now():  # After a freeze, another run may have done it.
            await run.save(None)
        run.check()
        if entry.until > run.now():
            kind = Kind.RETRY if entry.status == "retrying" else Kind.SNOOZE
            raise run.backing_off(Outcome(kind, reason=entry.error), entry.name, entry.until)
        if not run.door.may_start(attempt.function):
            raise Stop(HAND_BACK)
        entry = replace(entry, status="processing", started=entry.started or run.now(), until=0)
        run.lease.running[entry.name] = entry
        try:
            value = await run.door.call(replace(attempt, number=entry.failures + 1))
        except (Exception, asyncio.CancelledError) as error:
            run.lease.is_cut_off |= run.door.interruption() is HAND_BACK
            run.check()
            if not isinstance(error, Exception):
                raise
            return await self._after_error(entry, error, retry)
        finally:
            run.lease.running.pop(entry.name, None)
        saved = to_save(results.write_exactly, value, run.held.scrub)
        if saved.problem:
            raise Fault(saved.problem)
        return await run.end(replace(entry, status="success", result=saved, error="", trace=""))

    async def _after_error(self, entry: Entry, error: Exception, retry: Retry) -> Entry:
        run, number = self.run, entry.failures + 1
        outcome = outcomes.after_error(error, number, retry, run.lease.ports.chance())
        until = run.now() + outcome.delay
        if outcome.kind is Kind.SNOOZE:
            await run.save(replace(entry, status="scheduled", until=until))
            raise run.backing_off(outcome, entry.name, until)
        run.log_failure(f'at step "{entry.name}"', number, retry, outcome)
        text = entries.cut(run.held.scrub(outcome.reason), entries.MAX_ERROR)
        entry = replace(entry, failures=number, error=text, trace=self._trace_of(error))
        if outcome.kind is Kind.DEAD:
            return await run.end(replace(entry, status="failed"))
        await run.save(replace(entry, status="retrying", until=until))
        raise run.backing_off(outcome, entry.name, until)

    def _trace_of(self, error: Exception) -> str:
        try:
            trace = "".join(traceback.format_exception(*users_traceback(error) or (error,)))
        except Exception:  # Printing it runs the error's own code.
            return ""
        return entries.cut(self.run.held.scrub(trace), entries.MAX_TRACEBACK)

    async def _await_signal(
        self, signal: Signal[Any], timeout: float | None, entry: Entry
    ) -> Entry:
        """A signal wins if it was sent before the timeout, however late the workflow is woken."""
        run, saved = self.run, entry
        run.check()
        if not entry.started or entry.signal != signal.name:
            until = 0 if timeout is None else run.now() + timeout
            entry = replace(
                entry, status="scheduled", started=run.now(), until=until, signal=signal.name
            )
        position = run.history.next_signal(signal.name)
        while True:
            now = run.now()
            page = await run.io(run.lease.read(state.signals(signal.name), position, 1))
            sent = load(page.values[0], Sent) if page.values else None
            if not sent or (saved.started and 0 < entry.until < sent.time):
                break
            try:
                signal._read(sent.value, self._own)
            except Exception as error:
                entry, position = self._skip(entry, error), position + 1
            else:
                return replace(
                    entry, status="success", result=sent.value, position=position, error=""
                )
        if sent or 0 < entry.until <= now:
            return replace(entry, status="failed", error=f'No signal "{signal.name}" came in time.')
        if entry != saved:
            await run.save(entry)
        assert page.header
        raise run.waiting(entry, page.header.arrivals)

    def _skip(self, entry: Entry, error: Exception) -> Entry:
        """A signal that does not fit stays in the store, and the workflow waits for another."""
        why = entries.cut(codec.explain(error), entries.MAX_NOTE)
        text = f'A signal "{entry.signal}" was passed over, since it is of the wrong type: {why}.'
        if text != entry.error:
            log.error(
                '%s is still waiting at step "%s". %s', label(self.run.held), entry.name, text
            )
        return replace(entry, error=text)

    def _value_of(self, entry: Entry, slot: Slot) -> Any:
        results = self._results(slot.name)
        if slot.status == "duplicate" and results and _takes_none(results):
            return None
        if slot.status == "success" and results and not slot.result.problem:
            return _decoded(results.read_exactly, slot.result, f"The saved result of {slot.name}")
        id = messages.child_id(Parent(self.run.lease.id, entry.rounds[0], 0, slot.index))
        if slot.status != "success":
            return StepFailed(entry.name, f"{slot.name} {id}: {slot.error}")
        why = slot.result.problem or "The app has no such job now, so its result cannot be read."
        raise Fault(f"{slot.name} {id} has succeeded. {why}")


def _failure(entry: Entry) -> StepFailed:
    failure = StepFailed(entry.name, entry.error)
    if entry.trace:
        failure.add_note(f"\nThe step's last attempt:\n{entry.trace.rstrip()}")
    return failure


def _decoded(read: Callable[[str, Any], Any], saved: Saved, what: str) -> Any:
    try:
        return read(saved.json, saved.notes)
    except Exception as error:
        raise Fault(
            f"{what} no longer fits its type: {codec.explain(error)[:300]}. Make the type accept "
            "it again, and retry the workflow."
        ) from None


def _takes_none(results: Results) -> bool:
    try:
        results.read_exactly("null", None)
    except codec.BAD_VALUE:
        return False
    return True
