"""A round of children in the store: its sealed list, and its slots.

Each child fills a slot of its own, so a duplicate changes nothing. With a window, the workflow
sends the first children, and the child that fills the nth slot sends the nth of the rest.
"""

from collections.abc import Sequence

from msgspec.structs import replace

from .._core.errors import BrokerError
from .._stores.workflows import Arrival, Query, Receipt
from .._wire.envelope import Parent, Round
from .._worker.inflight import Saved
from . import decisions, state, waking
from .ports import Ports, read_all
from .state import MAX_STATE, Child, Slot, dump, load, state_in

_NO_ROOM = Saved(
    problem=f"Its result would take the workflow's state past the limit of {MAX_STATE >> 20} MiB. "
    "Store large data elsewhere, and return its key."
)


def released(round: Round, filled: int) -> int:
    """Returns how many children may have been sent once that many slots are filled."""
    return min(round.window + filled, round.total) if round.window else round.total


def placed(id: str, round: Round, start: int, texts: Sequence[str]) -> list[tuple[Parent, Child]]:
    children = enumerate((load(text, Child) for text in texts), start)
    return [(Parent(id, round, slot, child.index), child) for slot, child in children]


async def unfinished(ports: Ports, id: str, round: Round) -> list[tuple[Parent, Child]]:
    """Returns the children that may have been sent, and have not filled their slots."""
    filled = {load(text, Slot).index for text in await read_all(ports, id, state.slots(round))}
    texts = (await read_all(ports, id, state.children(round)))[: released(round, len(filled))]
    return [each for each in placed(id, round, 0, texts) if each[1].index not in filled]


async def fill(ports: Ports, parent: Parent, slot: Slot) -> Receipt:
    """The write that fills the last slot also makes the workflow owed a run."""
    round, due = parent.round, ports.now() + decisions.GRACE
    name, key = state.slots(round), str(parent.slot)
    if slot.has_failed:
        note = Arrival(parent.id, state.failures(round), key, key, 0, 0, state.NO_LIMIT)
        await ports.add(note, patient=True)
    arrival = Arrival(parent.id, name, key, dump(slot), round.total, due, MAX_STATE)
    receipt = await ports.add(arrival, patient=True)
    if receipt.header and receipt.position < 0:
        small = dump(replace(slot, result=_NO_ROOM) if slot.is_done else slot)
        receipt = await ports.add(replace(arrival, value=small, room=state.NO_LIMIT), patient=True)
    return receipt


async def doubt(ports: Ports, parent: Parent, key: str) -> bool:
    """Saves the time under that key, and returns whether the key is new."""
    name, now = state.doubts(parent.round), str(ports.now())
    return (await ports.add(Arrival(parent.id, name, key, now, 0, 0, state.NO_LIMIT))).is_applied


async def follow_up(
    ports: Ports, parent: Parent, receipt: Receipt, *, releases: bool
) -> BrokerError | None:
    """Sends what a filled slot calls for: the window's next child, or the workflow's wake-up."""
    round, found = parent.round, state_in(receipt.header)
    if not found or found.ending or found.generation != round.generation:
        return None
    following = round.window + receipt.position
    if releases and round.window and following < round.total:
        page = await ports.read(Query(parent.id, state.children(round), following, 1))
        return await ports.send_children(placed(parent.id, round, following, page.values))
    if receipt.position == round.total - 1:
        return await waking.wake_if_owed(ports, parent.id, receipt.header)
    return None
