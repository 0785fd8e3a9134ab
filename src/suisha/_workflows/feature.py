"""The feature of a workflow's own message: it takes the lease, and afterwards suspends or ends it.

The order is always to write to the store, then to send, and only then to delete the message.
"""

import contextlib
import logging
from collections.abc import Callable

from msgspec.structs import replace

from .._core.errors import BrokerError, StoreError, SuishaError
from .._core.outcomes import (
    CANCELLED,
    DONE,
    EXPIRED,
    HAND_BACK,
    REDUNDANT,
    Kind,
    Outcome,
    dead,
    during_outage,
)
from .._stores import entries
from .._stores.workflows import ANY, Change, Header, Item, Query
from .._wire import envelope
from .._worker.features import Feature
from .._worker.inflight import InFlight, Saved
from .._worker.reporting.reporter import label
from . import decisions, events, messages
from .children import held_back
from .decisions import Verdict
from .history import History
from .lease import Lease, LeaseLost, new_owner, write_state
from .ports import Ports, read_all
from .state import LOG, MESSAGE, RESULT, Ending, State, dump, load, state_in

log = logging.getLogger("suisha")

_ENDINGS = (Kind.DONE, Kind.DEAD, Kind.CANCELLED)
_LATER = Outcome(Kind.WAIT, 2)
_ELSEWHERE = Outcome(Kind.SNOOZE, is_handled=True)
_GONE = (
    "The store no longer has this workflow's state, so it cannot go on. The state has expired, or "
    "the store has lost data."
)


class Runs(Feature):
    def __init__(self, ports: Ports) -> None:
        self.ports = ports
        self._leases: dict[InFlight, tuple[Lease, Callable[[], None]]] = {}

    async def take(self, held: InFlight) -> Lease | Outcome:
        """Returns the lease if the function is to run, or else what is to become of the message."""
        try:
            lease = await self._take(held)
            if isinstance(lease, Outcome):
                return lease
            if lease.state.ending:
                return _outcome_of(lease.state.ending)
            if lease.state.lapses >= decisions.MOST_LAPSES:
                history = History(await read_all(self.ports, held.id, LOG))
                return dead(SuishaError(_never_ends(held.name, history, lease.state.lapses)))
        except StoreError:
            return during_outage(self.ports.chance())
        return lease

    async def before_settling(self, held: InFlight) -> None:
        assert held.outcome
        # It can end without a run, as when its arguments cannot be decoded.
        needs_lease = held not in self._leases and held.outcome.kind in (Kind.DEAD, Kind.CANCELLED)
        if needs_lease and isinstance(taken := await self.take(held), Outcome):
            held.outcome = taken
        if held.outcome is EXPIRED and held.wake > 1:  # It began in time, and this is a duplicate.
            held.outcome = HAND_BACK
        try:
            if held.outcome.kind is Kind.DONE and held.run.began is None:
                await self._recall_result(held)
            if held in self._leases:
                await self._settle(held, *self._leases[held])
        except LeaseLost:
            log.warning("%s lost its lease, so another run goes on with it.", label(held))
            held.outcome = REDUNDANT
        except (StoreError, BrokerError) as error:
            held.outcome = held_back(held, error)

    async def after_settling(self, held: InFlight, is_moved: bool) -> None:
        """A workflow that is not closed here stays in the index, and is concluded again."""
        if held not in self._leases:
            return
        lease, stop_ticking = self._leases.pop(held)
        stop_ticking()
        kind = held.outcome and held.outcome.kind
        if lease.state.ending and kind in _ENDINGS and (is_moved or kind is Kind.DEAD):
            with contextlib.suppress(StoreError, LeaseLost):
                await self.ports.flush_records()
                await lease.close("" if is_moved else held.delivery.id)

    async def _take(self, held: InFlight) -> Lease | Outcome:
        job, ports = held.job, self.ports
        assert job
        # A first message nearly always finds no state, so it saves a round trip by assuming that.
        header, progress, has_read = Header(), 0, job.extras.wake
        while True:
            if has_read:
                page = await ports.read(Query(held.id, LOG))
                header, progress = page.header or Header(), page.length
            old, now = state_in(header), ports.now()
            verdict = decisions.on_message(header, old, job, held.delivery.id, now)
            if verdict not in (Verdict.RUN, Verdict.CONCLUDE):
                return _without_lease(verdict, old)
            base, items = self._begun(held, old, verdict)
            state = decisions.running(header, base, new_owner(), progress)
            until = now + ports.lease_for(state.queue)
            change = Change(held.id, header.fence, ANY, dump(state), until, until, items=items)
            is_applied, taken = await write_state(ports, change)
            if is_applied:
                # Only now may its copies, and its dead letter, say that the workflow has begun.
                for body in [value for name, _, value in items if name == MESSAGE]:
                    marked = envelope.NEEDS_ATTRIBUTES
                    held.content = replace(held.open(), body=body, attributes=marked)
                if header.lease and not state.ending:
                    log.warning("%s goes on after a run that died or hung.", label(held))
                return self._hold(held, Lease(ports, held.id, taken, state))
            has_read = True

    def _begun(
        self, held: InFlight, old: State | None, verdict: Verdict
    ) -> tuple[State, list[Item]]:
        """Returns the state from which the run starts, and what is to be written with the lease."""
        assert held.job
        generation = held.job.extras.generation
        if old and (old.generation == generation or verdict is Verdict.CONCLUDE):
            return old, []
        body = messages.wake_body(held.job, held.open().body, self.ports.now(), generation)
        if old:
            return decisions.revived(old, generation, body)
        state = State(held.name, held.queue, held.delivery.group or "", generation)
        return state, [(MESSAGE, str(generation), body)]

    def _hold(self, held: InFlight, lease: Lease) -> Lease:
        async def tick() -> bool:
            if held.settled:  # Its run was cancelled before it could hear of the lease.
                self._leases.pop(held, None)
                return False
            await lease.tick()
            return True

        held.wake = lease.state.wakes
        self._leases[held] = lease, self.ports.repeat(tick)
        return lease

    async def _recall_result(self, held: InFlight) -> None:
        """An earlier run has succeeded, and this message tells the record or the parent."""
        page = await self.ports.read(Query(held.id, RESULT, most=1), patient=True)
        saved = load(page.values[0], Saved) if page.values else Saved(problem=_GONE)
        held.run = replace(held.run, saved=saved, no_result="Ask the workflow's own handle for it.")

    async def _settle(self, held: InFlight, lease: Lease, stop_ticking: Callable[[], None]) -> None:
        assert held.outcome
        lease.on_halt = lambda: None
        if lease.is_cancelled and held.outcome is not REDUNDANT:
            held.outcome = CANCELLED
        if held.outcome.kind in _ENDINGS:
            await self._end(held, lease)
        else:
            stop_ticking()
            await self._suspend(held, lease)

    async def _suspend(self, held: InFlight, lease: Lease) -> None:
        pause, outcome = lease.pause, held.outcome
        assert outcome
        if outcome is REDUNDANT:
            raise LeaseLost
        if not (pause and outcome.is_handled):
            if lease.is_cut_off:
                log.warning("%s was cut off inside a step, which will run again.", label(held))
            await lease.hand_over()
            held.outcome = _ELSEWHERE
        elif await lease.suspend(pause):
            held.run = replace(held.run, waiting_for=pause.step)
            if held.unique and not pause.until:
                await self.ports.keep_unique(held.unique, held.id)
        elif outcome.kind is not Kind.RETRY:
            held.outcome = _ELSEWHERE

    async def _end(self, held: InFlight, lease: Lease) -> None:
        outcome, saved, items = held.outcome, held.run.saved, list[Item]()
        assert outcome
        if outcome.kind is Kind.DONE and saved.problem:
            outcome = held.outcome = dead(SuishaError(f'Workflow "{held.name}": {saved.problem}'))
        if outcome.kind is Kind.DONE:
            ending, items = Ending("success"), [(RESULT, "-", dump(saved))]
        elif outcome.kind is Kind.DEAD:
            error = entries.cut(held.scrub(outcome.reason), entries.MAX_ERROR)
            ending = replace(lease.ending or Ending("failed"), error=error)
        else:
            ending = Ending("cancelled")
        ending = await lease.end(ending, items)
        if ending.status != "success":
            if ending.status == "cancelled" and outcome.kind is not Kind.CANCELLED:
                held.outcome = CANCELLED
            await events.cancel_children(self.ports, held.id)


def _never_ends(name: str, history: History, runs: int) -> str:
    step = "".join(f', step "{each}"' for each in history.running()[-1:])
    return (
        f'Workflow "{name}"{step}: {runs} runs in a row ended inside one step. It may kill its '
        "worker, or take longer than a drain or a Lambda invocation lasts."
    )


def _without_lease(verdict: Verdict, old: State | None) -> Outcome:
    if verdict is Verdict.GONE:
        return dead(SuishaError(_GONE))
    if not (old and old.ending) or verdict in (Verdict.LATER, Verdict.DROP):
        return _LATER if verdict is Verdict.LATER else REDUNDANT
    if verdict is Verdict.REFUSE:
        return dead(SuishaError(f"It cannot be retried: {old.ending.refusal}"))
    return _outcome_of(old.ending)


def _outcome_of(ending: Ending) -> Outcome:
    if ending.status == "failed":
        return Outcome(Kind.DEAD, reason=ending.error, error=SuishaError(ending.error))
    return CANCELLED if ending.status == "cancelled" else DONE
