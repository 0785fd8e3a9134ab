"""The campaign's work. The seed decides it, so the producer and the audit both know all of it."""

import random
from collections.abc import Iterator
from typing import NamedTuple

QUEUES = "first", "second"
GRACE = 2
"""Seconds that Suisha's worker gives its tasks at SIGTERM. A few tasks take longer."""
_KINDS = {"single": 10, "chain": 2, "chord": 3}


class Task(NamedTuple):
    id: str
    queue: str
    seconds: float
    retries: int
    countdown: int


class Flow(NamedTuple):
    kind: str
    tasks: list[Task]
    """A chord's body is the last."""


class Step(NamedTuple):
    """One message that must be run: a task, or one of its retries."""

    id: str
    retry: int


class Origin(NamedTuple):
    kind: str
    """`task`, `retry`, `next step` or `chord body`."""
    after: list[Step]
    """The steps that lead to it. With none, the producer sends it."""


def flows(seed: int, tasks: int) -> Iterator[Flow]:
    chance, made = random.Random(seed), 0
    while made < tasks:
        (kind,) = chance.choices(list(_KINDS), list(_KINDS.values()))
        size = min(1 if kind == "single" else chance.randint(3, 6), tasks - made)
        members = [_task(chance, f"task-{made + n}") for n in range(size)]
        yield Flow(kind if size > 1 else "single", members)
        made += size


def steps(seed: int, tasks: int) -> dict[Step, Origin]:
    found = {}
    for kind, members in flows(seed, tasks):
        ends = [Step(task.id, task.retries) for task in members]
        for position, task in enumerate(members):
            if kind == "chain" and position:
                origin = Origin("next step", [ends[position - 1]])
            elif kind == "chord" and task is members[-1]:
                origin = Origin("chord body", ends[:-1])
            else:
                origin = Origin("task", [])
            for retry in range(task.retries + 1):
                found[Step(task.id, retry)] = origin
                origin = Origin("retry", [Step(task.id, retry)])
    return found


def _task(chance: random.Random, name: str) -> Task:
    (seconds,) = chance.choices([0, 0.02, 0.3, GRACE + 1], [700, 280, 18, 2])
    (retries,) = chance.choices([0, 1, 2], [85, 10, 5])
    (countdown,) = chance.choices([0, 1, 3], [90, 7, 3])
    return Task(name, chance.choice(QUEUES), seconds, retries, countdown)
