"""Documents in SQLite. They have a file of their own, which earlier releases never open."""

from sqlite3 import Connection

from .documents import Document, Put

MIGRATIONS = [
    [
        """CREATE TABLE documents (
            kind TEXT NOT NULL, key TEXT NOT NULL, version TEXT NOT NULL, due REAL NOT NULL,
            ends REAL NOT NULL, value TEXT NOT NULL, PRIMARY KEY (kind, key)
        )""",
        "CREATE INDEX documents_by_due ON documents (kind, due) WHERE due > 0",
        "CREATE INDEX documents_by_end ON documents (ends) WHERE ends > 0",
    ]
]

_SELECT = "SELECT key, version, value FROM documents WHERE kind = ?"
_MOST_EXPIRED = 2000


def read(db: Connection, now: float, key: tuple[str, str]) -> Document | None:
    row = db.execute(f"{_SELECT} AND key = ? AND (ends = 0 OR ends > ?)", (*key, now)).fetchone()
    return Document(*row) if row else None


def put(db: Connection, now: float, put: Put) -> bool:
    key = put.kind, put.key
    version = found.version if (found := read(db, now, key)) else ""
    if version != put.after:
        return version == put.version
    if put.value:
        row = *key, put.version, put.due, put.life and now + put.life, put.value
        db.execute("INSERT OR REPLACE INTO documents VALUES (?, ?, ?, ?, ?, ?)", row)
    else:
        db.execute("DELETE FROM documents WHERE kind = ? AND key = ?", key)
    return True


def listed(db: Connection, kind: str, after: str, most: int) -> list[Document]:
    query = f"{_SELECT} AND key > ? AND ends = 0 ORDER BY key LIMIT ?"
    return [Document(*row) for row in db.execute(query, (kind, after, most))]


def claim(db: Connection, kind: str, now: float, until: float, most: int) -> list[Document]:
    query = f"{_SELECT} AND due > 0 AND due <= ? ORDER BY due LIMIT ?"
    found = [Document(*row) for row in db.execute(query, (kind, now, most))]
    query = "UPDATE documents SET due = ? WHERE kind = ? AND key = ?"
    db.executemany(query, [(until, kind, each.key) for each in found])
    return found


def delete_expired(db: Connection, now: float) -> None:
    some = "SELECT rowid FROM documents WHERE ends > 0 AND ends <= ? LIMIT ?"
    db.execute(f"DELETE FROM documents WHERE rowid IN ({some})", (now, _MOST_EXPIRED))
