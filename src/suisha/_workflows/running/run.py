"""One run of a workflow's function: it replays the saved steps, and goes on until it must wait.

It runs on the handler's side, and is async only so that it is written once: behind a sync
function's door, nothing here ever yields.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable, Coroutine, Iterator, Sequence
from typing import Any, NoReturn, TypeVar

from msgspec.structs import replace

from ..._core import io, outcomes, sqs
from ..._core.errors import StepFailed, StoreError, SuishaError, describe
from ..._core.outcomes import CANCELLED, DONE, HAND_BACK, REDUNDANT, Kind, Outcome
from ..._core.retry import Retry
from ..._stores.workflows import Item
from ..._telemetry.logs import one_line, span, users_traceback
from ..._worker.inflight import InFlight
from ..._worker.reporting.reporter import label
from .. import state
from ..decisions import Pause
from ..history import Fault, History
from ..lease import Lease, LeaseLost
from ..state import LOG, Entry
from .door import Door, Stop, Unwind

log = logging.getLogger("suisha")

T = TypeVar("T")

_SWALLOWED = (
    "The function caught the exception by which a workflow stops to wait. Write `except Exception` "
    "in place of a bare `except` or `except BaseException`, and do not return from `finally`."
)


class WorkflowError(SuishaError):
    """A workflow's code or state is at fault. It fails the workflow even if it is caught."""


class SignalTimeout(SuishaError, TimeoutError):
    def __init__(self, step: str, reason: str) -> None:
        super().__init__(reason)
        self.step = step


class Run:
    """It has what all kinds of step share. `steps.py` has the kinds."""

    def __init__(self, held: InFlight, lease: Lease, door: Door, retry: Retry) -> None:
        self.held, self.lease, self.door = held, lease, door
        self.history = History()
        self.now = lease.ports.now
        self._retry = retry
        self._stops: list[Stop] = []
        self._fault: WorkflowError | None = None
        self._is_unwinding = self._is_over = self._has_saved = False
        self._last_step = ""
        self._calls_while_unwinding = 0

    async def execute(self, function: Callable[[], Awaitable[object]]) -> tuple[Outcome, object]:
        """Returns the message's outcome and the function's value. It tells the lease the rest."""
        value = error = None
        try:
            await self._load()
            value = await function()
        except BaseException as raised:
            error = raised
        self._is_over = True
        await self.door.quiet()
        return self._conclude(error), value

    async def perform(
        self, name: str, kind: state.Kind, work: Callable[[Entry], Awaitable[T]]
    ) -> T:
        """Does one call of the flow, and turns whatever stops it into the end of the run."""
        if self._is_over:
            raise WorkflowError(f'Step "{name}" came after its workflow\'s function had ended.')
        if self._fault or self._is_unwinding:  # It has caught that, or is in a `finally` block.
            await self._slow_an_endless_loop()
            await self.door.unwind()
        try:
            if misuse := self.door.misuse(waits=kind != "step"):
                raise Fault(misuse)
            entry = self.history.reach(name, kind)
            self._last_step = name
            self.door.enter()
            try:
                await self.door.in_turn(self.history.order_of(entry))
                return await work(entry)
            finally:
                self.door.leave()
        except Fault as fault:
            self.fail(name, str(fault))
        except Stop as stop:
            self._stops.append(stop)
        await self.door.quiet()
        self._is_unwinding = not self._is_over
        return await self.door.unwind()

    def fail(self, step: str, text: str) -> NoReturn:
        """Only the first fault is an `Exception`, so that a loop which catches those still ends."""
        if self._fault:
            raise Unwind
        self._fault = self._faulty(step, text)
        raise self._fault from None

    async def io(self, work: Coroutine[Any, Any, T]) -> T:
        try:
            return await self.door.io(work)
        except LeaseLost:
            raise Stop(REDUNDANT) from None
        except StoreError as error:
            log.warning(
                "%s stops, and what it has not saved will run again. %s", label(self.held), error
            )
            raise Stop(HAND_BACK) from None

    async def save(self, entry: Entry | None, items: Sequence[Item] = ()) -> None:
        await self.io(self.lease.save(entry, items))
        if entry:
            self.history.apply(entry)
            self._has_saved |= entry.has_ended

    async def end(self, entry: Entry) -> Entry:
        """Saves how a step ended."""
        await self.save(entry := replace(entry, ended=self.now(), until=0))
        if self.lease.ports.stops_after_steps:
            raise Stop(HAND_BACK)
        return entry

    def check(self) -> None:
        """Raises `Stop` unless new work may start."""
        if self.lease.is_lost:
            raise Stop(REDUNDANT)
        if self.lease.is_cancelled:
            raise Stop(CANCELLED)
        if outcome := self.door.interruption():
            raise Stop(outcome)

    def waiting(self, entry: Entry, arrivals: int) -> Stop:
        delay = max(entry.until - self.now(), 0) if entry.until else 0
        return Stop(
            Outcome(Kind.SNOOZE, delay, is_handled=True),
            Pause(arrivals, entry.name, entry.until, signal=entry.signal),
        )

    def backing_off(self, outcome: Outcome, step: str, until: float, failures: int = 0) -> Stop:
        """A short wait is a delayed message, as a job's retry is, and so needs no sweep."""
        delay, is_retrying = max(until - self.now(), 0), outcome.kind is Kind.RETRY
        by_message = delay <= sqs.MAX_DELAY
        pause = Pause(self.lease.arrivals, step, until, None, by_message, is_retrying, failures)
        return Stop(replace(outcome, delay=delay, is_handled=True), pause)

    def log_failure(self, what: str, attempt: int, retry: Retry, outcome: Outcome) -> None:
        held, is_last = self.held, outcome.kind is Kind.DEAD
        fate = (
            "the step has failed for good"
            if is_last
            else f"it will be retried in {span(outcome.delay)}"
        )
        log.warning(
            "%s failed %s on attempt %d of %d with %s; %s.",
            *(label(held), what, attempt, retry.attempts),
            *(one_line(held.scrub(outcome.reason)).rstrip("."), fate),
            exc_info=None if held.secrets else users_traceback(outcome.error),
        )

    async def _slow_an_endless_loop(self) -> None:
        """Nothing can end a loop that catches everything, but it need not starve the worker."""
        self._calls_while_unwinding += 1
        if self._calls_while_unwinding == state.MAX_STEPS + 1:
            log.error("%s is in an endless loop. %s", label(self.held), self._fault or _SWALLOWED)
        if self._calls_while_unwinding > state.MAX_STEPS:
            await self.door.io(io.sleep(1))

    async def _load(self) -> None:
        lease = self.lease
        if lease.header.arrivals:
            await self.io(lease.catch_up(lease.header))
        self.check()
        if lease.state.wakes > 1:
            self.history = History(await self.io(lease.read_all(LOG)))

    def _faulty(self, step: object, text: str) -> WorkflowError:
        shown = one_line(str(step), state.MAX_NAME)
        return WorkflowError(f'Workflow "{self.held.name}", step "{shown}": {text}')

    def _conclude(self, error: BaseException | None) -> Outcome:
        if isinstance(error, Stop):  # The function never began.
            return error.outcome
        halt = next((each.outcome for each in self._stops if not each.pause), None)
        if halt and halt is not HAND_BACK:
            return halt
        if self._fault:
            return outcomes.dead(self._fault)
        if self._is_unwinding:
            if self.door.may_be_swallowed and not any(type(e) is Unwind for e in _members(error)):
                return outcomes.dead(self._faulty(self._last_step, _SWALLOWED))
            return halt or self._paused()
        if error is None:
            return DONE
        if outcome := self.door.interruption():
            return outcome
        return self._after_error(error)

    def _paused(self) -> Outcome:
        """Of steps side by side, the one that is due first decides."""
        pauses = [(stop.pause, stop.outcome) for stop in self._stops if stop.pause]
        pause, outcome = min(pauses, key=lambda each: each[0].until or float("inf"))
        self.lease.pause = replace(pause, arrivals=min(each.arrivals for each, _ in pauses))
        return outcome

    def _after_error(self, error: BaseException) -> Outcome:
        """An error that follows from a saved failure would come again, so it is not retried."""
        steps = [
            each.step for each in _chain(error) if isinstance(each, StepFailed | SignalTimeout)
        ]
        if isinstance(error, asyncio.CancelledError):
            error = RuntimeError("Something that the workflow awaited was cancelled.")
        failures = 0 if self._has_saved else self.lease.state.failures
        outcome = outcomes.after_error(error, failures + 1, self._retry, self.lease.ports.chance())
        if outcome.kind is Kind.DEAD or (steps and outcome.kind is Kind.RETRY):
            self.lease.ending = self.history.failure(describe(error), steps)
            return outcomes.dead(error)
        if outcome.kind is Kind.RETRY:
            failures += 1
            self.log_failure("between steps", failures, self._retry, outcome)
        stop = self.backing_off(outcome, "", self.now() + outcome.delay, failures)
        self.lease.pause = stop.pause
        return stop.outcome


def _members(error: BaseException | None) -> Iterator[BaseException]:
    if isinstance(error, BaseExceptionGroup):
        for each in error.exceptions:
            yield from _members(each)
    elif error is not None:
        yield error


def _chain(error: BaseException | None) -> Iterator[BaseException]:
    """Yields the error, and every error that led to it."""
    pending, seen = list(_members(error)), set[int]()
    while pending:
        if id(each := pending.pop()) not in seen:
            seen.add(id(each))
            yield each
            pending += [*_members(each.__cause__), *_members(each.__context__)]
