"""The verdict, from the notes and from what lies in the queues."""

import itertools
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass

from .notes import Note


@dataclass
class Verdict:
    confirmed: int
    succeeded: int
    dead: int
    """Dead-lettered, and never succeeded."""
    repeated: list[int]
    """Succeeded more than once, or started more often than its attempts allow."""
    lost: list[int]
    stuck: list[int]
    """Still in its queue when the campaign's patience ran out."""
    early: list[int]
    out_of_order: list[int]

    def faults(self, *, calm: bool) -> dict[str, list[int]]:
        kinds = ["lost", "stuck", "early", "out_of_order"] + ["repeated"] * calm
        return {kind: numbers for kind in kinds if (numbers := getattr(self, kind))}


def judge(
    notes: Sequence[Note],
    dead: Collection[int],
    waiting: Collection[int],
    frozen: Collection[int],
    attempts: int,
) -> Verdict:
    """`frozen` holds the pids that were stopped for longer than a lease."""
    sent = {note.number: note for note in notes if note.what == "confirmed"}
    starts = [note for note in notes if note.what == "started" and note.number in sent]
    runs = Counter(note.number for note in starts)
    successes = Counter(note.number for note in notes if note.what == "succeeded")
    unfinished = [number for number in sent if number not in successes]
    return Verdict(
        confirmed=len(sent),
        succeeded=len(sent) - len(unfinished),
        dead=sum(number in dead for number in unfinished),
        repeated=[number for number in sent if successes[number] > 1 or runs[number] > attempts],
        lost=[number for number in unfinished if number not in dead and number not in waiting],
        stuck=sorted(waiting),
        early=[note.number for note in starts if note.time < sent[note.number].due],
        out_of_order=sorted({*_overtaking(notes, sent, dead), *_going_back(starts, sent, frozen)}),
    )


def _overtaking(
    notes: Sequence[Note], sent: dict[int, Note], dead: Collection[int]
) -> Iterator[int]:
    """Those that started before the one ahead of them had succeeded, or failed if it died."""
    groups, started, ended = defaultdict(list), {}, {}
    for number in sorted(sent):
        if sent[number].group:
            groups[sent[number].group].append(number)
    for note in notes:
        if note.what == "started":
            started.setdefault(note.number, note.time)
        elif note.what == "succeeded" or (note.what == "failed" and note.number in dead):
            ended.setdefault(note.number, note.time)
    for numbers in groups.values():
        for ahead, number in itertools.pairwise(numbers):
            never = 0 if ahead in dead else float("inf")
            if number in started and started[number] < ended.get(ahead, never):
                yield number


def _going_back(
    starts: Sequence[Note], sent: dict[int, Note], frozen: Collection[int]
) -> Iterator[int]:
    """Those that started after a later one had. Only a worker that froze just then can do so."""
    furthest: dict[str, int] = {}
    for note in starts:
        if group := sent[note.number].group:
            if note.number < furthest.get(group, 0) and note.pid not in frozen:
                yield note.number
            furthest[group] = max(note.number, furthest.get(group, 0))
