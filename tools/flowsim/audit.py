"""What must hold during a simulation, and at its end."""

from flowsim.world import Violation, World
from suisha._stores.workflows import Query
from suisha._worker.inflight import InFlight
from suisha._workflows import decisions, messages, rounds, state
from suisha._workflows.state import LOG, Entry, Slot, load, state_in


def log_of(world: World, id: str) -> list[Entry]:
    return [load(text, Entry) for text in world.values(id, LOG)]


def workflows(world: World) -> list[str]:
    return [id for (id,) in world.db.execute("SELECT id FROM workflows")]


def step_may_start(world: World, id: str, step: str) -> None:
    if any(entry.name == step and entry.status == "success" for entry in log_of(world, id)):
        raise Violation(f"The saved step {step} ran again.")


def has_filled_its_slot(world: World, held: InFlight) -> bool:
    parent = held.job.extras.parent
    query = parent and Query(parent.id, state.slots(parent.round), key=str(parent.slot))
    return bool(query and world.read(query).values)


def child_may_start(held: InFlight, was_done: bool) -> None:
    if was_done:
        raise Violation(f"The child {held.id} ran again after it had filled its slot.")


def each_step_ended_once(world: World) -> None:
    for id in workflows(world):
        saved = [entry.name for entry in log_of(world, id) if entry.status == "success"]
        if len(saved) != len(set(saved)):
            raise Violation(f"A step was saved twice: {saved}.")


def nothing_is_forgotten(world: World, *, is_excused: bool) -> None:
    """It is called when no message is left, and no task.

    A sweep would make up for a lost message in the end. But unless one has vanished, or a sender
    with no message of its own has failed, no sweep may be needed.
    """
    for id in workflows(world):
        header = world.read(Query(id)).header
        if not (found := state_in(header)) or not header.is_open:
            continue
        is_owed = decisions.is_owed(header, found, world.time)
        if (is_owed or header.lease or found.round or found.until) and not header.due:
            raise Violation("A workflow that is owed a wake-up is not in the index.")
        if is_excused or header.lease or not (round := found.round):
            continue
        filled = {load(text, Slot).index for text in world.values(id, state.slots(round))}
        sealed = rounds.placed(id, round, 0, world.values(id, state.children(round)))
        if any(child.is_workflow for _, child in sealed):
            continue  # It has no message while it waits, and is looked at in its own right.
        if lost := [messages.child_id(each) for each, _ in sealed if each.index not in filled]:
            raise Violation(f"The child {lost[0]} has no message, and has not filled its slot.")
        raise Violation("All of a step's children have ended, and their wake-up is lost.")


def signal_in_time_won(world: World, id: str, confirmed: dict[str, float]) -> None:
    deadlines = {entry.name: entry.until for entry in log_of(world, id) if entry.until}
    for entry in log_of(world, id):
        is_timeout = entry.kind == "wait" and entry.status == "failed"
        if is_timeout and confirmed.get(entry.name, float("inf")) < deadlines.get(entry.name, 0):
            raise Violation(f"{entry.name} timed out, though its signal came in time.")
