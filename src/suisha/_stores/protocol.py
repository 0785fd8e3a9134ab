"""The roles that a store implements. It knows nothing of what its data means to a job."""

from collections.abc import Mapping, Sequence
from typing import Protocol

from msgspec import Struct

from .._core.errors import StoreError

VERSION = 1
FINAL = 2**50
"""The rank that nothing replaces, not even itself."""
DONE = ""
"""The holder of a key whose work is complete."""
MAX_ATTEMPTS = 20
"""How many attempts a record keeps. The latest are kept."""
COUNTER_LIFE = 8 * 86_400
BROADCAST_MEMORY = 86_400
"""How many seconds the store remembers a broadcast after it has ended."""
FOR_EVER = 100 * 365 * 86_400
NEVER = 2**53
"""Later than any time in microseconds, and so than any serial number."""

Count = tuple[str, str, int] | tuple[str, str, int, int]
"""A counter, a field, an amount to add, and perhaps a life in place of `COUNTER_LIFE`."""


class WritesRefused(StoreError):
    """The store answers, and may still be read, but it is full or read-only."""


class Update(Struct, array_like=True, gc=False):
    """One write to a record.

    Times are in microseconds. Texts are JSON, and an empty one changes nothing.

    `bucket`, `time` and `detail` apply unless the record has a higher rank, or the same rank and a
    later time. `head` applies to a record that has none, or at rank 0. `attempt` always applies,
    except that an open attempt never replaces a stored one.
    """

    id: str
    bucket: str
    """The one index that lists the record."""
    rank: int
    time: int
    life: int
    """Seconds from `time` until the record expires. It becomes that of the whole bucket."""
    head: str = ""
    detail: str = ""
    attempt: str = ""
    attempt_began: int = 0
    attempt_is_open: bool = False


class Stored(Struct, array_like=True, gc=False):
    """A record as the store returns it."""

    bucket: str
    rank: int
    time: int
    head: str
    detail: str
    attempts: list[str]
    """Oldest first."""


class Need(Struct, array_like=True, frozen=True, gc=False):
    """A request for one of a key's `capacity` permits. The permit expires after `life` seconds."""

    key: str
    capacity: int
    life: float
    once: bool = False
    """It is skipped if `DONE` holds the key."""


class Answer(Struct, array_like=True, frozen=True, gc=False):
    """The store's reply to one owner's request for permits."""

    done: list[int] = []
    """Positions of the `once` needs that are complete. If that is all of them, nothing is taken."""
    blocked: int = -1
    """The position of the first need that is full. Then nothing is taken."""
    holder: str = ""
    wait: float = 0
    """The seconds until the first blocking permit expires. `holder` is that permit's owner."""


class Role(Protocol):
    """What all roles share. It is used from the I/O thread, and its calls raise `StoreError`.

    Each item of a call is atomic. Lives and waits go by the store's own clock, so that a fleet
    agrees on them.
    """

    writes: int
    """Rises with each call which shows that the store takes writes."""

    async def advice(self) -> list[str]:
        """Return a warning, with its fix, for each server setting that is unsafe."""

    async def load(self) -> None:
        """Import the store's client library. It makes no request."""

    def whereabouts(self) -> str:
        """Return the store's location for people to read, without any password."""

    async def close(self) -> None:
        """Close the connections. The next call opens new ones."""


class Records(Role, Protocol):
    """What has happened: the status of jobs, the counters of history, and the list of workers.

    A record's time is its writer's, and `now` is the reader's.
    """

    async def write(self, updates: Sequence[Update], counts: Sequence[Count]) -> None:
        """Apply the updates, and add each count."""

    async def read(self, ids: Sequence[str], now: int) -> list[Stored | None]:
        """Return each id's record, or None if it is missing or has expired."""

    async def buckets(self, now: int) -> Mapping[str, int]:
        """Drop what has expired, and give the size of each bucket that is left."""

    async def page(
        self, buckets: Sequence[str], before: tuple[int, str], since: int, most: int
    ) -> list[tuple[int, str]]:
        """Return the time and id of the newest `most` records in each bucket, in no order."""

    async def oldest(self, buckets: Sequence[str], most: int) -> list[tuple[int, str]]:
        """Return the time and id of the oldest `most` records in each bucket, in no order."""

    async def count(self, buckets: Sequence[str], since: int, before: int) -> list[int]:
        """Return how many records of each bucket have a time in that range."""

    async def evict(self, bucket: str, count: int) -> None:
        """Delete the bucket's `count` oldest records."""

    async def remove(self, id: str) -> None:
        """Delete one record."""

    async def counters(self, keys: Sequence[str]) -> list[dict[str, int]]:
        """Return the fields of each counter."""

    async def beat(self, worker: str, description: str, life: float) -> None:
        """Record that a worker is alive for `life` seconds. An empty description removes it."""

    async def workers(self) -> list[tuple[str, str, bool]]:
        """Return each worker's id, its description, and whether it is alive."""

    async def forget(self, workers: Sequence[str]) -> None:
        """Remove these workers from the list."""


class Coordination(Role, Protocol):
    """What processes agree on: permits, marks and broadcasts."""

    async def acquire(self, requests: Sequence[tuple[str, Sequence[Need]]]) -> list[Answer]:
        """Give each owner all its permits or none. Asking again for a held permit succeeds."""

    async def renew(self, permits: Sequence[tuple[str, str, float]]) -> None:
        """Extend permits, each given as (key, owner, new life). One that is gone stays gone."""

    async def release(self, permits: Sequence[tuple[str, str, float]]) -> None:
        """Release permits, each given as (key, owner, seconds that `DONE` then holds the key)."""

    async def advance(self, marks: Sequence[tuple[str, float, float, float]]) -> list[float]:
        """Advance marks, each given as (key, floor, step, life), and return their new values.

        A mark starts at 0. It is raised to the floor, and then the step is added.
        """

    async def post(self, entries: Sequence[tuple[str, float]], unless_after: int = NEVER) -> None:
        """Broadcast each entry for that many seconds. 0 withdraws it.

        Each gets a serial number above all others, and no lower than the time in microseconds. An
        entry whose number is already above `unless_after` is left as it is.
        """

    async def changes(self, after: int, most: int) -> list[tuple[int, str, float]]:
        """Return the broadcasts after that serial number, in order, with their seconds left."""

    async def posted(self, entries: Sequence[str]) -> list[bool]:
        """Return whether each entry is being broadcast now."""

    async def serials(self, entries: Sequence[str]) -> list[int]:
        """Return the serial number of each entry's last change, or 0 if it is unknown."""
