"""What happens to a workflow from outside a run: a signal, a cancellation, a retry.

Each writes to the store first, and then sends the wake-up. They raise `StoreError`.
"""

import itertools
import logging
import os

from .._core.errors import BrokerError, StoreError, SuishaError
from .._stores.broadcasts import CANCEL
from .._stores.storage import UNIQUE_LIFE
from .._stores.workflows import Arrival, Change, Header, Query
from .._wire import envelope
from .._worker.inflight import Saved
from . import decisions, messages, rounds, state, waking
from .history import History
from .lease import write_state
from .ports import Ports, read_all
from .state import LOG, MAX_STATE, MESSAGE, Sent, dump, state_in

log = logging.getLogger("suisha")

_UNSTARTED_LIFE = 60 * 86_400
_MOST_TOLD = 1000
"""How many of a map's children are told to stop. The others are dropped as they are received."""
_AT_ONCE = 200


class Busy(SuishaError):
    """A run has the workflow's lease, so this may work in a moment."""


async def expect(ports: Ports, id: str, wait: float = 0) -> Header | None:
    """Makes room for the signals of a workflow that has not run yet, unless there is some.

    Until its first run it is only a message, as any job is, so this is not indexed and expires.
    """
    life = int(wait + _UNSTARTED_LIFE)
    return (await ports.change(Change(id, 0, life=life))).header


async def is_cancelled(ports: Ports, id: str, header: Header, generation: int) -> bool:
    query = Query(id, state.cancellations(generation))
    return bool(header.arrivals and (await ports.read(query)).length)


async def signal(ports: Ports, id: str, name: str, value: Saved, key: str | None) -> None:
    """A signal whose `key` has been seen before is dropped."""
    header = (await ports.read(Query(id))).header
    await _check_open(ports, id, header, name)
    now, key = ports.now(), f"id:{key}" if key else os.urandom(12).hex()
    sent, due = dump(Sent(now, value)), now + decisions.GRACE
    receipt = await ports.add(Arrival(id, state.signals(name), key, sent, 1, due, MAX_STATE))
    if not receipt.header or ((found := state_in(receipt.header)) and found.ending):
        await _check_open(ports, id, receipt.header, name)
    if receipt.position < 0:
        raise SuishaError(
            f'Signal "{name}" was not sent, since it would take the state of workflow {id} past '
            f"the limit of {MAX_STATE >> 20} MiB."
        )
    await _wake(ports, id, receipt.header)


async def cancel(ports: Ports, id: str) -> bool:
    """Returns False if it had already ended."""
    header = (await ports.read(Query(id))).header or await expect(ports, id)
    found = state_in(header)
    if found and found.ending:
        return False
    generation, due = found.generation if found else 0, ports.now() + decisions.GRACE
    arrival = Arrival(id, state.cancellations(generation), "-", "", 1, due, 2 * MAX_STATE)
    receipt = await ports.add(arrival)
    if (found := state_in(receipt.header)) and found.ending:
        return False
    if found and found.generation != generation:
        return await cancel(ports, id)
    await _wake(ports, id, receipt.header)
    await cancel_children(ports, id)  # The wake-up may be behind all of them in the queue.
    return receipt.is_applied


async def cancel_children(ports: Ports, id: str) -> None:
    for entry in History(await read_all(ports, id, LOG)).unfinished_with_children():
        unfinished = await rounds.unfinished(ports, id, entry.rounds[-1])
        jobs = (messages.child_id(parent) for parent, child in unfinished if not child.is_workflow)
        await ports.broadcast(
            [(CANCEL + j, UNIQUE_LIFE) for j in itertools.islice(jobs, _MOST_TOLD)]
        )
        nested = [messages.child_id(parent) for parent, child in unfinished if child.is_workflow]
        for start in range(0, len(nested), _AT_ONCE):
            await ports.together(cancel(ports, each) for each in nested[start : start + _AT_ONCE])


async def retry(ports: Ports, id: str, generation: int | None = None) -> tuple[int, Header]:
    """Makes a workflow that has failed or is cancelled owed a run. The caller then wakes it.

    A redrive gives its letter's `generation`. Returns the generation that the workflow now has.
    """
    while True:
        header, old = await _with_state(ports, id)
        if generation is not None and old.generation >= generation:
            return old.generation, header
        await _check_retry(ports, id, header, old)
        [body] = (await ports.read(Query(id, MESSAGE, key=str(old.generation)))).values
        new, now = generation or old.generation + 2, ports.now()
        body = messages.wake_body(envelope.read(body), body, now, new)
        fresh, items = decisions.revived(old, new, body)
        due = now + decisions.GRACE
        change = Change(id, header.fence, state=dump(fresh), lease=0, due=due, items=items)
        is_applied, header = await write_state(ports, change)
        if is_applied:
            return new, header


async def retry_child(ports: Ports, id: str, step: str, index: int) -> None:
    """Has the parent run a child again once the rest of its step's children have ended."""
    while True:
        header, round = await check_retry_child(ports, id, step)
        # The state stays as it is, but the fence shows that no run has looked in between.
        mark = [(state.retried(round), str(index), str(index))]
        due = header.due
        change = Change(id, header.fence, header.arrivals, header.state, due=due, items=mark)
        if (await ports.change(change)).is_applied:
            return


async def check_retry(ports: Ports, id: str) -> state.State:
    """Raises what `retry` would, and changes nothing."""
    header, found = await _with_state(ports, id)
    await _check_retry(ports, id, header, found)
    return found


async def check_retry_child(ports: Ports, id: str, step: str) -> tuple[Header, envelope.Round]:
    """Raises what `retry_child` would, and changes nothing."""
    header = (await ports.read(Query(id))).header
    found = state_in(header)
    if not (header and found):
        raise SuishaError(f"The store no longer has its workflow, {id}, so nothing waits for it.")
    if decisions.is_leased(header, ports.now()) and not found.ending:
        raise Busy(f"Its workflow {id} is running. Try again in a moment.")
    round = not found.ending and found.round
    if not (round and round.step == step):
        raise SuishaError(
            f'Its workflow has seen it fail at step "{step}", so it cannot be '
            f"retried alone. Retry the workflow, {id}."
        )
    return header, round


async def _with_state(ports: Ports, id: str) -> tuple[Header, state.State]:
    header = (await ports.read(Query(id))).header
    if not (header and (found := state_in(header))):
        raise SuishaError(
            f"Workflow {id} has no state to go on from: it never ran, or has expired. Enqueue "
            "a new one."
        )
    return header, found


async def _check_open(ports: Ports, id: str, header: Header | None, name: str) -> None:
    found, start = state_in(header), f'Signal "{name}" was not sent, since'
    if not header:
        raise SuishaError(f"{start} there is no workflow {id}. It may have ended and expired.")
    if found and found.ending:
        ended = {"success": "succeeded", "failed": "failed", "cancelled": "been cancelled"}
        raise SuishaError(f"{start} workflow {found.name} {id} has {ended[found.ending.status]}.")
    if await is_cancelled(ports, id, header, found.generation if found else 0):
        raise SuishaError(f"{start} workflow {id} has been cancelled.")


async def _check_retry(ports: Ports, id: str, header: Header, old: state.State) -> None:
    start = f"Workflow {old.name} {id} cannot be retried:"
    if old.ending and old.ending.refusal:
        raise SuishaError(f"{start} {old.ending.refusal}")
    if old.ending and old.ending.status == "success":
        raise SuishaError(f"{start} it has succeeded.")
    if not (old.ending or await is_cancelled(ports, id, header, old.generation)):
        raise SuishaError(f"{start} it has neither failed nor been cancelled.")
    if decisions.is_leased(header, ports.now()):
        raise Busy(f"{start} its last run is still ending. Try again in a moment.")


async def _wake(ports: Ports, id: str, header: Header | None) -> None:
    error: BrokerError | StoreError | None
    try:
        error = await waking.wake_if_owed(ports, id, header)
    except StoreError as raised:
        error = raised
    if error:
        log.warning("Workflow %s could not be woken, so the next sweep will wake it. %s", id, error)
