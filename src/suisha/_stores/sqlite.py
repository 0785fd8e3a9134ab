"""The store in a SQLite file. Every statement finds its rows through an index or a key."""

from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from sqlite3 import SQLITE_FULL, SQLITE_IOERR, SQLITE_READONLY, Connection
from typing import TypeVar

from .._core.clock import Clock
from .._core.database import Database
from .._core.errors import BrokerError, StoreError
from . import sqlite_documents, sqlite_permits, sqlite_records, sqlite_workflows
from .documents import Document, Put
from .protocol import (
    BROADCAST_MEMORY,
    COUNTER_LIFE,
    NEVER,
    Answer,
    Count,
    Need,
    Stored,
    Update,
    WritesRefused,
)
from .workflows import Arrival, Change, Header, Page, Query, Receipt

T = TypeVar("T")
R = TypeVar("R")

_OLDEST_SQLITE = (3, 24, 0)
"""The first version with INSERT … ON CONFLICT DO UPDATE."""
MIGRATIONS = [
    [
        """CREATE TABLE records (
            id TEXT PRIMARY KEY, bucket TEXT NOT NULL, rank INTEGER NOT NULL,
            time INTEGER NOT NULL, head TEXT NOT NULL, detail TEXT NOT NULL
        )""",
        "CREATE INDEX records_by_bucket ON records (bucket, time, id)",
        """CREATE TABLE attempts (
            id TEXT NOT NULL, began INTEGER NOT NULL, attempt TEXT NOT NULL, PRIMARY KEY (id, began)
        )""",
        """CREATE TABLE buckets (
            bucket TEXT PRIMARY KEY, life INTEGER NOT NULL, size INTEGER NOT NULL
        ) WITHOUT ROWID""",
        """CREATE TABLE counters (
            key TEXT NOT NULL, field TEXT NOT NULL, count INTEGER NOT NULL, ends REAL NOT NULL,
            PRIMARY KEY (key, field)
        ) WITHOUT ROWID""",
        "CREATE INDEX counters_by_end ON counters (ends)",
        """CREATE TABLE permits (
            key TEXT NOT NULL, owner TEXT NOT NULL, ends REAL NOT NULL, PRIMARY KEY (key, owner)
        ) WITHOUT ROWID""",
        "CREATE INDEX permits_by_end ON permits (ends)",
        "CREATE TABLE marks (key TEXT PRIMARY KEY, value REAL NOT NULL, ends REAL NOT NULL)",
        "CREATE INDEX marks_by_end ON marks (ends)",
        """CREATE TABLE board (
            entry TEXT PRIMARY KEY, serial INTEGER NOT NULL UNIQUE, ends REAL NOT NULL
        )""",
        "CREATE INDEX board_by_end ON board (ends)",
        "CREATE TABLE workers (id TEXT PRIMARY KEY, description TEXT NOT NULL, ends REAL NOT NULL)",
    ]
]


class SqliteStore:
    def __init__(self, folder: str, namespace: str, clock: Clock) -> None:
        path = Path(folder, f"{namespace}store.sqlite3")
        self.writes = 0
        self._database = Database(path, MIGRATIONS, _OLDEST_SQLITE)
        self._workflows = Database(
            path.with_name(f"{namespace}workflows.sqlite3"), sqlite_workflows.MIGRATIONS
        )
        self._documents = Database(
            path.with_name(f"{namespace}documents.sqlite3"), sqlite_documents.MIGRATIONS
        )
        self._now = clock.now

    async def write(self, updates: Sequence[Update], counts: Sequence[Count]) -> None:
        def write(db: Connection, now: float) -> None:
            sqlite_records.write(db, updates)
            db.execute("DELETE FROM counters WHERE ends <= ?", (now,))
            db.executemany(
                "INSERT INTO counters VALUES (?, ?, ?, ?)"
                " ON CONFLICT (key, field) DO UPDATE SET count = count + excluded.count",
                [(*count[:3], now + (*count, COUNTER_LIFE)[3]) for count in counts],
            )

        await self._run(write)

    async def read(self, ids: Sequence[str], now: int) -> list[Stored | None]:
        return await self._look(lambda db, _: [sqlite_records.read(db, id, now) for id in ids])

    async def buckets(self, now: int) -> Mapping[str, int]:
        return await self._run(lambda db, _: sqlite_records.buckets(db, now))

    async def page(
        self, buckets: Sequence[str], before: tuple[int, str], since: int, most: int
    ) -> list[tuple[int, str]]:
        return await self._look(lambda db, _: sqlite_records.page(db, buckets, before, since, most))

    async def oldest(self, buckets: Sequence[str], most: int) -> list[tuple[int, str]]:
        return await self._look(lambda db, _: sqlite_records.oldest(db, buckets, most))

    async def count(self, buckets: Sequence[str], since: int, before: int) -> list[int]:
        count = sqlite_records.count
        return await self._look(lambda db, _: [count(db, each, since, before) for each in buckets])

    async def evict(self, bucket: str, count: int) -> None:
        await self._run(lambda db, _: sqlite_records.evict(db, bucket, count))

    async def remove(self, id: str) -> None:
        await self._run(lambda db, _: sqlite_records.remove(db, id))

    async def counters(self, keys: Sequence[str]) -> list[dict[str, int]]:
        query = "SELECT field, count FROM counters WHERE key = ?"
        return await self._look(lambda db, _: [dict(db.execute(query, (key,))) for key in keys])

    async def acquire(self, requests: Sequence[tuple[str, Sequence[Need]]]) -> list[Answer]:
        return await self._run(lambda db, now: sqlite_permits.acquire(db, now, requests))

    async def renew(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._run(lambda db, now: sqlite_permits.renew(db, now, permits))

    async def release(self, permits: Sequence[tuple[str, str, float]]) -> None:
        await self._run(lambda db, now: sqlite_permits.release(db, now, permits))

    async def advance(self, marks: Sequence[tuple[str, float, float, float]]) -> list[float]:
        return await self._run(lambda db, now: sqlite_permits.advance(db, now, marks))

    async def post(self, entries: Sequence[tuple[str, float]], unless_after: int = NEVER) -> None:
        def post(db: Connection, now: float) -> None:
            # Serial numbers follow the clock, so that they still rise if the file is deleted.
            (last,) = db.execute("SELECT coalesce(max(serial), 0) FROM board").fetchone()
            wanted = [each for each in entries if _serial(db, each[0]) <= unless_after]
            numbered = enumerate(wanted, max(last, int(now * 1e6)) + 1)
            db.execute("DELETE FROM board WHERE ends <= ?", (now - BROADCAST_MEMORY,))
            db.executemany(
                "INSERT OR REPLACE INTO board VALUES (?, ?, ?)",
                [(entry, serial, now + life) for serial, (entry, life) in numbered],
            )

        await self._run(post)

    async def changes(self, after: int, most: int) -> list[tuple[int, str, float]]:
        query = (
            "SELECT serial, entry, max(ends - ?, 0) FROM board WHERE serial > ?"
            " ORDER BY serial LIMIT ?"
        )
        return await self._look(lambda db, now: db.execute(query, (now, after, most)).fetchall())

    async def posted(self, entries: Sequence[str]) -> list[bool]:
        query = "SELECT 1 FROM board WHERE entry = ? AND ends > ?"
        return await self._look(
            lambda db, now: [bool(db.execute(query, (entry, now)).fetchone()) for entry in entries]
        )

    async def serials(self, entries: Sequence[str]) -> list[int]:
        return await self._look(lambda db, _: [_serial(db, entry) for entry in entries])

    async def beat(self, worker: str, description: str, life: float) -> None:
        if description:
            query = "INSERT OR REPLACE INTO workers VALUES (?, ?, ?)"
            await self._run(lambda db, now: db.execute(query, (worker, description, now + life)))
        else:
            await self.forget([worker])

    async def workers(self) -> list[tuple[str, str, bool]]:
        query = "SELECT id, description, ends FROM workers"
        return await self._look(
            lambda db, now: [(id, text, ends > now) for id, text, ends in db.execute(query)]
        )

    async def forget(self, workers: Sequence[str]) -> None:
        query = "DELETE FROM workers WHERE id = ?"
        await self._run(lambda db, _: db.executemany(query, zip(workers)))

    async def read_workflows(self, queries: Sequence[Query]) -> list[Page]:
        return await self._each(self._workflows, sqlite_workflows.read, queries, write=False)

    async def change_workflows(self, changes: Sequence[Change]) -> list[Receipt]:
        return await self._each(self._workflows, sqlite_workflows.change, changes)

    async def add_to_workflows(self, arrivals: Sequence[Arrival]) -> list[Receipt]:
        return await self._each(self._workflows, sqlite_workflows.add, arrivals)

    async def claim_workflows(
        self, now: float, until: float, most: int
    ) -> list[tuple[str, Header]]:
        def claim(db: Connection, own_now: float) -> list[tuple[str, Header]]:
            if until:
                sqlite_workflows.delete_expired(db, own_now)
            return sqlite_workflows.claim(db, now, until, most)

        return await self._run(claim, file=self._workflows)

    async def workflow_lists(self, id: str) -> list[str]:
        return await self._run(lambda db, _: sqlite_workflows.lists(db, id), file=self._workflows)

    async def rewrite_items(self, id: str, name: str, start: int, values: Sequence[str]) -> None:
        rewrite = sqlite_workflows.rewrite
        await self._run(lambda db, _: rewrite(db, id, name, start, values), file=self._workflows)

    async def read_documents(self, keys: Sequence[tuple[str, str]]) -> list[Document | None]:
        return await self._each(self._documents, sqlite_documents.read, keys, write=False)

    async def put_documents(self, puts: Sequence[Put]) -> list[bool]:
        return await self._each(self._documents, sqlite_documents.put, puts)

    async def list_documents(self, kind: str, after: str, most: int) -> list[Document]:
        listed, file = sqlite_documents.listed, self._documents
        return await self._run(lambda db, _: listed(db, kind, after, most), write=False, file=file)

    async def claim_documents(
        self, kind: str, now: float, until: float, most: int
    ) -> list[Document]:
        def claim(db: Connection, own_now: float) -> list[Document]:
            sqlite_documents.delete_expired(db, own_now)
            return sqlite_documents.claim(db, kind, now, until, most)

        # Every worker asks, and most apps have no documents, and so need no file.
        return await self._run(claim, file=self._documents) if self._documents.path.exists() else []

    async def advice(self) -> list[str]:
        return []

    async def workflow_advice(self) -> list[str]:
        return []

    async def load(self) -> None:
        pass

    def whereabouts(self) -> str:
        return f"local, in {self._database.path.parent}"

    async def close(self) -> None:
        self._database.close()
        self._workflows.close()
        self._documents.close()

    async def _each(
        self,
        file: Database,
        work: Callable[[Connection, float, R], T],
        items: Sequence[R],
        *,
        write: bool = True,
    ) -> list[T]:
        return await self._run(
            lambda db, now: [work(db, now, i) for i in items], write=write, file=file
        )

    async def _look(self, work: Callable[[Connection, float], T]) -> T:
        return await self._run(work, write=False)

    async def _run(
        self,
        work: Callable[[Connection, float], T],
        *,
        write: bool = True,
        file: Database | None = None,
    ) -> T:
        def counted(db: Connection) -> tuple[T, bool]:
            before = db.total_changes
            return work(db, self._now()), db.total_changes > before

        try:
            answer, has_written = await (file or self._database).run(counted, write=write)
        except BrokerError as error:
            code = getattr(error.__cause__, "sqlite_errorcode", 0) & 0xFF
            is_refusal = write and code in (SQLITE_FULL, SQLITE_IOERR, SQLITE_READONLY)
            raise (WritesRefused if is_refusal else StoreError)(str(error)) from error.__cause__
        self.writes += has_written
        return answer


def _serial(db: Connection, entry: str) -> int:
    row = db.execute("SELECT serial FROM board WHERE entry = ?", (entry,)).fetchone()
    return row[0] if row else 0
