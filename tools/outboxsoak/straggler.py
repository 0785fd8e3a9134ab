"""A committer that sends nothing itself, as if it died at each commit, and commits low ids late.

It holds a row uncommitted until a relay has taken a higher one. SQLite has one writer at a time,
so there it only commits a row and waits for a relay to take it.
"""

import contextlib
import sys
import time

from sqlalchemy import Connection, text

from suisha._outbox.outbox import Outbox

from . import lanes, notes
from .jobs import recording, sending
from .on_sqlalchemy import engine
from .plans import MOST_MESSAGES, Message

_PATIENCE = 5
_UNTAKEN = text("SELECT 1 FROM suisha_outbox WHERE id = :id AND available_at = created_at")


def write(number: int, connection: Connection) -> int:
    """Returns the id of the row."""
    message = Message(number, group=None, is_job=False)
    connection.execute(text(recording(message)))
    return int(sending(message, connection)())


def is_taken_soon(id: int) -> bool:
    for _ in range(_PATIENCE * 20):
        with engine.connect() as connection:
            if not connection.scalar(_UNTAKEN, {"id": id}):
                return True
        time.sleep(0.05)
    return False


def transact(turn: lanes.Turn) -> None:
    first = turn.number * MOST_MESSAGES
    with contextlib.nullcontext() if engine.name == "sqlite" else engine.begin() as slow:
        low = slow and write(first, slow)
        with engine.begin() as quick:
            high = write(first + 1, quick)
        if is_taken := is_taken_soon(high):
            notes.write("taken", turn.number)
    if is_taken and low and low < high:
        notes.write("late", turn.number)


if __name__ == "__main__":
    Outbox.committed = lambda *_: None
    lanes.on_threads(transact, sys.argv[1:])
