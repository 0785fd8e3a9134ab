"""Bugs to put in on purpose, to show that the simulator can fail."""

import contextlib
import itertools
from contextlib import AbstractContextManager
from typing import Any
from unittest import mock

from msgspec.structs import replace

from flowsim.worker import Worker
from suisha._core.outcomes import DONE
from suisha._stores import sqlite_workflows
from suisha._stores.workflows import ANY, Query
from suisha._workflows import decisions, rounds


def delete_before_send() -> AbstractContextManager[object]:
    """A child's message is deleted once its slot is filled, and only then is the next one sent."""
    settle, follow_up, in_hand = Worker.settle, rounds.follow_up, {}

    async def remember(self: Worker, message: Any, held: Any) -> None:
        if held.outcome is DONE:
            in_hand[self.ports, held.job.extras.parent] = message
        await settle(self, message, held)

    async def delete_first(ports: Any, parent: Any, *others: Any, **options: Any) -> Any:
        if (message := in_hand.pop((ports, parent), None)) in ports.world.queue:
            ports.world.queue.remove(message)
        return await follow_up(ports, parent, *others, **options)

    return _both(
        mock.patch.object(Worker, "settle", remember),
        mock.patch.object(rounds, "follow_up", delete_first),
    )


def counter_for_slots() -> AbstractContextManager[object]:
    """Every ending of a child counts, even its second."""
    add, numbers = sqlite_workflows.add, itertools.count()

    def count(db: Any, now: float, arrival: Any) -> Any:
        is_taken = sqlite_workflows.read(db, now, Query(arrival.id, arrival.list, key=arrival.key))
        if arrival.list.startswith("slots:") and is_taken.values:
            arrival = replace(arrival, key=f"again:{next(numbers)}")
        return add(db, now, arrival)

    return mock.patch.object(sqlite_workflows, "add", count)


def missing_fence() -> AbstractContextManager[object]:
    """The store saves a step whoever sends it."""
    change = sqlite_workflows.change

    def unfenced(db: Any, now: float, asked: Any) -> Any:
        header = sqlite_workflows.read(db, now, Query(asked.id)).header
        if asked.items and not asked.state and header:
            asked = replace(asked, fence=header.fence, lease=ANY, due=header.due)
            asked = replace(asked, life=0 if header.is_open else 10**9)
        return change(db, now, asked)

    return mock.patch.object(sqlite_workflows, "change", unfenced)


def unconditional_suspend() -> AbstractContextManager[object]:
    suspension = decisions.suspension
    return mock.patch.object(
        decisions, "suspension", lambda *given: replace(suspension(*given), arrivals=ANY)
    )


@contextlib.contextmanager
def _both(first: AbstractContextManager[object], second: AbstractContextManager[object]) -> Any:
    with first, second:
        yield


BUGS = {
    bug.__name__: bug
    for bug in (delete_before_send, counter_for_slots, missing_fence, unconditional_suspend)
}
