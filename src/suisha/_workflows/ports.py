"""All that workflows need of the world. `backend.py` is the real one, and the simulator another."""

from collections.abc import Awaitable, Callable, Iterable, Sequence
from typing import Protocol, TypeVar

from msgspec import Struct

from .._core.errors import BrokerError
from .._core.records import Status
from .._core.sqs import Outgoing
from .._stores.workflows import Arrival, Change, Header, Page, Query, Receipt
from .._wire.envelope import Parent
from .state import Child

T = TypeVar("T")

_PAGE = 1000


class Sighting(Struct, frozen=True):
    """What a job's record says."""

    status: Status
    generation: int
    error: str
    time: float
    """The latest time at which its message is known to have existed, or to be due."""


class Ports(Protocol):
    """Use it only on the I/O thread. A call to the store raises `StoreError`.

    A `patient` call outlasts a short outage, since giving up would mean that work runs again.
    """

    stops_after_steps: bool
    """The harness's chaos sets it, so that every step is followed by a replay."""

    def now(self) -> float: ...

    def chance(self) -> float:
        """Returns a number from 0 to 1, for jitter."""

    def lease_for(self, queue: str) -> float: ...

    def life_after(self, status: Status) -> int:
        """Returns for how many seconds a workflow that ended in that way is kept."""

    def repeat(self, work: Callable[[], Awaitable[bool]]) -> Callable[[], None]:
        """Calls `work` about once a second while it returns True. The result stops that sooner."""

    async def together(self, calls: Iterable[Awaitable[T]]) -> list[T]: ...

    async def read(self, query: Query, *, patient: bool = False) -> Page: ...

    async def change(self, change: Change, *, patient: bool = False) -> Receipt: ...

    async def add(self, arrival: Arrival, *, patient: bool = False) -> Receipt: ...

    async def claim(self, until: float, most: int) -> list[tuple[str, Header]]: ...

    async def send(self, queue: str, message: Outgoing) -> BrokerError | None: ...

    async def send_children(self, children: Sequence[tuple[Parent, Child]]) -> BrokerError | None:
        """Enqueues them as jobs, and returns the first error."""

    async def broadcast(self, entries: Sequence[tuple[str, float]]) -> None: ...

    async def keep_unique(self, key: str, id: str) -> None:
        """Makes the workflow's claim on its `unique` key last until it is released."""

    async def flush_records(self) -> None: ...

    async def sightings(self, ids: Sequence[str]) -> list[Sighting | None]: ...

    async def longest_stay(self, queue: str) -> float:
        """Returns how long a message may have been in the queue, which is 0 if that is empty."""


async def read_all(ports: Ports, id: str, name: str, *, patient: bool = False) -> list[str]:
    """Returns a whole list, which it reads in pages."""
    values: list[str] = []
    while True:
        page = await ports.read(Query(id, name, len(values), _PAGE), patient=patient)
        values += page.values
        if len(values) >= page.length:
            return values
