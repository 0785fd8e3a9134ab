"""Workflows in SQLite. They have a file of their own, which earlier releases never open."""

from collections.abc import Sequence
from sqlite3 import Connection

from .workflows import ANY, PAGE_BYTES, Arrival, Change, Header, Page, Query, Receipt

MIGRATIONS = [
    [
        """CREATE TABLE workflows (
            id TEXT PRIMARY KEY, fence INTEGER NOT NULL, arrivals INTEGER NOT NULL,
            sweeps INTEGER NOT NULL, size INTEGER NOT NULL, lease REAL NOT NULL,
            due REAL NOT NULL, ends REAL NOT NULL, state TEXT NOT NULL
        )""",
        "CREATE INDEX workflows_by_due ON workflows (due) WHERE due > 0",
        "CREATE INDEX workflows_by_end ON workflows (ends) WHERE ends > 0",
        """CREATE TABLE items (
            id TEXT NOT NULL, list TEXT NOT NULL, position INTEGER NOT NULL, key TEXT NOT NULL,
            value TEXT NOT NULL, PRIMARY KEY (id, list, position), UNIQUE (id, list, key)
        )""",
    ]
]

_HEADER = "fence, arrivals, sweeps, size, lease, due, ends, state"
_MOST_EXPIRED, _MOST_EXPIRED_ITEMS = 500, 5000


def read(db: Connection, now: float, query: Query) -> Page:
    id, name = query.id, query.list
    if not (header := _header(db, now, id)):
        return Page()
    length = _length(db, id, name) if name else 0
    start, most = (
        (_position(db, id, name, query.key), 1) if query.key else (query.start, query.most)
    )
    values, size = [], 0
    if most and 0 <= start < length:
        sql = "SELECT value FROM items WHERE id = ? AND list = ? AND position >= ?"
        for (value,) in db.execute(f"{sql} ORDER BY position LIMIT ?", (id, name, start, most)):
            values.append(value)
            if (size := size + len(value)) > PAGE_BYTES:
                break
    return Page(header, length, start, values)


def change(db: Connection, now: float, change: Change) -> Receipt:
    id, found = change.id, _header(db, now, change.id)
    old = found or Header()
    if old.fence != change.fence or change.arrivals not in (ANY, old.arrivals):
        return Receipt(found, False)
    if not found:  # It may have expired, and not have been deleted yet.
        db.execute("DELETE FROM items WHERE id = ?", (id,))
    size = old.size + sum([_append(db, id, *item) for item in change.items])
    fence, sweeps = (old.fence + 1, 0) if change.state else (old.fence, old.sweeps)
    lease, state = old.lease if change.lease == ANY else change.lease, change.state or old.state
    numbers = fence, old.arrivals, sweeps, size, lease, change.due
    db.execute(
        "INSERT OR REPLACE INTO workflows VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?)",
        (id, *numbers, change.life and now + change.life, state),
    )
    return Receipt(Header(*numbers, not change.life, state), True)


def add(db: Connection, now: float, arrival: Arrival) -> Receipt:
    id, name = arrival.id, arrival.list
    if not (old := _header(db, now, id)):
        return Receipt(None, False)
    position = _position(db, id, name, arrival.key)
    if position >= 0 or old.size + len(arrival.value.encode()) > arrival.room:
        return Receipt(old, False, position)
    position, due = _length(db, id, name), old.due
    wakes = 0 < arrival.wakes_at <= position + 1
    if wakes and old.is_open:
        due = min(due or float("inf"), max(arrival.due, old.lease))
    db.execute(
        "UPDATE workflows SET size = size + ?, arrivals = arrivals + ?, due = ? WHERE id = ?",
        (_append(db, id, name, arrival.key, arrival.value), wakes, due, id),
    )
    return Receipt(_header(db, now, id), True, position)


def claim(db: Connection, now: float, until: float, most: int) -> list[tuple[str, Header]]:
    query = "SELECT id FROM workflows WHERE due > 0 AND due <= ? ORDER BY due LIMIT ?"
    ids = [id for (id,) in db.execute(query, (now, most))]
    if until:
        query = "UPDATE workflows SET due = ?, sweeps = sweeps + 1 WHERE id = ?"
        db.executemany(query, [(until, id) for id in ids])
    return [(id, header) for id in ids if (header := _header(db, now, id))]


def lists(db: Connection, id: str) -> list[str]:
    return [name for (name,) in db.execute("SELECT DISTINCT list FROM items WHERE id = ?", (id,))]


def rewrite(db: Connection, id: str, name: str, start: int, values: Sequence[str]) -> None:
    query = "UPDATE items SET value = ? WHERE id = ? AND list = ? AND position = ?"
    db.executemany(query, [(value, id, name, n) for n, value in enumerate(values, start)])


def delete_expired(db: Connection, now: float) -> None:
    """Deletes a bounded number of rows, so that one large workflow cannot hold the file's lock."""
    left = _MOST_EXPIRED_ITEMS
    query = "SELECT id FROM workflows WHERE ends > 0 AND ends <= ? LIMIT ?"
    for (id,) in db.execute(query, (now, _MOST_EXPIRED)).fetchall():
        some = "SELECT rowid FROM items WHERE id = ? LIMIT ?"
        left -= db.execute(f"DELETE FROM items WHERE rowid IN ({some})", (id, left)).rowcount
        if not left:
            return
        db.execute("DELETE FROM workflows WHERE id = ?", (id,))


def _header(db: Connection, now: float, id: str) -> Header | None:
    row = db.execute(f"SELECT {_HEADER} FROM workflows WHERE id = ?", (id,)).fetchone()
    if not row or 0 < row[6] <= now:
        return None
    fence, arrivals, sweeps, size, lease, due, ends, state = row
    return Header(fence, arrivals, sweeps, size, lease, due, not ends, state)


def _length(db: Connection, id: str, name: str) -> int:
    query = "SELECT coalesce(max(position) + 1, 0) FROM items WHERE id = ? AND list = ?"
    return int(db.execute(query, (id, name)).fetchone()[0])


def _position(db: Connection, id: str, name: str, key: str) -> int:
    query = "SELECT position FROM items WHERE id = ? AND list = ? AND key = ?"
    row = db.execute(query, (id, name, key)).fetchone()
    return row[0] if row else -1


def _append(db: Connection, id: str, name: str, key: str, value: str) -> int:
    """Returns the bytes that it added."""
    row = id, name, _length(db, id, name), key, value
    is_new = db.execute("INSERT OR IGNORE INTO items VALUES (?, ?, ?, ?, ?)", row).rowcount
    return len(value.encode()) * is_new
