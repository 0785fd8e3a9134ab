"""The feature of a job that a workflow has started: every ending of it fills its slot."""

import logging

from msgspec.structs import replace

from .._core.errors import BrokerError, StoreError, SuishaError
from .._core.outcomes import (
    CANCELLED,
    DONE,
    DUPLICATE,
    REDUNDANT,
    SUPERSEDED,
    Kind,
    Outcome,
    dead,
    during_outage,
)
from .._stores import entries
from .._stores.workflows import Page, Query
from .._wire.envelope import WORKFLOW, Parent
from .._worker.features import Feature
from .._worker.inflight import InFlight
from .._worker.reporting.reporter import label
from . import events, messages, rounds, state
from .ports import Ports
from .state import Slot, load, state_in

log = logging.getLogger("suisha")

_MOMENT = 5
_MARK = 10
"""How many characters of a message's id tell it from the other copies of its job."""


def held_back(held: InFlight, error: Exception) -> Outcome:
    """Returns the outcome of a message that cannot be deleted, since a write or a send is owed."""
    log.warning("%s will be delivered again, and may run again. %s", label(held), error)
    return Outcome(Kind.WAIT, _MOMENT, stays=True)


class Children(Feature):
    def __init__(self, ports: Ports) -> None:
        self._ports = ports
        self._in_hand: dict[tuple[str, int], InFlight] = {}

    async def admit(self, held: InFlight) -> None:
        """A child whose slot is filled does not run again."""
        assert held.job
        extras, parent = held.job.extras, held.job.extras.parent
        if not parent:
            return
        is_by_hand = extras.generation > messages.generation_of(parent)
        if extras.wake and not is_by_hand:
            return
        try:
            page = await self._read_slot(parent)
            if is_by_hand and (page.values or extras.wake):
                held.outcome, held.features = await self._retry(parent), ()
            else:
                held.outcome = await self._obstacle(held, parent, page)
        except StoreError:
            held.outcome = during_outage(self._ports.chance())

    async def before_settling(self, held: InFlight) -> None:
        assert held.job
        try:
            if (parent := held.job.extras.parent) and (slot := await self._slot(held, parent)):
                await self._fill(held, parent, slot)
        except (StoreError, BrokerError) as error:
            held.outcome = held_back(held, error)
        finally:
            if self._in_hand.get(key := _key(held)) is held:
                del self._in_hand[key]

    async def _read_slot(self, parent: Parent) -> Page:
        query = Query(parent.id, state.slots(parent.round), key=str(parent.slot))
        return await self._ports.read(query)

    async def _obstacle(self, held: InFlight, parent: Parent, page: Page) -> Outcome | None:
        found = state_in(page.header)
        if page.values:
            slot = load(page.values[0], Slot)
            return _repeated(held, slot) if _may_owe(held, slot) else REDUNDANT
        if not (page.header and found):
            return dead(SuishaError(f"The store no longer has its workflow, {parent.id}."))
        if found.generation != parent.round.generation:
            return SUPERSEDED
        if found.ending or await events.is_cancelled(
            self._ports, parent.id, page.header, found.generation
        ):
            return replace(CANCELLED, reason="Its workflow has ended.")
        # A workflow that died while sending has sent some children twice, and close together.
        other = self._in_hand.setdefault(_key(held), held)
        if other is not held and not other.lost and other.delivery.id != held.delivery.id:
            return REDUNDANT
        self._in_hand[_key(held)] = held
        return None

    async def _retry(self, parent: Parent) -> Outcome:
        """Its dead letter has been redriven."""
        try:
            await events.retry_child(self._ports, *parent.place)
        except events.Busy:
            return Outcome(Kind.WAIT, _MOMENT)
        except StoreError:
            raise
        except SuishaError as refusal:
            return dead(refusal)
        return REDUNDANT

    async def _slot(self, held: InFlight, parent: Parent) -> Slot | None:
        """Returns None if the child has not ended."""
        outcome = held.outcome
        assert outcome
        slot = Slot(parent.index, held.name, "success", held.delivery.id[-_MARK:])
        if outcome.kind is Kind.DONE:
            return replace(slot, result=held.run.saved)
        if outcome.kind is Kind.DEAD:
            error = entries.cut(held.scrub(outcome.reason), entries.MAX_ERROR)
            return replace(slot, status="failed", error=error)
        if outcome.kind is Kind.CANCELLED:
            return replace(slot, status="cancelled", error=outcome.reason or "It was cancelled.")
        if outcome is not DUPLICATE:
            return None
        # With `once`, the run that did the work may be just about to fill the slot with its result.
        if await rounds.doubt(self._ports, parent, f"once:{parent.slot}"):
            held.outcome = Outcome(Kind.WAIT, _MOMENT)
            return None
        return replace(slot, status="duplicate", error="once dropped it, so it has no result.")

    async def _fill(self, held: InFlight, parent: Parent, slot: Slot) -> None:
        """If another copy has filled the slot, that one sends the next child. Were both to, every
        child after this one would be doubled."""
        receipt = await rounds.fill(self._ports, parent, slot)
        releases = receipt.is_applied or _is_workflow(held)
        if not releases and (values := (await self._read_slot(parent)).values):
            releases = _may_owe(held, load(values[0], Slot))
        if error := await rounds.follow_up(self._ports, parent, receipt, releases=releases):
            raise error


def _key(held: InFlight) -> tuple[str, int]:
    return held.id, held.job.extras.generation if held.job else 0


def _is_workflow(held: InFlight) -> bool:
    return bool(held.job and WORKFLOW in held.job.extras.needs)


def _may_owe(held: InFlight, slot: Slot) -> bool:
    """Whether this may be the very job that filled the slot, and that died before it went on.

    One that has waited, for the store or for a newer worker, is a new message. A workflow goes on
    from its own state.
    """
    has_waited = held.job and (held.job.extras.limited_since or held.job.extras.waiting_since)
    return not _is_workflow(held) and bool(has_waited or slot.by == held.delivery.id[-_MARK:])


def _repeated(held: InFlight, slot: Slot) -> Outcome:
    """Returns the outcome that filled the slot, since its record or dead letter may be missing."""
    if slot.status == "failed":
        return Outcome(Kind.DEAD, reason=slot.error, error=SuishaError(slot.error))
    held.run = replace(held.run, no_result="Only its workflow has it.")
    return CANCELLED if slot.status == "cancelled" else DONE
