"""The parts of the outbox's statements that differ between databases.

An outbox is all but empty when its statistics are taken, and may hold a million rows a little
later. A planner that trusts them reads every row for `id IN (...)`. So each dialect has its own way
to reach rows by their primary key, whatever the statistics say.
"""

from abc import ABC, abstractmethod
from collections.abc import Collection, Sequence

from .._core.errors import ConfigError

NAME = "suisha_outbox"
_LONGEST_LIST = 500


class Sql(ABC):
    now: str
    returns = False
    """Whether a write can return rows."""
    writes_singly = False
    """Whether `update` and `delete` are run once for each id, which is the parameter `id`."""

    def __init__(self, name: str) -> None:
        self.name = name
        self.insert = (
            f"INSERT INTO {name} "
            "(app, fifo_group, size, message, created_at, available_at, attempts, refusals) "
            f"VALUES (:app, :fifo_group, :size, :message, {self.now}, {self.now}, 0, 0)"
        ) + " RETURNING id, tableoid" * self.returns

    @abstractmethod
    def select(self, columns: Sequence[str], ids: Collection[int], where: str = "1 = 1") -> str:
        """The columns may refer to their row as `r`."""

    @abstractmethod
    def update(self, changes: str, ids: Collection[int], where: str) -> str: ...

    @abstractmethod
    def delete(self, ids: Collection[int], where: str) -> str: ...

    def take(self, changes: str, ids: Collection[int], where: str) -> str:
        """An update of rows that others may be taking too."""
        return self.update(changes, ids, where)


class _Postgres(Sql):
    """It takes no hints, and has two other indexes that hold the id. Only the primary key is in
    the order of ids, so each row is asked for as the first of a range. A write cannot ask for an
    order, so it goes to the places of the rows that were found in that way."""

    now = "date_part('epoch', statement_timestamp())"
    returns = True

    def select(self, columns: Sequence[str], ids: Collection[int], where: str = "1 = 1") -> str:
        return f"SELECT {', '.join(columns)} FROM {self._found('*', ids)} WHERE {where}"

    def update(self, changes: str, ids: Collection[int], where: str) -> str:
        return f"UPDATE {self.name} SET {changes} WHERE {self._placed(ids, where)}"

    def delete(self, ids: Collection[int], where: str) -> str:
        return f"DELETE FROM {self.name} WHERE {self._placed(ids, where)}"

    def take(self, changes: str, ids: Collection[int], where: str) -> str:
        """Two senders could otherwise lock the same rows in different orders."""
        placed = self._placed(ids, where, "FOR UPDATE SKIP LOCKED")
        return f"UPDATE {self.name} SET {changes} WHERE {placed}"

    def _found(self, columns: str, ids: Collection[int], lock: str = "") -> str:
        """With another condition in it, the planner would expect a long search for each row, and
        would spend far longer on compiling the statement than on running it."""
        return (
            f"unnest({self._array(ids)}) n, LATERAL (SELECT {columns} FROM {self.name} "
            f"WHERE id BETWEEN n AND n ORDER BY id LIMIT 1 {lock}) r"
        )

    def _placed(self, ids: Collection[int], where: str, lock: str = "") -> str:
        """`IS TRUE` keeps a condition from suggesting an index. The ids are checked again, since
        rows of different partitions can have the same `ctid`."""
        return (
            f"ctid = ANY(ARRAY(SELECT r.ctid FROM {self._found('ctid', ids, lock)})) "
            f"AND (id = ANY({self._array(ids)}) AND {where}) IS TRUE"
        )

    def _array(self, ids: Collection[int]) -> str:
        return f"CAST('{{{_listed(ids)}}}' AS bigint[])"


class _MySql(Sql):
    """A scan of even a small table would also wait for rows that are not committed yet."""

    now = "(UNIX_TIMESTAMP() + MICROSECOND(NOW(6)) / 1e6)"

    def select(self, columns: Sequence[str], ids: Collection[int], where: str = "1 = 1") -> str:
        table = f"{self.name} r FORCE INDEX (PRIMARY)"
        return f"SELECT {', '.join(columns)} FROM {table} WHERE {self._among(ids)} AND {where}"

    def update(self, changes: str, ids: Collection[int], where: str) -> str:
        table = f"{self.name} FORCE INDEX (PRIMARY)"
        return f"UPDATE {table} SET {changes} WHERE {self._among(ids)} AND {where}"

    def delete(self, ids: Collection[int], where: str) -> str:
        table = f"{self.name} FORCE INDEX (PRIMARY)"
        return f"DELETE {self.name} FROM {table} WHERE {self._among(ids)} AND {where}"

    def _among(self, ids: Collection[int]) -> str:
        """MariaDB turns a list of 1,000 into a join, which scans the table in spite of the hint."""
        every = sorted(ids)
        lists = [_listed(every[n : n + _LONGEST_LIST]) for n in range(0, len(every), _LONGEST_LIST)]
        return f"(id IN ({') OR id IN ('.join(lists)}))"


class _Sqlite(Sql):
    """It has no hint for the primary key, but always takes that to find a single id."""

    now = "((julianday('now') - 2440587.5) * 86400)"
    writes_singly = True

    def select(self, columns: Sequence[str], ids: Collection[int], where: str = "1 = 1") -> str:
        row = f"FROM {self.name} r WHERE r.id = column1"
        cells = ", ".join([f"(SELECT {column} {row})" for column in columns])
        return f"SELECT {cells} FROM (VALUES ({_listed(ids, '),(')})) WHERE (SELECT {where} {row})"

    def update(self, changes: str, ids: Collection[int], where: str) -> str:
        return f"UPDATE {self.name} SET {changes} WHERE id = :id AND {where}"

    def delete(self, ids: Collection[int], where: str) -> str:
        return f"DELETE FROM {self.name} WHERE id = :id AND {where}"


_DIALECTS: dict[str, type[Sql]] = {
    "postgresql": _Postgres,
    "mysql": _MySql,
    "mariadb": _MySql,
    "sqlite": _Sqlite,
}


def sql_for(vendor: str, name: str = NAME) -> Sql:
    if vendor not in _DIALECTS:
        raise ConfigError(
            f"The outbox works on PostgreSQL, MySQL, MariaDB and SQLite, and not on {vendor}."
        )
    return _DIALECTS[vendor](name)


def _listed(ids: Collection[int], separator: str = ",") -> str:
    return separator.join([f"{id:d}" for id in sorted(ids)])
