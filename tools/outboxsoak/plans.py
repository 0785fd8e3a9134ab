"""What each transaction does. The seed and the transaction's number decide all of it."""

import itertools
import random
from collections.abc import Iterator
from typing import NamedTuple

MOST_MESSAGES = 100
"""A message's number is its transaction's times this, plus its place in the transaction."""
_GROUPS = 30
_DEEPEST = 2


class Undo(Exception):
    """Rolls back a transaction or a savepoint."""


class Message(NamedTuple):
    number: int
    group: str | None
    is_job: bool


class Scope(NamedTuple):
    """A transaction, or a savepoint in one."""

    steps: list["Message | Scope"]
    is_undone: bool
    pause: float = 0
    """How long it stays open after its last step."""

    def savepoints(self) -> Iterator["Scope"]:
        for step in self.steps:
            if isinstance(step, Scope):
                yield step
                yield from step.savepoints()


def plan(seed: int, transaction: int, longest_pause: float) -> Scope:
    chance = random.Random(f"{seed}:{transaction}")
    numbers = itertools.count(transaction * MOST_MESSAGES)
    groups = [None, None, *(f"g{chance.randrange(_GROUPS)}" for _ in range(2))]

    def steps(depth: int) -> list[Message | Scope]:
        return [
            Scope(steps(depth + 1), is_undone=chance.random() < 0.5)
            if depth < _DEEPEST and chance.random() < 0.15
            else Message(next(numbers), chance.choice(groups), is_job=chance.random() < 0.8)
            for _ in range(chance.choice([1, 1, 1, 2, 3]))
        ]

    pause = chance.uniform(0.1, 1) * longest_pause if chance.random() < 0.01 else 0
    return Scope(steps(0), is_undone=chance.random() < 0.1, pause=pause)
