"""Finds the steps that never ran, and the worker that had each of them last."""

import base64
import json
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field

from .flows import Origin, Step
from .notes import Note

LEAST_SHARE = {"celery": 0.02, "suisha": 0.2}
"""Of all runs. Below it, the campaign has shown too little of a mixed fleet."""


@dataclass
class Verdict:
    steps: int
    runs: Counter[str]
    repeats: int
    lost: defaultdict[str, dict[Step, str]] = field(default_factory=lambda: defaultdict(dict))
    """For each worker, the steps that it lost, and their kinds."""
    waiting: list[Step] = field(default_factory=list)
    """Still in a queue when the time ran out."""
    cut_off: list[Step] = field(default_factory=list)
    """Never sent, because a step before them is lost or waiting."""

    def faults(self) -> dict[str, object]:
        """What Celery's worker loses is counted, but is no fault."""
        found: dict[str, object] = {
            f"lost by {who}": lost for who, lost in self.lost.items() if lost and who != "celery"
        }
        for worker, share in LEAST_SHARE.items():
            if self.runs[worker] < share * max(self.runs.total(), 1):
                found[f"too few runs on {worker}"] = self.runs[worker]
        return found | ({"still waiting": self.waiting} if self.waiting else {})


def step_in(body: str) -> Step:
    headers = json.loads(body if body.startswith("{") else base64.b64decode(body))["headers"]
    return Step(headers["id"], headers["retries"])


def judge(
    steps: Mapping[Step, Origin],
    notes: Collection[Note],
    deletes: Sequence[tuple[str, Step]],
    queued: Collection[Step],
) -> Verdict:
    """`deletes` is the server's own account, in order, so a worker cannot hide one."""
    runs = [note for note in notes if note.what == "ran"]
    ran = {note.step for note in runs}
    senders = {note.step: note.who for note in notes if note.what == "sending"}
    failures = {note.step.id: note.who for note in notes if note.what == "failed"}
    deleters = {step: (position, who) for position, (who, step) in enumerate(deletes)}
    verdict = Verdict(len(steps), Counter(note.who for note in runs), len(runs) - len(ran))
    for step, (kind, after) in steps.items():
        if step in ran:
            continue
        if step in queued:
            verdict.waiting.append(step)
        elif step in deleters:
            verdict.lost[deleters[step][1]][step] = kind
        elif not ran.issuperset(after):
            verdict.cut_off.append(step)
        elif any(each in queued for each in after):
            verdict.waiting.append(step)
        elif kind == "chord body" and step in senders:
            verdict.lost[_lost_the_body(senders[step], after, runs, deletes)][step] = kind
        elif kind == "chord body" and (failed := [each for each in after if each.id in failures]):
            # One copy of a task that fails ends its chord, even if another copy succeeds.
            verdict.lost[failures[failed[0].id]][step] = kind
        else:
            # It never reached a queue, so it went with the last message that could have sent it.
            last = max((deleters[each] for each in after if each in deleters), default=None)
            verdict.lost[last[1] if last else "no worker"][step] = kind
    return verdict


def _lost_the_body(
    sender: str, header: list[Step], runs: list[Note], deletes: Sequence[tuple[str, Step]]
) -> str:
    """It is the worker that completes a chord that sends its body, and it may not delete last.

    But one that is killed as it sends leaves its task in the queue. Celery's worker may then
    acknowledge that task and send nothing, because the dead process still claims the chord.
    """
    left = [
        each
        for each in header
        if Note(sender, "ran", each) in runs and (sender, each) not in deletes
    ]
    return "celery" if any(("celery", each) in deletes for each in left) else sender
