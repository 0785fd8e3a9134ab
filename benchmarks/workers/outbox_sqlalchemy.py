"""A worker or a relay runs this. As a program it commits, in the way that its argument names."""

import random
import sys
import time

import transactions
from sqlalchemy import create_engine, text
from sqlalchemy.orm import sessionmaker
from suisha_stopwatch import app
from suisha_stopwatch import job as stopwatch
from work import TEMPLATE, awaited

import suisha.sqlalchemy

engine = create_engine(transactions.DATABASE.replace("postgresql:", "postgresql+psycopg:"))
table = suisha.sqlalchemy.install(app, engine)
notify = app.job(name="notify")(awaited)
begin = sessionmaker(engine).begin if "session" in sys.argv else engine.begin
ORDER, EXTRA = text(transactions.ORDER), text("INSERT INTO orders (note) VALUES (:note)")


def plain(n: int) -> None:
    with begin() as transaction:
        transaction.execute(ORDER)
        transaction.execute(EXTRA, {"note": TEMPLATE})


def enqueuing(n: int) -> None:
    with begin() as transaction:
        transaction.execute(ORDER)
        notify.using(transaction=transaction).enqueue(n, TEMPLATE, False)


def now_and_then(count: int, shortest: float, longest: float) -> None:
    for _ in range(count):
        time.sleep(random.uniform(shortest, longest))
        with begin() as transaction:
            transaction.execute(ORDER)
            stopwatch.using(transaction=transaction).enqueue(time.time())


def set_up() -> None:
    """Makes the outbox's table, and keeps a copy of one of its rows in the table `sample`."""
    with engine.begin() as connection:
        table.create(connection)
        notify.using(transaction=connection).enqueue(1, TEMPLATE, False)
        connection.execute(text(f"CREATE TABLE sample AS SELECT * FROM {table.name}"))
        connection.execute(table.delete())


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["set-up"]:
            set_up()
        case ["now-and-then", count, shortest, longest]:
            now_and_then(int(count), float(shortest), float(longest))
        case ["on-cue"]:
            transactions.on_cue(enqueuing)
        case _:
            transactions.compare(plain, enqueuing, app.flush)
    app.flush()
