"""Keeps the number of records within the cap, and corrects those that a dead worker left."""

from collections import defaultdict
from functools import partial

import msgspec
from msgspec.structs import replace

from . import entries
from .entries import AttemptEntry, Keep
from .link import Link
from .protocol import NEVER, Coordination, Records, Stored, Update
from .workflows import Store

_AT_ONCE = 1000
_REAP_EVERY = 2
_TURNS = 100_000
"""The mark's step for each period. It must be larger than the number of workers."""
_TURN_LIFE = 3600


async def trim(link: Link[Records], keep: Keep, now: int) -> None:
    """Delete records until each status has at most as many as are kept.

    The oldest records of the commonest jobs go first, so that rare jobs stay in view.
    """
    by_status = defaultdict[str, dict[str, int]](dict)
    for bucket, size in (await link.ask(lambda store: store.buckets(now))).items():
        status, _, name = entries.bucket_in(bucket)
        if not keep.lasts(status, name):
            by_status[status][bucket] = size
    for sizes in by_status.values():
        room = keep.records
        for position, bucket in enumerate(sorted(sizes, key=sizes.__getitem__)):
            kept = min(sizes[bucket], room // (len(sizes) - position))
            room -= kept
            for left in range(sizes[bucket] - kept, 0, -_AT_ONCE):
                await link.ask(partial(_evict, bucket, min(left, _AT_ONCE)))


async def reap(link: Link[Store], keep: Keep, now: float, *, insist: bool) -> None:
    """Mark as queued what a dead worker left processing.

    Unless a person is waiting, only one process in the fleet looks each time. If every worker read
    the list of all workers, the cost would grow with the square of their number.
    """
    if not insist and not await _is_first(link, now):
        return
    ask, time = partial(link.ask, insist=insist), entries.microseconds(now)
    workers = await ask(lambda store: store.workers())
    if not (dead := {worker for worker, _, alive in workers if not alive}):
        return
    found = await ask(lambda store: store.buckets(time))
    for bucket in [key for key in found if entries.bucket_in(key).status == "processing"]:
        cursor: tuple[int, str] | None = (NEVER, "")
        while cursor:
            cursor = await ask(partial(_reap_page, bucket, cursor, dead, keep, now))
    await ask(lambda store: store.forget(list(dead)))


async def _is_first(link: Link[Coordination], now: float) -> bool:
    """Return whether this caller is the first in the current period.

    Each period raises a shared mark to a round number, and each caller adds one to it.
    """
    floor = now // _REAP_EVERY * _TURNS
    [mark] = await link.ask(lambda store: store.advance([("reap:turn", floor, 1, _TURN_LIFE)]))
    # A worker whose clock is far ahead must not take away everyone's turn.
    return mark == floor + 1 or mark > floor + 2 * _TURNS


async def _reap_page(
    bucket: str, cursor: tuple[int, str], dead: set[str], keep: Keep, now: float, store: Records
) -> tuple[int, str] | None:
    places = await store.page([bucket], cursor, 0, _AT_ONCE)
    ids = [id for _, id in places]
    records = zip(ids, await store.read(ids, entries.microseconds(now)), strict=True)
    updates = [_orphaned(id, stored, dead, keep, now) for id, stored in records if stored]
    await store.write([update for update in updates if update], [])
    return min(places) if len(places) == _AT_ONCE else None


def _orphaned(id: str, stored: Stored, dead: set[str], keep: Keep, now: float) -> Update | None:
    """Return an update that marks the record as queued, if its worker is dead, or as failed if
    its message is gone too.

    The update ranks just above what it replaces, and so below anything that has happened since.
    """
    status, queue, name = entries.bucket_in(stored.bucket)
    try:
        last = msgspec.json.decode(stored.attempts[-1], type=AttemptEntry)
    except (IndexError, ValueError):  # It has none, or one that only a later version can read.
        return None
    if status != "processing" or last.worker not in dead:
        return None
    lost = replace(last, ended=now, outcome="lost", error="Its worker stopped answering.")
    detail = entries.carried_over(stored.detail)
    status = "failed" if detail.is_deleted else "queued"
    if detail.is_deleted:
        detail.error = f"{lost.error} It was deleted before it ran, so it does not come back."
    return Update(
        id,
        entries.bucket(status, queue, name),
        stored.rank,
        stored.time + 1,
        keep.life(status),
        detail=entries.dump(detail) if detail != entries.Detail() else "",
        attempt=entries.dump(lost),
        attempt_began=entries.microseconds(last.began),
    )


async def _evict(bucket: str, count: int, store: Records) -> None:
    await store.evict(bucket, count)
