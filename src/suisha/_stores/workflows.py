"""The store's role of keeping workflows. It knows nothing of steps, signals or children.

A workflow is a *header* and any number of named *lists*. A list only grows, and holds each key
once, so every write is safe to repeat. Times are the caller's, in seconds, and 0 means none.
"""

from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from .documents import Documents
from .protocol import Coordination, Records, Role

ANY = -1
PAGE_BYTES = 2**20
"""A page ends with the value that takes it past this size."""

Item = tuple[str, str, str]
"""A list's name, a key and a value."""


class Header(Struct, array_like=True, frozen=True, gc=False):
    fence: int = 0
    """It rises with each change of `state`, and a write that names an older one is refused."""
    arrivals: int = 0
    """How many arrivals have called for a wake-up."""
    sweeps: int = 0
    """How often a sweep has claimed it since `state` last changed."""
    size: int = 0
    """The bytes of all its values."""
    lease: float = 0
    due: float = 0
    """Its place in the index that sweeps read."""
    is_open: bool = False
    """It has no expiry. Only then can an arrival put it in the index."""
    state: str = ""


class Query(Struct, array_like=True, frozen=True, gc=False):
    """Asks for the header, and for up to `most` values from `start`, or for the value of `key`."""

    id: str
    list: str = ""
    start: int = 0
    most: int = 0
    key: str = ""


class Page(Struct, array_like=True, frozen=True, gc=False):
    header: Header | None = None
    length: int = 0
    """That of the whole list."""
    start: int = 0
    values: list[str] = []


class Change(Struct, array_like=True, frozen=True, gc=False):
    """A write that applies only if the header has this `fence`, and these `arrivals` if given.

    A workflow that does not exist has the fence 0, and is made.
    """

    id: str
    fence: int
    arrivals: int = ANY
    state: str = ""
    """An empty one leaves the state and the fence as they are."""
    lease: float = ANY
    due: float = 0
    life: int = 0
    """Seconds until the whole workflow expires. With 0 it never does."""
    items: Sequence[Item] = ()


class Arrival(Struct, array_like=True, frozen=True, gc=False):
    """An item from outside a run, such as a signal. It needs no fence, and makes no workflow.

    If it is new and leaves the list with at least `wakes_at` items, `arrivals` rises, and an open
    workflow falls due by `due`, or by the end of its lease if that is later.
    """

    id: str
    list: str
    key: str
    value: str
    wakes_at: int
    """With 0 it never wakes."""
    due: float
    room: int
    """It is refused if it would take the workflow's size past this."""


class Receipt(Struct, array_like=True, frozen=True, gc=False):
    header: Header | None
    """As the write left it."""
    is_applied: bool
    position: int = -1
    """Where an arrival's key is in its list, whether or not it was new."""


class Workflows(Role, Protocol):
    """The state of workflows. Unlike a record, it is never evicted."""

    async def read_workflows(self, queries: Sequence[Query]) -> list[Page]:
        """Answer each query. A page and its header are of the same moment."""

    async def change_workflows(self, changes: Sequence[Change]) -> list[Receipt]:
        """Apply each change that may be applied. Those of one workflow go in order."""

    async def add_to_workflows(self, arrivals: Sequence[Arrival]) -> list[Receipt]:
        """Add each arrival to its list."""

    async def claim_workflows(
        self, now: float, until: float, most: int
    ) -> list[tuple[str, Header]]:
        """Return the earliest of those that are due by `now`, and make them due at `until`.

        With an `until` of 0 it only looks. Otherwise it also deletes some of what has expired.
        """

    async def workflow_lists(self, id: str) -> list[str]:
        """Return the names of a workflow's lists."""

    async def rewrite_items(self, id: str, name: str, start: int, values: Sequence[str]) -> None:
        """Replace values from `start` by the same ones under another encryption key."""

    async def workflow_advice(self) -> list[str]:
        """Return a warning for each server setting with which saved steps could be lost."""


class Store(Records, Coordination, Workflows, Documents, Protocol):
    """Every role. Code that needs only one of them names that one."""
