"""The statements that a relay runs on the table `suisha_outbox`.

Each statement stands alone, so no transaction is ever open across a request to SQS. Times are by
the database's clock, so that all relays agree on when a lease ends.

A row is in one of these states until its `available_at`, and is free to take after that:

- *leased*, if it has an `owner`, which is sending it;
- *failed*, if it has an `error`;
- *deferred* otherwise, because it stands behind another row of its FIFO group. Whoever sends that
  one may take it early.
"""

import re
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

from .dialects import NAME, Sql

LEASE = 15
MAX_ERROR = 1000

_IS_DEFERRED = "(owner IS NULL AND error IS NULL)"
_MISSING = re.compile(f"{NAME}.*(does not|doesn't) exist|no such table.*{NAME}")


class Database(Protocol):
    """One database, as a relay reaches it. Only one thread uses it."""

    def execute(self, sql: str, *values: Mapping[str, object]) -> Sequence[Sequence[Any]]:
        """Runs a statement whose parameters are written `:name`, and commits it.

        Given several sets of values, it runs once for each, and commits them together.
        It is at READ COMMITTED, or a relay's reads could fail a user's serializable commit.
        """

    def rest(self) -> None:
        """Is called when nothing has needed it for a few seconds."""

    def close(self) -> None:
        """Drops its connection. The next statement opens a new one."""


class Waiting(NamedTuple):
    id: int
    size: int


class Leased(NamedTuple):
    id: int
    fifo_group: str | None
    attempts: int
    age: float
    message: str


def is_read_committed(ask: Callable[[str], Sequence[Sequence[Any]]]) -> bool:
    """Whether that is the level of a PostgreSQL statement in autocommit, which takes one round
    trip where a transaction takes three."""
    return bool(ask("SHOW transaction_isolation")[0][0] == "read committed")


def is_missing(error: BaseException) -> bool:
    """Whether a database's error says that the table does not exist."""
    return bool(_MISSING.search(str(error)))


class Table:
    """One app's rows in one database. Every write to a leased row names its owner."""

    def __init__(self, database: Database, sql: Sql, app: str) -> None:
        self.database = database
        self.app = app
        self._sql = sql

    def available(self, most: int) -> list[Waiting]:
        """Any row that is free now, with no cursor: a slow transaction commits a low id late."""
        sql = self._sql
        return self._waiting(
            f"SELECT id, size FROM {sql.name} WHERE app = :app AND available_at <= {sql.now} "
            f"ORDER BY available_at, id LIMIT {most}",
            app=self.app,
        )

    def lease(self, ids: Collection[int], owner: str) -> list[Leased]:
        """Returns, in order, those of the rows that no one else has."""
        sql = self._sql
        columns = ["id", "fifo_group", "attempts", f"{sql.now} - created_at", "message"]
        free = f"app = :app AND (available_at <= {sql.now} OR {_IS_DEFERRED})"
        taking = sql.take(f"owner = :owner, available_at = {sql.now} + {LEASE}", ids, free)
        if sql.returns:
            rows = self._run(f"{taking} RETURNING {', '.join(columns)}", owner=owner, app=self.app)
        else:
            self._write(taking, ids, owner=owner, app=self.app)
            rows = self._run(sql.select(columns, ids, "owner = :owner"), owner=owner)
        return sorted(map(Leased._make, rows))

    def predecessors(self, ids: Collection[int]) -> dict[int, int | None]:
        """Returns the row just before each of these in its FIFO group, if there is one."""
        before = (
            f"(SELECT p.id FROM {self._sql.name} p WHERE p.fifo_group = r.fifo_group "
            "AND p.id < r.id ORDER BY p.id DESC LIMIT 1)"
        )
        return {row[0]: row[1] for row in self._run(self._sql.select(["r.id", before], ids))}

    def bring_forward(self, groups: Collection[str], most: int) -> list[Waiting]:
        """Makes the next rows of those groups available now, and returns them."""
        sql = self._sql
        rows = self._waiting(
            f"SELECT id, size FROM {sql.name} WHERE fifo_group IN ({_quoted(groups)}) "
            f"AND {_IS_DEFERRED} ORDER BY id LIMIT {most}"
        )
        if ids := [row.id for row in rows]:
            waits = f"{_IS_DEFERRED} AND available_at > {sql.now}"
            self._write(sql.update(f"available_at = {sql.now}", ids, waits), ids)
        return rows

    def renew(self, owners: Mapping[int, str]) -> None:
        self._update(owners, f"available_at = {self._sql.now} + {LEASE}")

    def delete(self, owners: Mapping[int, str]) -> None:
        self._write(self._sql.delete(owners, _held(owners)), owners)

    def defer(self, owners: Mapping[int, str], wait: float) -> None:
        changes = f"owner = NULL, error = NULL, available_at = {self._sql.now} + {wait:.3f}"
        self._update(owners, changes)

    def fail(self, owners: Mapping[int, str], wait: float, error: str, is_refusal: bool) -> None:
        self._update(
            owners,
            f"owner = NULL, error = :error, available_at = {self._sql.now} + {wait:.3f}, "
            f"attempts = attempts + 1, refusals = {'refusals + 1' if is_refusal else 0}",
            error=ascii(error)[1:-1][:MAX_ERROR],
        )

    def oid(self) -> int:
        """PostgreSQL's number for the table that this connection finds under the name."""
        query = "SELECT CAST(CAST(CAST(:name AS text) AS regclass) AS oid)"
        return int(self._run(query, name=self._sql.name)[0][0])

    def counts(self) -> Sequence[Sequence[Any]]:
        """For each app: its name, its rows, those refused, the oldest's age, and the longest that
        one has been free to take."""
        sql = self._sql
        return self._run(
            "SELECT app, COUNT(*), SUM(CASE WHEN refusals > 0 THEN 1 ELSE 0 END), "
            f"{sql.now} - MIN(created_at), {sql.now} - MIN(available_at) "
            f"FROM {sql.name} GROUP BY app"
        )

    def failures(self, most: int) -> Sequence[Sequence[Any]]:
        return self._run(
            f"SELECT id, attempts, refusals, error, message FROM {self._sql.name} "
            f"WHERE app = :app AND error IS NOT NULL ORDER BY id LIMIT {most}",
            app=self.app,
        )

    def drop(self, id: int) -> bool:
        """Deletes a row that SQS has refused, and returns whether there was one."""
        sql, refused = self._sql, "app = :app AND refusals > 0"
        rows = self._run(sql.select(["fifo_group"], [id], refused), app=self.app)
        for [group] in rows:
            self._write(sql.delete([id], refused), [id], app=self.app)
            if group:
                self.bring_forward([group], 1)
        return bool(rows)

    def _update(self, owners: Mapping[int, str], changes: str, **values: object) -> None:
        self._write(self._sql.update(changes, owners, _held(owners)), owners, **values)

    def _write(self, sql: str, ids: Collection[int], **values: object) -> None:
        each = [values | {"id": id} for id in ids] if self._sql.writes_singly else [values]
        self.database.execute(sql, *each)

    def _waiting(self, sql: str, **values: object) -> list[Waiting]:
        return list(map(Waiting._make, self._run(sql, **values)))

    def _run(self, sql: str, **values: object) -> Sequence[Sequence[Any]]:
        return self.database.execute(sql, values)


def _held(owners: Mapping[int, str]) -> str:
    return f"owner IN ({_quoted(set(owners.values()))})"


def _quoted(digests: Iterable[str]) -> str:
    """Owners and groups are hexadecimal. Whatever else a row may hold never enters a statement."""
    return ",".join([f"'{each}'" if re.fullmatch("[0-9a-f]+", each) else "''" for each in digests])
