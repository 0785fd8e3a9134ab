"""The verdict, from the notes and from what lies in the queues."""

import itertools
import re
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from .notes import Note


class Freeze(NamedTuple):
    """A worker was stopped for longer than a lease."""

    pid: int
    since: float
    until: float

    def covers(self, note: Note) -> bool:
        return note.pid == self.pid and self.since <= note.time <= self.until


@dataclass
class Verdict:
    confirmed: int
    succeeded: int
    dead: int
    """Dead-lettered, and never succeeded."""
    repeated: list[int]
    """Started more often than its kind calls for."""
    lost: list[int]
    stuck: list[int]
    """Still in its queue when the campaign's patience ran out."""
    early: list[int]
    out_of_order: list[int]
    given_up: list[int]
    """Dead-lettered with attempts left."""
    ghosts: list[int]
    """Ran, although its producer was told that it had not been sent."""

    def faults(self, *, calm: bool) -> dict[str, list[int]]:
        kinds = ["lost", "stuck", "early", "out_of_order", "given_up", "ghosts"]
        kinds += ["repeated"] * calm
        return {kind: numbers for kind in kinds if (numbers := getattr(self, kind))}


def number_in(body: str) -> int:
    return int(re.search(r'"number\\?":(\d+)', body)[1])


def judge(
    notes: Sequence[Note],
    dead: Collection[int],
    waiting: Collection[int],
    freezes: Sequence[Freeze] | None,
    attempts: int,
) -> Verdict:
    """`freezes` is None if there was no storm.

    In a storm, a duplicate may come during a backoff, and a message that waits in place may use up
    its attempts on receives that never reached a handler.
    """
    calm = freezes is None
    sent = {note.number: note for note in notes if note.what == "confirmed"}
    runs, successes, failures, refused = (
        Counter(note.number for note in notes if note.what == what)
        for what in ("started", "succeeded", "failed", "refused")
    )
    needed = {"doomed": attempts, "flaky": 2}
    unfinished = [number for number in sent if number not in successes]
    counted = [n for n in dead if n in sent and (calm or "in place" not in sent[n].kind)]
    ours = [note for note in notes if note.number in sent]
    awake = [note for note in ours if not any(each.covers(note) for each in freezes or ())]
    return Verdict(
        confirmed=len(sent),
        succeeded=len(sent) - len(unfinished),
        dead=sum(number in dead for number in unfinished),
        repeated=[n for n in sent if runs[n] > needed.get(sent[n].kind.split()[0], 1)],
        lost=[number for number in unfinished if number not in dead and number not in waiting],
        stuck=sorted(waiting),
        early=list(_early(ours, sent, calm=calm)),
        out_of_order=sorted({*_overtaking(ours, awake, sent, dead), *_going_back(awake, sent)}),
        given_up=[number for number in counted if failures[number] < attempts],
        ghosts=[number for number in refused if number in runs],
    )


def _early(notes: Sequence[Note], sent: dict[int, Note], *, calm: bool) -> Iterator[int]:
    due = {number: note.due for number, note in sent.items()}
    for note in notes:
        if note.what in ("started", "snoozed") and note.time < due[note.number]:
            yield note.number
        if calm and note.what in ("failed", "snoozed"):
            due[note.number] = note.due


def _overtaking(
    notes: Sequence[Note], awake: Sequence[Note], sent: dict[int, Note], dead: Collection[int]
) -> Iterator[int]:
    """Those that started before the one ahead of them had succeeded, or last failed if it died."""
    groups = defaultdict(list)
    for number in sorted(sent):
        if sent[number].group:
            groups[sent[number].group].append(number)
    started, succeeded = (
        {note.number: note.time for note in reversed(notes) if note.what == what}
        for what in ("started", "succeeded")
    )
    failed = {note.number: note.time for note in awake if note.what == "failed"}
    for numbers in groups.values():
        for ahead, number in itertools.pairwise(numbers):
            ended = failed.get(ahead, 0) if ahead in dead else succeeded.get(ahead, float("inf"))
            if number in started and started[number] < ended:
                yield number


def _going_back(awake: Sequence[Note], sent: dict[int, Note]) -> Iterator[int]:
    """Those that started after a later one had. Only a worker that froze just then may do so."""
    furthest: dict[str, int] = {}
    for note in awake:
        if note.what == "started" and (group := sent[note.number].group):
            if note.number < furthest.get(group, 0):
                yield note.number
            furthest[group] = max(note.number, furthest.get(group, 0))
