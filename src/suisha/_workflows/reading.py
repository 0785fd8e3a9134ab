"""Reads a workflow's status, steps and result from its state."""

from msgspec import Struct

from .._core.records import Status, StepRecord
from .._stores.workflows import Query
from .._wire.envelope import moment
from .._worker.inflight import Saved
from . import decisions, events, state
from .history import History
from .ports import Ports, read_all
from .state import LOG, RESULT, Entry, State, load, state_in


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


async def steps(ports: Ports, id: str) -> list[StepRecord]:
    """Returns the steps in the order in which they were first saved."""
    found = await view(ports, id)
    entries = History(await read_all(ports, id, LOG)).entries.values() if found else ()
    is_over = bool(found and found.status in ("success", "failed", "cancelled"))
    return [await _record(ports, id, entry, is_over) for entry in entries]


async def _record(ports: Ports, id: str, entry: Entry, is_over: bool) -> StepRecord:
    done, total = int(entry.has_ended), 1
    if entry.rounds:
        last, done = entry.rounds[-1], (total := entry.rounds[0].total)
        if not entry.has_ended:
            done -= last.total - (await ports.read(Query(id, state.slots(last)))).length
    is_cut_short = is_over and not entry.has_ended
    return StepRecord(
        name=entry.name,
        kind=entry.kind,
        status="cancelled" if is_cut_short else entry.status,
        error=entry.error or None,
        done=done,
        total=total,
        failures=entry.failures,
        started_at=moment(entry.started or ports.now()),
        ended_at=moment(entry.ended) if entry.ended else None,
        due_at=moment(entry.until) if entry.until and not is_cut_short else None,
        signal=entry.signal or None,
    )
