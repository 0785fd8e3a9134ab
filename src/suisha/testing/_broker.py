"""The embedded broker, extended so the harness can inspect it and choose the next message."""

import math
from collections.abc import Callable, Collection, Sequence
from sqlite3 import Connection
from typing import NamedTuple, TypeVar

from msgspec.structs import replace

from .._admin.dead_letters.letters import job_in
from .._brokers.local import LocalBroker
from .._brokers.local_queue import LocalQueue
from .._brokers.payloads import Payloads
from .._core import sqs
from .._core.errors import BrokerError
from .._core.sqs import Delivery, Outgoing, QueueInfo
from .._stores.protocol import FOR_EVER
from .._wire.pointer import Pointer
from ._clock import VirtualClock

T = TypeVar("T")


class Waiting(NamedTuple):
    """A message that no other blocks. These sort in the order in which they will run."""

    visible_at: float
    seq: int
    queue: str


class OpenQueue(LocalQueue):
    def __init__(self, db: Connection, name: str, clock: VirtualClock) -> None:
        super().__init__(db, name, clock.time)
        self._clock = clock

    def send(self, message: Outgoing) -> str | BrokerError:
        """Send a message. A job waits out a long delay in one step, not 900 seconds at a time."""
        sent = super().send(message)
        if message.delay == sqs.MAX_DELAY and isinstance(sent, str):
            job = job_in(Delivery(sent, "", message.body, 0, 0))
            if due := job and job.extras.due:
                wait = math.ceil(due.timestamp() - self._clock.clock.now())
                query = "UPDATE messages SET visible_at = ? WHERE seq = last_insert_rowid()"
                self._db.execute(query, [self._now + wait])
        return sent

    def peek(self, most: int = -1) -> list[tuple[int, Delivery]]:
        """Return the messages, oldest first, each with a number that orders it across queues."""
        rows = self._select("queue = ? ORDER BY seq LIMIT ?", (self._name, most))
        return [(row.seq, self._delivery(row, "")) for row in rows]

    def waiting(self, most: int, but: Collection[str]) -> list[Waiting]:
        """Return the next messages that no other blocks, except those whose ids are in `but`."""
        where = "queue = ? AND head ORDER BY visible_at LIMIT ?"
        rows = self._select(where, (self._name, most + len(but)))
        return [Waiting(row.visible_at, row.seq, self._name) for row in rows if row.id not in but]

    def take(self, first: Sequence[Waiting], most: int) -> list[Delivery]:
        """Receive up to `most` messages, starting with `first`, in that order."""
        self._db.executemany(
            "UPDATE messages SET visible_at = ? WHERE seq = ?",
            [(place, each.seq) for place, each in enumerate(first[:most])],
        )
        return self.receive(most, sqs.MAX_VISIBILITY)

    def bring_back(self, delivery: Delivery) -> None:
        """Put a deleted message back with the same id, as when an SQS server misses a delete."""
        self.send(Outgoing(delivery.body, delivery.attributes, group=delivery.group))
        self._db.execute(
            "UPDATE messages SET id = ?, sent_at = ?, receives = ? WHERE seq = last_insert_rowid()",
            (delivery.id, delivery.sent_at, delivery.receive_count),
        )

    def _settings(self) -> QueueInfo:
        """Lift the limits, so that skipping ahead expires nothing and a large body needs no S3."""
        usual = super()._settings()
        return replace(usual, retention=FOR_EVER, max_bytes=sqs.MAX_PAYLOAD, max_receives=None)


class OpenBroker(LocalBroker):
    def __init__(self, folder: str, clock: VirtualClock) -> None:
        super().__init__(folder, clock.clock)
        self._virtual = clock

    async def on(self, queue: str, work: Callable[[OpenQueue], T]) -> T:
        name = sqs.name_in(queue)
        return await self._database.run(lambda db: work(OpenQueue(db, name, self._virtual)))

    async def _on(self, queue: str, work: Callable[[LocalQueue], T]) -> T:
        return await self.on(queue, work)


class NoBucket(Payloads):
    """Replaces S3 for an app with `large_payloads`: a large body stays in its message."""

    def __init__(self, bucket: str) -> None:
        self.bucket = bucket

    async def stow(self, message: Outgoing) -> Outgoing:
        return message

    async def fetch(self, where: Pointer) -> str:
        raise BrokerError(f"The harness never reads S3. Send the body itself, not {where}.")
