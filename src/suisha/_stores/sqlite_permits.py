"""Permits and marks, in SQL."""

from collections.abc import Sequence
from sqlite3 import Connection

from .protocol import DONE, Answer, Need

_HOLD = "INSERT OR REPLACE INTO permits VALUES (?, ?, ?)"


def acquire(
    db: Connection, now: float, requests: Sequence[tuple[str, Sequence[Need]]]
) -> list[Answer]:
    db.execute("DELETE FROM permits WHERE ends <= ?", (now,))
    return [_acquire(db, now, owner, needs) for owner, needs in requests]


def renew(db: Connection, now: float, permits: Sequence[tuple[str, str, float]]) -> None:
    db.executemany(
        "UPDATE permits SET ends = ? WHERE key = ? AND owner = ? AND ends > ?",
        [(now + life, key, owner, now) for key, owner, life in permits],
    )


def release(db: Connection, now: float, permits: Sequence[tuple[str, str, float]]) -> None:
    db.executemany("DELETE FROM permits WHERE key = ? AND owner = ?", [p[:2] for p in permits])
    db.executemany(_HOLD, [(key, DONE, now + life) for key, _, life in permits if life])


def advance(
    db: Connection, now: float, marks: Sequence[tuple[str, float, float, float]]
) -> list[float]:
    db.execute("DELETE FROM marks WHERE ends <= ?", (now,))
    values = []
    for key, floor, step, life in marks:
        (value,) = db.execute("SELECT total(value) FROM marks WHERE key = ?", (key,)).fetchone()
        values.append(max(value, floor) + step)
        db.execute("INSERT OR REPLACE INTO marks VALUES (?, ?, ?)", (key, values[-1], now + life))
    return values


def _acquire(db: Connection, now: float, owner: str, needs: Sequence[Need]) -> Answer:
    done = [n for n, need in enumerate(needs) if need.once and _holds(db, need.key, DONE)]
    if done and len(done) == sum(need.once for need in needs):
        return Answer(done)
    wanted = [(n, need) for n, need in enumerate(needs) if n not in done]
    for position, need in wanted:
        query = "SELECT count(*), owner, min(ends) FROM permits WHERE key = ?"
        count, holder, ends = db.execute(query, (need.key,)).fetchone()
        if count >= need.capacity and not _holds(db, need.key, owner):
            return Answer(done, position, holder, ends - now)
    db.executemany(_HOLD, [(need.key, owner, now + need.life) for _, need in wanted])
    return Answer(done)


def _holds(db: Connection, key: str, owner: str) -> bool:
    query = "SELECT 1 FROM permits WHERE key = ? AND owner = ?"
    return db.execute(query, (key, owner)).fetchone() is not None
