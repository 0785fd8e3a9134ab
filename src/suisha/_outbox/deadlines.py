"""Gives each statement a deadline, so that a database which hangs holds nothing up."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future, wait
from functools import partial
from typing import Any

from .._core.threads import Threads
from .table import Database

_PATIENCE = 5
_LONGEST_PATIENCE = 80
_MOST_ABANDONED = 3


class Unanswered(Exception):
    """The database did not answer in time."""


class WithDeadlines:
    """A `Database` that works on a thread of its own, and abandons that thread if it hangs.

    A statement that ends after all does no harm: a lease lapses, and other writes name their owner.
    """

    def __init__(self, connect: Callable[[], Database]) -> None:
        self._connect = connect
        self._database, self._thread = connect(), Threads("suisha-outbox-database")
        self._thread.put(int)  # It must be there by the exit, when Python may start no thread.
        self._abandoned: list[Future[Any]] = []
        self._patience: float = _PATIENCE

    def execute(self, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        self._abandoned = [each for each in self._abandoned if not each.done()]
        if len(self._abandoned) >= _MOST_ABANDONED:
            raise Unanswered("The database has yet to answer earlier statements.")
        running = self._thread.submit(partial(self._database.execute, sql, *values))
        if wait([running], self._patience).done:
            return running.result()
        self._abandoned.append(running)
        self.close()
        # It may be only slow, and must then get through in the end.
        waited, self._patience = self._patience, min(self._patience * 2, _LONGEST_PATIENCE)
        raise Unanswered(f"The database did not answer within {waited:g} s.")

    def rest(self) -> None:
        self._patience = _PATIENCE
        self._thread.put(self._database.rest)

    def close(self) -> None:
        self._thread.put(self._database.close)
        self._thread.close()
        self._database, self._thread = self._connect(), Threads("suisha-outbox-database")
