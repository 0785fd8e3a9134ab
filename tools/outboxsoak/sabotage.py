"""Bugs that are put in on purpose, to show that the campaign catches them."""

from pathlib import Path

from suisha._outbox.batches import Batch
from suisha._outbox.table import Table


def delete_before_sending() -> None:
    send = Batch.send

    def delete_and_send(self, *arguments):
        self._table.delete(self.owners)
        send(self, *arguments)

    Batch.send = delete_and_send


def follow_a_cursor() -> None:
    """Relays look for new rows only above the highest id that one of them has taken.

    It is the least harmful form of the bug. A row that was leased before is still found, and the
    cursor moves only after a lease, so nothing but a low id that commits late is passed over.
    """
    lease, cursor = Table.lease, Path("cursor")

    def position() -> int:
        return max(map(int, cursor.read_text().split()), default=0) if cursor.exists() else 0

    def available(self, most):
        found = self._waiting(
            f"SELECT id, size FROM suisha_outbox WHERE available_at <= {self._sql.now} "
            f"AND (id > {position()} OR available_at <> created_at) ORDER BY id LIMIT {most}"
        )
        self.swept = [row.id for row in found]
        return found

    def lease_and_advance(self, ids, owner):
        leased = lease(self, ids, owner)
        if ids == getattr(self, "swept", None):
            with cursor.open("a") as file:
                file.write(f"{max(ids)}\n")
        return leased

    Table.available, Table.lease = available, lease_and_advance


def ignore_earlier_rows() -> None:
    Table.predecessors = lambda self, ids: {}


def apply(name: str) -> None:
    if name:
        globals()[name]()
