"""Sweeps the index: it wakes the workflows that are owed a run, and looks for vanished children."""

import logging
from collections.abc import Sequence

from .._core.errors import BrokerError
from .._core.outcomes import UNKNOWN_TO_ALL
from .._stores.workflows import Change, Header, Query
from .._wire.envelope import Parent, Round
from . import decisions, messages, rounds, state, waking
from .history import History
from .ports import Ports, Sighting, read_all
from .state import Child, Slot, State, state_in

log = logging.getLogger("suisha")

_MOST = 200
_CLAIM = 20
"""If a sweeper dies, another takes what it had claimed after this many seconds."""
_AT_ONCE = 200
_COUNTS_LAG = 50
"""The seconds for which SQS may count a queue as empty after a send."""
_OVERDUE_AFTER = 6
"""A workflow has waited for about an hour by this check."""
_BAD_ENDINGS = "failed", "cancelled"
_VANISHED = (
    "Its message vanished twice without a result. Its queue was purged, retention ended, or a "
    "redrive policy moved it to the dead-letter queue."
)


async def sweep(ports: Ports) -> tuple[int, BrokerError | None]:
    """Returns how many were due, and the first send that failed. It raises `StoreError`."""
    due = await ports.claim(ports.now() + _CLAIM, _MOST)
    errors = await ports.together(_attend(ports, id, header) for id, header in due)
    return len(due), next(filter(None, errors), None)


async def _attend(ports: Ports, id: str, header: Header) -> BrokerError | None:
    found = state_in(header)
    if found and found.round and not decisions.is_owed(header, found, ports.now()):
        return await _check(ports, id, header, found, found.round)
    return await waking.wake_if_owed(ports, id, header)


async def _check(
    ports: Ports, id: str, header: Header, found: State, round: Round
) -> BrokerError | None:
    """It goes on to the next children only while it finds some that are missing."""
    unfinished, gone_before = await rounds.unfinished(ports, id, round), dict[str, float]()
    if unfinished and header.sweeps >= _OVERDUE_AFTER:
        log.warning(
            'Workflow %s %s has long been waiting at step "%s", for %d jobs such as %s.',
            *(found.name, id, round.step, len(unfinished), messages.child_id(unfinished[0][0])),
        )
    for start in range(0, len(unfinished), _AT_ONCE):
        some = unfinished[start : start + _AT_ONCE]
        for queue in {child.queue for _, child in some} - gone_before.keys():
            gone_before[queue] = ports.now() - await ports.longest_stay(queue)
        seen = await _sightings(ports, id, round, [parent for parent, _ in some])
        missing = await ports.together(
            _look_for(ports, parent, child, sighting, gone_before[child.queue], found.since)
            for (parent, child), sighting in zip(some, seen, strict=True)
        )
        if error := next((each for each in missing if isinstance(each, BrokerError)), None):
            return error
        if not any(missing):
            break
    due = decisions.next_check(header.sweeps, ports.now())
    await ports.change(Change(id, header.fence, header.arrivals, due=due))
    return None


async def _sightings(
    ports: Ports, id: str, round: Round, parents: Sequence[Parent]
) -> list[Sighting | None]:
    """It ignores failures from before the step began. Those are of an earlier workflow with the
    same id, whose state has expired."""
    seen = await ports.sightings([messages.child_id(parent) for parent in parents])
    if not any(each and each.status in _BAD_ENDINGS for each in seen):
        return seen
    entry = History(await read_all(ports, id, state.LOG)).entries.get(round.step)
    began = entry.started - decisions.SKEW if entry else 0
    return [None if s and s.status in _BAD_ENDINGS and s.time < began else s for s in seen]


async def _look_for(
    ports: Ports,
    parent: Parent,
    child: Child,
    seen: Sighting | None,
    gone_before: float,
    since: float,
) -> bool | BrokerError:
    """Returns whether the child is missing. One that only seems so is first sent again.

    Its queue holds no message that was sent before the time `gone_before`.
    """
    id, doubts, key = messages.child_id(parent), state.doubts(parent.round), str(parent.slot)
    if child.is_workflow and (own := (await ports.read(Query(id))).header) and own.is_open:
        return False
    if not seen and await _seems_unsent(ports, parent):
        return await _send_again(ports, parent, child, f"unsent:{key}")
    is_unread = False
    if seen and _has_ended_badly(seen, parent):
        if not (is_unread := seen.error.endswith(UNKNOWN_TO_ALL)):  # As by a purge.
            return await _give_up(ports, parent, child, seen.error or "It was cancelled.")
        key = f"{key}:{seen.time}"  # It has never run, so each such death gets another send.
    resent: Sequence[str] = (await ports.read(Query(parent.id, doubts, key=key))).values
    last_sign = max(since, seen.time if seen else 0, *map(float, resent))
    is_gone = (is_unread and not resent) or last_sign + _COUNTS_LAG <= gone_before
    if not is_gone or await _is_filled(ports, parent):
        return False
    if resent:
        return await _give_up(ports, parent, child, _VANISHED)
    return await _send_again(ports, parent, child, key)


async def _seems_unsent(ports: Ports, parent: Parent) -> bool:
    """Takes a child that has no record. Past the first window, each is sent by the child that
    frees its place, which may have died first. A record may only be late, so it takes two checks.
    """
    if not 0 < parent.round.window <= parent.slot:
        return False
    if await rounds.doubt(ports, parent, f"unseen:{parent.slot}"):
        return False
    query = Query(parent.id, state.doubts(parent.round), key=f"unsent:{parent.slot}")
    return not (await ports.read(query)).values


async def _send_again(ports: Ports, parent: Parent, child: Child, key: str) -> bool | BrokerError:
    log.warning(
        "%s %s of workflow %s seems to have vanished, so it is sent again.",
        *(child.name, messages.child_id(parent), parent.id),
    )
    if error := await ports.send_children([(parent, child)]):
        return error
    await rounds.doubt(ports, parent, key)
    return True


def _has_ended_badly(seen: Sighting, parent: Parent) -> bool:
    is_current = seen.generation >= messages.generation_of(parent)
    return is_current and seen.status in _BAD_ENDINGS


async def _is_filled(ports: Ports, parent: Parent) -> bool:
    query = Query(parent.id, state.slots(parent.round), key=str(parent.slot))
    return bool((await ports.read(query)).values)


async def _give_up(ports: Ports, parent: Parent, child: Child, why: str) -> bool | BrokerError:
    receipt = await rounds.fill(ports, parent, Slot(child.index, child.name, "failed", error=why))
    error = await rounds.follow_up(ports, parent, receipt, releases=receipt.is_applied)
    return True if error is None else error
