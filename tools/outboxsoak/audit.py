"""The verdict, from the table `truth`, the notes, and what lies in the queues and the outbox."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .fleet import STRAGGLER
from .notes import LANES, Note
from .plans import MOST_MESSAGES, Scope


class Arrival(NamedTuple):
    """A message in SQS."""

    number: int
    group: str | None


@dataclass
class Verdict:
    committed: int
    in_groups: int
    """How many of them arrived on the FIFO queue."""
    duplicates: int
    """Further copies on the standard queue, which at-least-once delivery allows."""
    lost: list[int]
    """Committed, and neither in SQS nor in the outbox."""
    stuck: list[int]
    """Left in the outbox by the relays."""
    ghosts: list[int]
    """In SQS, and never committed."""
    out_of_order: list[int]
    not_deduplicated: list[int]
    """On the FIFO queue twice, so sent with two deduplication ids."""

    def faults(self) -> dict[str, list[int]]:
        return {kind: found for kind, found in vars(self).items() if found and type(found) is list}


def judge(
    truth: Collection[int],
    arrivals: Sequence[Arrival],
    waiting: Collection[int],
    stuck: Collection[int],
    notes: Sequence[Note],
) -> Verdict:
    """`arrivals` are in the order in which SQS accepted them."""
    copies = Counter(arrivals)
    sent = {each.number for each in copies}
    grouped = [each for each in copies if each.group]
    return Verdict(
        committed=len(truth),
        in_groups=len(grouped),
        duplicates=sum(count - 1 for each, count in copies.items() if not each.group),
        lost=sorted({*truth} - sent - {*waiting}),
        stuck=sorted(stuck),
        ghosts=sorted(sent - {*truth}),
        out_of_order=list(_overtaken(grouped, notes)),
        not_deduplicated=[each.number for each in grouped if copies[each] > 1],
    )


def _overtaken(arrivals: Sequence[Arrival], notes: Sequence[Note]) -> Iterator[int]:
    """Those that came after a later message of their transaction, or after one of a transaction
    that began when theirs had ended. One that was cut short is taken never to have ended."""
    began, ended = (
        {note.transaction: note.time for note in notes if note.what == what}
        for what in ("began", "ended")
    )
    latest_beginning = defaultdict[str | None, float](lambda: -math.inf)
    highest = defaultdict[tuple[str | None, int], int](int)
    for number, group in arrivals:
        transaction = number // MOST_MESSAGES
        is_overtaken = ended.get(transaction, math.inf) < latest_beginning[group]
        if is_overtaken or number < highest[group, transaction]:
            yield number
        latest_beginning[group] = max(latest_beginning[group], began[transaction])
        highest[group, transaction] = max(highest[group, transaction], number)


def what_happened(notes: Sequence[Note], plan: Callable[[int], Scope]) -> Counter[str]:
    """Counts what the transactions that ran to their end did."""
    counts = Counter({"late commit": sum(note.what == "late" for note in notes)})
    for what, number, _ in notes:
        if what == "ended" and number % LANES != STRAGGLER:
            scope = plan(number)
            counts["transaction"] += 1
            counts["rollback"] += scope.is_undone
            counts["slow commit"] += bool(scope.pause) and not scope.is_undone
            for each in scope.savepoints():
                counts["savepoint rolled back" if each.is_undone else "savepoint released"] += 1
    return counts
