"""The store, the queue and the clock of one simulation, and the ports through which code sees them.

The store is the real SQLite one, in memory. Each call to it, and each send, has a point before it
and a point after it at which any other task may run, or the process may die.
"""

import itertools
import random
import sqlite3
import types
from collections.abc import Awaitable, Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from suisha._core.errors import BrokerError, StoreError
from suisha._core.sqs import Outgoing
from suisha._stores import sqlite_workflows
from suisha._stores.broadcasts import CANCEL
from suisha._stores.workflows import Arrival, Change, Header, Page, Query, Receipt
from suisha._wire.envelope import Parent
from suisha._workflows import messages
from suisha._workflows.state import Child

QUEUE, DEAD_LETTERS = "default", "default-dead"
LEASE = 30
_RETENTION = 4 * 86_400


class Violation(BaseException):
    """A guarantee has been broken."""


class Crash(BaseException):
    """It is raised at every step of a process that has died, until its tasks have unwound."""


@types.coroutine
def _switch() -> Iterator[None]:
    yield


@dataclass(eq=False)
class Message:
    id: str
    sent: Outgoing
    visible_at: float
    receives: int = 0


class World:
    def __init__(self, seed: int) -> None:
        self.random = random.Random(seed)
        self.time = 1_800_000_000.0
        self.db = sqlite3.connect(":memory:", isolation_level=None)
        for statement in itertools.chain(*sqlite_workflows.MIGRATIONS):
            self.db.execute(statement)
        self.queue: list[Message] = []
        self.dead_letters: list[Outgoing] = []
        self.cancelled: set[str] = set()
        self.superseded: set[str] = set()
        self.faults_left = self.random.randrange(9)
        self.faults: list[str] = []
        self._weights: dict[str, float] = {}
        self._ids = itertools.count()

    def strikes(self, fault: str, chance: float) -> bool:
        """Faults are rationed, so that every run comes to a calm in which it must finish.

        Each seed has only some kinds of them, or the common kinds would use the ration up.
        """
        if fault not in self._weights:
            self._weights[fault] = self.random.choice([0, 0, 1, 3])
        if self.faults_left and self.random.random() < chance * self._weights[fault]:
            self.faults_left -= 1
            self.faults.append(fault)
            return True
        return False

    def put(self, message: Outgoing) -> None:
        self.queue.append(Message(f"{next(self._ids):012}", message, self.time + message.delay))

    def read(self, query: Query) -> Page:
        return sqlite_workflows.read(self.db, self.time, query)

    def values(self, id: str, name: str) -> list[str]:
        return self.read(Query(id, name, 0, 10**6)).values


class Ports:
    """One process's view of the world."""

    stops_after_steps = False

    def __init__(self, world: World) -> None:
        self.world = world
        self.is_dead = self.has_failed = False
        self.frozen_for = 0
        """How many of its turns it is yet to miss."""
        self.ticks: list[Callable[[], Awaitable[bool]]] = []

    async def pause(self) -> None:
        if not self.is_dead:
            await _switch()
        while self.frozen_for and not self.is_dead:
            self.frozen_for -= 1
            await _switch()
        if self.is_dead:
            raise Crash

    def now(self) -> float:
        return self.world.time

    def chance(self) -> float:
        return self.world.random.random()

    def lease_for(self, _queue: str) -> float:
        return LEASE

    def life_after(self, _status: str) -> int:
        return 10**9

    def repeat(self, work: Callable[[], Awaitable[bool]]) -> Callable[[], None]:
        self.ticks.append(work)
        return lambda: self.ticks.remove(work) if work in self.ticks else None

    async def together(self, calls: Iterable[Awaitable[Any]]) -> list[Any]:
        return [await call for call in calls]

    async def read(self, query: Query, *, patient: bool = False) -> Page:
        return await self._ask(lambda: self.world.read(query), patient)

    async def change(self, change: Change, *, patient: bool = False) -> Receipt:
        world = self.world
        return await self._ask(
            lambda: sqlite_workflows.change(world.db, world.time, change), patient
        )

    async def add(self, arrival: Arrival, *, patient: bool = False) -> Receipt:
        world = self.world
        return await self._ask(lambda: sqlite_workflows.add(world.db, world.time, arrival), patient)

    async def claim(self, until: float, most: int) -> list[tuple[str, Header]]:
        world = self.world
        return await self._ask(lambda: sqlite_workflows.claim(world.db, world.time, until, most))

    async def send(self, queue: str, message: Outgoing) -> BrokerError | None:
        world = self.world
        await self.pause()
        fails = world.strikes("failed send", 0.02)
        if not fails or world.random.random() < 0.5:
            world.put(message) if queue == QUEUE else world.dead_letters.append(message)
        await self.pause()
        self.has_failed |= fails
        return BrokerError("No answer came.", transient=True, maybe_applied=True) if fails else None

    async def send_children(self, children: Sequence[tuple[Parent, Child]]) -> BrokerError | None:
        errors = []
        for parent, child in children:
            message = messages.child_message(parent, child, messages.child_id(parent), self.now())
            errors.append(await self.send(child.queue, message))
        return next(filter(None, errors), None)

    async def broadcast(self, entries: Sequence[tuple[str, float]]) -> None:
        def post() -> None:
            for entry, life in entries:
                known = self.world.cancelled if entry.startswith(CANCEL) else self.world.superseded
                (known.add if life else known.discard)(entry.partition(":")[2])

        await self._ask(post)

    async def keep_unique(self, _key: str, _id: str) -> None:
        await self.pause()

    async def flush_records(self) -> None:
        await self.pause()

    async def sightings(self, ids: Sequence[str]) -> list[None]:
        """Records may be evicted, so no guarantee can rest on them."""
        return [None] * len(ids)

    async def longest_stay(self, _queue: str) -> float:
        await self.pause()
        return _RETENTION if self.world.queue else 0

    async def _ask(self, call: Callable[[], Any], patient: bool = False) -> Any:
        """A reply can be lost. The caller then sends the call again, or gives up."""
        world = self.world
        await self.pause()
        if world.strikes("lost reply", 0.006):
            if world.random.random() < 0.7:
                call()
            await self.pause()
            if world.random.random() < (0.2 if patient else 0.6):
                self.has_failed = True
                raise StoreError("No answer came.")
        answer = call()
        await self.pause()
        return answer
