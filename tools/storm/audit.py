"""The verdict, from the notes, the table `truth` and the dead letters. It asks Suisha nothing."""

import math
from collections import Counter, defaultdict
from collections.abc import Collection, Iterator, Sequence
from typing import NamedTuple

import soak.audit
from soak.audit import Freeze
from soak.kinds import ATTEMPTS, LEASE
from soak.notes import Note

from .terms import KEPT, LIMIT, SCHEDULES, SKEW, tenant_of

_NAMES = {
    "workflow": "workflows",
    "task": "Celery tasks",
    "outbox": "jobs from the outbox",
    "limited": "limited jobs",
    "retried": "cancelled and retried",
}


class Evidence(NamedTuple):
    notes: Sequence[Note]
    committed: Collection[int] = ()
    dead: Collection[int] = ()
    """Of FIFO jobs and consumers. All other work is redriven, and so must succeed."""
    freezes: Sequence[Freeze] = ()
    outages: Sequence[tuple[float, float]] = ()
    calm_since: float = 0
    upgraded_at: float = 0
    """When the last worker of the first release had gone."""


class Verdict(NamedTuple):
    figures: dict[str, int]
    faults: dict[str, list[object]]


def judge(evidence: Evidence) -> Verdict:
    excused = _cancelled_beside_old_workers(evidence)
    notes = [_settled(n, evidence.committed) for n in evidence.notes if n.number not in excused]
    by_what = defaultdict(list)
    for note in notes:
        by_what[note.what].append(note)
    basics = soak.audit.judge(notes, evidence.dead, (), evidence.freezes, ATTEMPTS)
    ticks, sightings = by_what["ticked"], by_what["saw"]
    late = _after_expiry(sightings, by_what["succeeded"])
    ticking = {tick.number for tick in ticks if tick.due > evidence.calm_since}
    faults = basics.faults(calm=False) | {
        "steps_forgotten": _forgotten([note for note in sightings if note not in late]),
        "undone": [note.number for note in by_what["undone"]],
        "given_up": _given_up(by_what["confirmed"], by_what["succeeded"], evidence.dead),
        "not_followed": _not_followed(by_what["called"], by_what["reindexed"]),
        "over_limit": list(_over_limit(notes, evidence)),
        "early_ticks": [tick.number for tick in ticks if tick.time + SKEW < tick.due],
        "silent_schedules": [number for number in SCHEDULES if number not in ticking],
    }
    kinds = Counter(note.kind.split()[0] for note in by_what["confirmed"])
    figures = {
        "confirmed, in all": basics.confirmed,
        **{name: kinds[kind] for kind, name in _NAMES.items()},
        "in FIFO groups": sum(bool(note.group) for note in by_what["confirmed"]),
        "succeeded": basics.succeeded,
        "dead-lettered": basics.dead,
        "repeated": len(basics.repeated),
        "workflows that ran again after expiring": len({note.number for note in late}),
        "debounced calls": len(by_what["called"]),
        "ticks": len(ticks),
        "pauses": len(by_what["paused"]),
        "failures retried by hand": sum(note.number for note in by_what["retried"]),
        "dead letters redriven": sum(note.number for note in by_what["redriven"]),
    }
    return Verdict(figures, {kind: found for kind, found in faults.items() if found})


def _settled(note: Note, committed: Collection[int]) -> Note:
    if note.what != "offered":
        return note
    return note._replace(what="confirmed" if note.number in committed else "refused")


def _cancelled_beside_old_workers(evidence: Evidence) -> set[int]:
    """An old worker repeats a cancellation as it drops the job, which can cancel a retry too."""
    cancellations = (note for note in evidence.notes if note.what == "cancelled")
    return {note.number for note in cancellations if note.time < evidence.upgraded_at}


def _after_expiry(sightings: Sequence[Note], successes: Sequence[Note]) -> set[Note]:
    """A second copy of a workflow's first message starts it anew once its state has expired."""
    ended = {note.number: note.time for note in sorted(successes, reverse=True)}
    return {note for note in sightings if note.time > ended.get(note.number, math.inf) + KEPT}


def _given_up(sent: Sequence[Note], successes: Sequence[Note], dead: Collection[int]) -> list[int]:
    """Returns those that ended as dead letters, although they were not written to fail."""
    unfinished = set(dead) - {note.number for note in successes}
    return [note.number for note in sent if note.number in unfinished and "doomed" not in note.kind]


def _forgotten(sightings: Sequence[Note]) -> list[int]:
    """Returns the workflows in which later steps saw two results of one saved step."""
    results = Counter(each[:2] for each in {(n.number, n.group, n.kind) for n in sightings})
    return sorted({number for (number, _), count in results.items() if count > 1})


def _not_followed(calls: Sequence[Note], runs: Sequence[Note]) -> list[int]:
    """A run must start after each call began, with arguments that are no older."""
    of_key = defaultdict(list)
    for run in runs:
        of_key[run.group].append(run)
    return [
        call.number
        for call in calls
        if not any(run.time > call.due and run.number >= call.number for run in of_key[call.group])
    ]


def _over_limit(notes: Sequence[Note], evidence: Evidence) -> Iterator[int]:
    """A permit may lapse while its worker is frozen, or be lost while the store fails."""
    limited = {note.number for note in notes if note.kind == "limited"}
    started, edges = {}, []
    for note in notes:
        if note.number in limited and note.what == "started":
            started[note.number, note.pid] = note
        elif note.what == "succeeded" and (start := started.pop((note.number, note.pid), None)):
            is_frozen = any(each.covers(note) for each in evidence.freezes)
            in_outage = any(a <= note.time and start.time <= b + LEASE for a, b in evidence.outages)
            if not (is_frozen or in_outage):
                edges += [(start.time, 1, note.number), (note.time, -1, note.number)]
    running = Counter()
    for _, step, number in sorted(edges):
        running[tenant_of(number)] += step
        if step > 0 and running[tenant_of(number)] > LIMIT:
            yield number
