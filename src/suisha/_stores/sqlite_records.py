"""Records and their buckets, in SQL."""

from collections import Counter
from collections.abc import Sequence
from sqlite3 import Connection

from .protocol import FINAL, MAX_ATTEMPTS, Stored, Update

_OLDEST = "SELECT id FROM records WHERE bucket = ? AND time <= ? ORDER BY time, id LIMIT ?"
_EXISTING = """
    SELECT bucket, CASE WHEN time + life * 1000000 <= ? THEN -1 ELSE rank END, time, head
    FROM records LEFT JOIN buckets USING (bucket) WHERE id = ?"""
"""Reads a record, with rank -1 if it has expired, so that any update replaces it."""
_END_OF_TIME = 2**62


def write(db: Connection, updates: Sequence[Update]) -> None:
    growth, lives = Counter[str](), {}
    for u in updates:
        existing = db.execute(_EXISTING, (u.time, u.id)).fetchone()
        bucket, rank, time, head = existing or ("", -1, 0, "")
        new_head = u.head if u.head and (u.rank == 0 or not head) else head
        if rank != FINAL and (u.rank, u.time) >= (rank, time):
            values = (u.id, u.bucket, u.rank, u.time, new_head, u.detail)
            db.execute("INSERT OR REPLACE INTO records VALUES (?, ?, ?, ?, ?, ?)", values)
            growth[u.bucket] += 1
            growth[bucket] -= 1
            lives[u.bucket] = u.life
        elif new_head != head:
            db.execute("UPDATE records SET head = ? WHERE id = ?", (new_head, u.id))
        if u.attempt:
            _add_attempt(db, u, is_first=not bucket)
    db.executemany(
        "INSERT INTO buckets VALUES (?, ?, 0)"
        " ON CONFLICT (bucket) DO UPDATE SET life = excluded.life",
        lives.items(),
    )
    _resize(db, growth)


def read(db: Connection, id: str, now: int) -> Stored | None:
    row = db.execute(
        "SELECT bucket, rank, time, head, detail FROM records JOIN buckets USING (bucket)"
        " WHERE id = ? AND time + life * 1000000 > ?",
        (id, now),
    ).fetchone()
    if row is None:
        return None
    bucket, rank, time, head, detail = row
    attempts = db.execute("SELECT attempt FROM attempts WHERE id = ? ORDER BY began", (id,))
    return Stored(bucket, rank, time, head, detail, [attempt for (attempt,) in attempts])


def buckets(db: Connection, now: int) -> dict[str, int]:
    for bucket, life in db.execute("SELECT bucket, life FROM buckets").fetchall():
        _delete_oldest(db, bucket, now - life * 1_000_000, -1)
    db.execute("DELETE FROM buckets WHERE size = 0")
    return dict(db.execute("SELECT bucket, size FROM buckets"))


def page(
    db: Connection, buckets: Sequence[str], before: tuple[int, str], since: int, most: int
) -> list[tuple[int, str]]:
    query = (
        "SELECT time, id FROM records WHERE bucket = ? AND (time, id) < (?, ?) AND time >= ?"
        " ORDER BY time DESC, id DESC LIMIT ?"
    )
    return [row for bucket in buckets for row in db.execute(query, (bucket, *before, since, most))]


def oldest(db: Connection, buckets: Sequence[str], most: int) -> list[tuple[int, str]]:
    query = "SELECT time, id FROM records WHERE bucket = ? ORDER BY time, id LIMIT ?"
    return [row for bucket in buckets for row in db.execute(query, (bucket, most))]


def count(db: Connection, bucket: str, since: int, before: int) -> int:
    """Counting takes time for each row, so it counts those outside the range if they seem fewer."""
    of_bucket = "FROM records WHERE bucket = :bucket"
    given = {"bucket": bucket, "since": since, "before": before}
    [(first, last, size)] = db.execute(
        f"SELECT (SELECT min(time) {of_bucket}), (SELECT max(time) {of_bucket}),"
        " (SELECT size FROM buckets WHERE bucket = :bucket)",
        given,
    )
    if not size or since >= before:
        return 0
    rows = f"SELECT count(*) {of_bucket} AND"
    query = f"{rows} time >= :since AND time < :before"
    if 2 * (min(before, last) - max(since, first)) > last - first:
        query = f"SELECT :size - ({rows} time < :since) - ({rows} time >= :before)"
    return int(db.execute(query, given | {"size": size}).fetchone()[0])


def evict(db: Connection, bucket: str, count: int) -> None:
    _delete_oldest(db, bucket, _END_OF_TIME, count)


def remove(db: Connection, id: str) -> None:
    for (bucket,) in db.execute("SELECT bucket FROM records WHERE id = ?", (id,)).fetchall():
        _delete(db, bucket, [(id,)])


def _add_attempt(db: Connection, u: Update, *, is_first: bool) -> None:
    conflict = "IGNORE" if u.attempt_is_open else "REPLACE"
    db.execute(
        f"INSERT OR {conflict} INTO attempts VALUES (?, ?, ?)", (u.id, u.attempt_began, u.attempt)
    )
    if not is_first:
        db.execute(
            "DELETE FROM attempts WHERE id = :id AND began <= (SELECT began FROM attempts"
            " WHERE id = :id ORDER BY began DESC LIMIT 1 OFFSET :kept)",
            {"id": u.id, "kept": MAX_ATTEMPTS},
        )


def _delete_oldest(db: Connection, bucket: str, latest: int, most: int) -> None:
    _delete(db, bucket, db.execute(_OLDEST, (bucket, latest, most)).fetchall())


def _delete(db: Connection, bucket: str, ids: Sequence[tuple[str]]) -> None:
    db.executemany("DELETE FROM records WHERE id = ?", ids)
    db.executemany("DELETE FROM attempts WHERE id = ?", ids)
    _resize(db, Counter({bucket: -len(ids)}))


def _resize(db: Connection, growth: Counter[str]) -> None:
    changes = [(change, bucket) for bucket, change in growth.items() if change]
    db.executemany("UPDATE buckets SET size = size + ? WHERE bucket = ?", changes)
