"""The store's role of keeping documents: values that are replaced only if no one else has."""

import os
from collections.abc import Sequence
from typing import Protocol

from msgspec import Struct

from .protocol import Role


class Document(Struct, array_like=True, frozen=True, gc=False):
    key: str
    version: str
    value: str


class Put(Struct, array_like=True, frozen=True, gc=False):
    """A write that applies only if the document has the version `after`, or with "" is not there.

    Its writer chooses a `version` that was never used, so a repeat of the write also succeeds.
    """

    kind: str
    key: str
    after: str
    version: str
    value: str
    """An empty one deletes the document."""
    due: float = 0
    """Its place in its kind's index, by the caller's clock. With 0 it has none."""
    life: int = 0
    """Seconds until it expires. With 0 it never does, and only then is it listed."""


def new_version() -> str:
    return os.urandom(8).hex()


class Documents(Role, Protocol):
    """Schedules, debounced calls, examples of errors, and what workers last said."""

    async def read_documents(self, keys: Sequence[tuple[str, str]]) -> list[Document | None]:
        """Return the document of each kind and key."""

    async def put_documents(self, puts: Sequence[Put]) -> list[bool]:
        """Return whether each write applied. Those of one document go in order."""

    async def list_documents(self, kind: str, after: str, most: int) -> list[Document]:
        """Return those whose keys follow `after`, in the order of the keys' bytes."""

    async def claim_documents(
        self, kind: str, now: float, until: float, most: int
    ) -> list[Document]:
        """Return the earliest of those that are due by `now`, and make them due at `until`.

        It also deletes some of what has expired.
        """
