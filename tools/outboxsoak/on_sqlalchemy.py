"""The app on a sync engine. As a program, it commits on the lanes that it is given."""

import contextlib
import sys
import time

from sqlalchemy import Connection, create_engine, text
from sqlalchemy.orm import Session

import suisha.sqlalchemy

from . import databases, lanes
from .jobs import URL, app, recording, sending
from .plans import Scope, Undo

engine = create_engine(URL)
databases.begin_at_once(engine)
suisha.sqlalchemy.install(app, engine)


def perform(scope: Scope, on: Session | Connection) -> None:
    with contextlib.suppress(Undo), on.begin_nested() if on.in_transaction() else on.begin():
        for step in scope.steps:
            if isinstance(step, Scope):
                perform(step, on)
            else:
                on.execute(text(recording(step)))
                sending(step, on)()
        time.sleep(scope.pause)
        if scope.is_undone:
            raise Undo


def transact(turn: lanes.Turn) -> None:
    with Session(engine) if turn.number % 2 else engine.connect() as on:
        perform(turn.plan, on)


if __name__ == "__main__":
    lanes.on_threads(transact, sys.argv[1:])
