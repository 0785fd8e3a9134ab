"""Reads a workflow's status, steps and result from its state."""

from msgspec import Struct
from msgspec.structs import replace

from .._core.records import FailedChild, Status, StepRecord
from .._stores.workflows import Query
from .._wire.envelope import Round, moment
from .._worker.inflight import Saved
from . import decisions, events, messages, state
from .history import History
from .ports import Ports, read_all
from .state import LOG, RESULT, Child, Entry, Slot, State, load, state_in

_MOST_FAILED = 20


class View(Struct, frozen=True):
    status: Status
    state: State


async def view(ports: Ports, id: str) -> View | None:
    """Returns None if it has not run yet, is unknown, or has expired."""
    header = (await ports.read(Query(id))).header
    if not (header and (found := state_in(header))):
        return None
    is_cancelled = await events.is_cancelled(ports, id, header, found.generation)
    return View(decisions.status_of(header, found, is_cancelled, ports.now()), found)


async def result(ports: Ports, id: str) -> Saved:
    page = await ports.read(Query(id, RESULT, most=1))
    return load(page.values[0], Saved) if page.values else Saved(problem="It has expired.")


async def first_child(ports: Ports, id: str, round: Round) -> Child | None:
    page = await ports.read(Query(id, state.children(round), most=1))
    return load(page.values[0], Child) if page.values else None


async def steps(ports: Ports, id: str) -> list[StepRecord]:
    """Returns the steps in the order in which they were first saved."""
    found = await view(ports, id)
    entries = History(await read_all(ports, id, LOG)).entries.values() if found else ()
    is_over = bool(found and found.status in ("success", "failed", "cancelled"))
    records = {entry.name: _record(entry, is_over, ports.now()) for entry in entries}
    fuller = await ports.together(
        _with_children(ports, id, entry, records[entry.name]) for entry in entries if entry.rounds
    )
    return list((records | {each.name: each for each in fuller}).values())


def _record(entry: Entry, is_over: bool, now: float) -> StepRecord:
    is_cut_short = is_over and not entry.has_ended
    return StepRecord(
        name=entry.name,
        kind=entry.kind,
        status="cancelled" if is_cut_short else entry.status,
        error=entry.error or None,
        done=int(entry.has_ended),
        total=1,
        failures=entry.failures,
        started_at=moment(entry.started or now),
        ended_at=moment(entry.ended) if entry.ended else None,
        due_at=moment(entry.until) if entry.until and not is_cut_short else None,
        signal=entry.signal or None,
        traceback=entry.trace or None,
    )


async def _with_children(ports: Ports, id: str, entry: Entry, record: StepRecord) -> StepRecord:
    """It reads only a few items, however many children there are."""
    first, last = entry.rounds[0], entry.rounds[-1]
    child, slots = (
        await first_child(ports, id, first),
        await ports.read(Query(id, state.slots(last))),
    )
    noted = await ports.read(Query(id, state.failures(last), most=_MOST_FAILED))
    filled = await ports.together(
        ports.read(Query(id, state.slots(last), key=key)) for key in noted.values
    )
    failed = [
        FailedChild(
            id=messages.derived_id(id, entry.name, slot.index),
            name=slot.name,
            index=slot.index,
            status="failed" if slot.status == "failed" else "cancelled",
            error="See the job's own record." if entry.redacts else slot.error,
        )
        for slot in (load(text, Slot) for page in filled for text in page.values)
        if slot.has_failed
    ]
    failures = noted.length - len(noted.values) + len(failed)
    return replace(
        record,
        total=first.total,
        done=first.total - (0 if entry.has_ended else last.total - slots.length),
        failures=entry.failures if entry.has_ended else failures,
        child=messages.derived_id(id, entry.name, 0) if entry.kind == "call" else None,
        child_name=child.name if child else None,
        failed_children=failed,
    )
