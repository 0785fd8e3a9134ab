"""Judges a campaign by the notes of its callers and runs."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple


class Note(NamedTuple):
    what: str
    key: str
    call: str
    run: str
    time: float


def read(folder: Path) -> list[Note]:
    lines = (line for path in folder.glob("notes-*") for line in path.read_text().split())
    return [Note(*words, float(time)) for *words, time in (line.split(",") for line in lines)]


def judge(notes: Iterable[Note]) -> dict[str, list[str]]:
    """Returns the calls that no run followed, and the keys whose runs overlapped."""
    by_key, faults = defaultdict(list), defaultdict(list)
    for note in sorted(notes, key=lambda note: note.time):
        by_key[note.key].append(note)
    for key, its in by_key.items():
        faults["not followed"] += _not_followed(its)
        runs = [note for note in its if note.run]
        if any(b.what != "start" and a.run != b.run for a, b in itertools.pairwise(runs)):
            faults["overlapped"].append(key)
    return {kind: found for kind, found in faults.items() if found}


def tally(notes: Iterable[Note]) -> dict[str, int]:
    count = Counter(note.what for note in notes)
    return {
        "calls": count["called"],
        "runs": count["start"],
        "runs failed": count["failure"],
        "runs killed": count["start"] - count["success"] - count["failure"],
    }


def _not_followed(notes: list[Note]) -> list[str]:
    """The run must succeed, and must not have the arguments of a call that was over before."""
    time_of = {(note.what, note.run or note.call): note.time for note in notes}
    horizons = [
        min(time_of["start", note.run], time_of.get(("called", note.call), math.inf))
        for note in notes
        if note.what == "success"
    ]
    horizon = max(horizons, default=-math.inf)
    return [n.call for n in notes if n.what == "called" and time_of["began", n.call] > horizon]
