"""SQS's rules, in SQL. Every statement here finds its rows through an index or a key."""

import itertools
import logging
import os
from sqlite3 import Connection
from typing import NamedTuple

import msgspec

from .._core import sqs
from .._core.errors import BrokerError
from .._core.sqs import Attribute, Delivery, Depth, Outgoing, QueueInfo
from .._wire.envelope import new_id

log = logging.getLogger("suisha")

MIGRATIONS = [
    [
        """CREATE TABLE queues (
            name TEXT PRIMARY KEY, visibility INTEGER NOT NULL, retention INTEGER NOT NULL,
            max_bytes INTEGER NOT NULL, dead_letters TEXT, max_receives INTEGER
        ) WITHOUT ROWID""",
        # Bodies have their own table, so that a receive does not rewrite them.
        "CREATE TABLE bodies (seq INTEGER PRIMARY KEY, body TEXT NOT NULL, attributes BLOB)",
        # `lane` is the group on a FIFO queue, else null. `head` is false for a message that
        # waits behind another in its lane, which keeps a blocked backlog out of every receive.
        """CREATE TABLE messages (
            seq INTEGER PRIMARY KEY, queue TEXT NOT NULL, id TEXT NOT NULL,
            group_id TEXT, dedup TEXT, lane TEXT, head INTEGER NOT NULL,
            sent_at REAL NOT NULL, visible_at REAL NOT NULL,
            receives INTEGER NOT NULL DEFAULT 0, received_at REAL, token TEXT, source TEXT
        )""",
        "CREATE INDEX heads ON messages (queue, visible_at) WHERE head",
        "CREATE INDEX lanes ON messages (queue, lane) WHERE lane IS NOT NULL",
        """CREATE TABLE dedups (
            queue TEXT NOT NULL, dedup TEXT NOT NULL, id TEXT NOT NULL, expires_at REAL NOT NULL,
            PRIMARY KEY (queue, dedup)
        ) WITHOUT ROWID""",
        "CREATE INDEX dedups_by_expiry ON dedups (expires_at)",
    ]
]

_DEDUP_WINDOW = 300
_COLUMNS = (
    "seq, id, group_id, dedup, lane, head, sent_at, visible_at, receives, received_at, token,"
    " source"
)
_DISCARDS_AT_ONCE = 1000


class _Row(NamedTuple):
    seq: int
    id: str
    group: str | None
    dedup: str | None
    lane: str | None
    head: bool
    sent_at: float
    visible_at: float
    receives: int
    received_at: float
    token: str | None
    source: str | None


def has_ready(db: Connection, name: str, now: float) -> bool:
    query = "SELECT 1 FROM messages WHERE queue = ? AND head AND visible_at <= ? LIMIT 1"
    return db.execute(query, (name, now)).fetchone() is not None


def configure(db: Connection, name: str, info: QueueInfo) -> None:
    values = (name, *msgspec.structs.astuple(info))
    db.execute("INSERT OR REPLACE INTO queues VALUES (?, ?, ?, ?, ?, ?)", values)


class LocalQueue:
    """One queue, at one moment, inside one transaction. It is created at first use."""

    def __init__(self, db: Connection, name: str, now: float) -> None:
        self._db, self._name, self._now = db, name, now
        self._fifo = sqs.is_fifo(name)
        self.info = self._settings()

    def send(self, message: Outgoing) -> str | BrokerError:
        if problem := self._problem(message):
            return problem
        id = new_id(self._now)
        if self._fifo and (original := self._first_with(message.dedup, id)) != id:
            return original
        attributes = {name: (a.type, a.value) for name, a in message.attributes.items()}
        packed = msgspec.msgpack.encode(attributes) if attributes else None
        self._append(id, message, packed, self._now)
        return id

    def receive(self, most: int, visibility: int) -> list[Delivery]:
        taken: list[_Row] = []
        discarded = 0
        while not taken and discarded < _DISCARDS_AT_ONCE and (rows := self._next(most)):
            taken = [row for row in rows if not self._discard(row)]
            discarded += len(rows) - len(taken)
        token = os.urandom(8).hex()
        self._db.executemany(
            "UPDATE messages SET receives = receives + 1, received_at = ?, visible_at = ?,"
            " token = ? WHERE seq = ?",
            [(self._now, self._now + visibility, token, row.seq) for row in taken],
        )
        return [self._delivery(row, token) for row in taken]

    def delete(self, receipt: str) -> BrokerError | None:
        """Delete a message. As on SQS, a stale receipt is an error only on a FIFO queue."""
        found = self._holder(receipt)
        if isinstance(found, _Row):
            self._remove(found)
            return None
        return found

    def change_visibility(self, receipt: str, seconds: int) -> BrokerError | None:
        found = self._holder(receipt)
        if not isinstance(found, _Row):
            return found or _invalid("The message is gone, or has been received again.")
        if seconds < 0 or self._now + seconds > found.received_at + sqs.MAX_VISIBILITY:
            return _invalid("A message cannot stay hidden past 12 hours from its receive.")
        if found.visible_at > self._now:
            query = "UPDATE messages SET visible_at = ? WHERE seq = ?"
            self._db.execute(query, (self._now + seconds, found.seq))
        return None

    def depth(self) -> Depth:
        """Count the messages. Only this and `purge` read the whole queue."""
        stored, hidden, in_flight = self._db.execute(
            "SELECT count(*), total(visible_at > :now), total(visible_at > :now AND token NOTNULL)"
            f" FROM messages WHERE queue = :queue AND {'lane NOTNULL' if self._fifo else 'head'}"
            " AND sent_at > :oldest",
            {"now": self._now, "queue": self._name, "oldest": self._now - self.info.retention},
        ).fetchone()
        return Depth(int(stored - hidden), int(in_flight), int(hidden - in_flight))

    def purge(self) -> None:
        ours = "FROM messages WHERE queue = ?"
        self._db.execute(f"DELETE FROM bodies WHERE seq IN (SELECT seq {ours})", (self._name,))
        self._db.execute(f"DELETE {ours}", (self._name,))

    def _settings(self) -> QueueInfo:
        query = "SELECT * FROM queues WHERE name = ?"
        if row := self._db.execute(query, (self._name,)).fetchone():
            return QueueInfo(*row[1:])
        holds_dead_letters = self._name.removesuffix(".fifo").endswith("-dead")
        info = sqs.DEAD_LETTER_QUEUE if holds_dead_letters else sqs.dead_letter_layout(self._name)
        configure(self._db, self._name, info)
        return info

    def _problem(self, message: Outgoing) -> BrokerError | None:
        if not message.body or sqs.FORBIDDEN_CHARACTER.search(message.body):
            text = "The body is empty or holds a character that SQS forbids."
            return BrokerError(text, code="InvalidMessageContents")
        if message.size > self.info.max_bytes:
            return _invalid(f"The message is over the queue's {self.info.max_bytes:,} bytes.")
        if len(message.attributes) > sqs.MAX_ATTRIBUTES:
            return _invalid("A message has at most 10 attributes.")
        if not 0 <= message.delay <= (0 if self._fifo else sqs.MAX_DELAY):
            return _invalid(f"This queue does not take a delay of {message.delay} seconds.")
        if self._fifo != bool(message.dedup) or (self._fifo and not message.group):
            return _invalid("A FIFO message needs a group and a dedup id; no other has the latter.")
        return None

    def _first_with(self, dedup: str | None, id: str) -> str:
        """Return the id of the first message to use this dedup id within the window."""
        self._db.execute("DELETE FROM dedups WHERE expires_at <= ?", (self._now,))
        values = (self._name, dedup, id, self._now + _DEDUP_WINDOW)
        self._db.execute("INSERT OR IGNORE INTO dedups VALUES (?, ?, ?, ?)", values)
        query = "SELECT id FROM dedups WHERE queue = ? AND dedup = ?"
        return str(self._db.execute(query, values[:2]).fetchone()[0])

    def _append(
        self,
        id: str,
        message: Outgoing,
        attributes: bytes | None,
        sent_at: float,
        receives: int = 0,
        source: str | None = None,
    ) -> None:
        lane = message.group if self._fifo else None
        head = lane is None or not self._lane(lane, 1)
        seq = self._db.execute(
            "INSERT INTO bodies VALUES (NULL, ?, ?)", (message.body, attributes)
        ).lastrowid
        self._db.execute(
            "INSERT INTO messages VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, NULL, NULL, ?)",
            (
                *(seq, self._name, id, message.group, message.dedup, lane, head),
                *(sent_at, self._now + message.delay, receives, source),
            ),
        )

    def _next(self, most: int) -> list[_Row]:
        """Return the next visible messages. A FIFO group's stop at its first hidden one."""
        heads = self._select(
            "queue = ? AND head AND visible_at <= ? ORDER BY visible_at LIMIT ?",
            (self._name, self._now, most),
        )
        if not self._fifo:
            return heads
        lanes = (
            itertools.takewhile(lambda row: row.visible_at <= self._now, self._lane(h.lane, most))
            for h in heads
        )
        return list(itertools.islice(itertools.chain.from_iterable(lanes), most))

    def _discard(self, row: _Row) -> bool:
        """Apply retention and the redrive policy, and say whether the message is gone."""
        info = self.info
        if row.sent_at + info.retention <= self._now:
            log.warning('Message %s outlived the retention of queue "%s".', row.id, self._name)
        elif info.dead_letters and info.max_receives and row.receives >= info.max_receives:
            body, attributes = self._content(row)
            moved = Outgoing(body, group=row.group, dedup=row.id if self._fifo else None)
            sent_at = self._now if self._fifo else row.sent_at
            target = LocalQueue(self._db, info.dead_letters, self._now)
            target._append(row.id, moved, attributes, sent_at, row.receives, self._name)
        else:
            return False
        self._remove(row)
        return True

    def _remove(self, row: _Row) -> None:
        self._db.execute("DELETE FROM messages WHERE seq = ?", (row.seq,))
        self._db.execute("DELETE FROM bodies WHERE seq = ?", (row.seq,))
        if row.lane is not None and (rest := self._lane(row.lane, 1)):
            self._db.execute("UPDATE messages SET head = 1 WHERE seq = ?", (rest[0].seq,))

    def _holder(self, receipt: str) -> _Row | BrokerError | None:
        """Return the message that a receipt is for, or None or an error if it is stale.

        A `seq` is used again once its message has gone, so the receipt has the id too.
        """
        place, _, token = receipt.partition("/")
        seq, _, id = place.partition(":")
        if not (seq.isdecimal() and token):
            return BrokerError("The receipt handle is not valid.", code="ReceiptHandleIsInvalid")
        for row in self._select("seq = ? AND +queue = ? AND id = ?", (int(seq), self._name, id)):
            if self._fifo and (row.token != token or row.visible_at <= self._now):
                return BrokerError("The receipt handle has expired.", code="ReceiptHandleIsInvalid")
            if row.token == token:
                return row
        return None

    def _delivery(self, row: _Row, token: str) -> Delivery:
        body, packed = self._content(row)
        attributes = sqs.NO_ATTRIBUTES
        if packed:
            attributes = {n: Attribute(*a) for n, a in msgspec.msgpack.decode(packed).items()}
        receipt, count = f"{row.seq}:{row.id}/{token}", row.receives + 1
        return Delivery(
            row.id, receipt, body, count, row.sent_at, attributes, row.group, row.dedup, row.source
        )

    def _content(self, row: _Row) -> tuple[str, bytes | None]:
        query = "SELECT body, attributes FROM bodies WHERE seq = ?"
        body, attributes = self._db.execute(query, (row.seq,)).fetchone()
        return body, attributes

    def _lane(self, lane: str | None, most: int) -> list[_Row]:
        return self._select("queue = ? AND lane = ? ORDER BY seq LIMIT ?", (self._name, lane, most))

    def _select(self, where: str, values: tuple[object, ...]) -> list[_Row]:
        query = f"SELECT {_COLUMNS} FROM messages WHERE {where}"
        return list(map(_Row._make, self._db.execute(query, values)))


def _invalid(text: str) -> BrokerError:
    return BrokerError(text, code="InvalidParameterValue")
