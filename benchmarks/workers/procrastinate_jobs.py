"""Procrastinate's worker, its set-up, or a producer that defers inside its own transactions.

The worker has an async job, uvloop, LISTEN and no logging. The producer uses psycopg directly.
"""

import logging
import sys

import procrastinate
import psycopg
import transactions
import uvloop
from work import CONCURRENCY, TEMPLATE, awaited

logging.getLogger("procrastinate.blueprints").setLevel(logging.ERROR)  # It warns of `__main__`.
pool = {"min_size": min(CONCURRENCY + 1, 20)}
app = procrastinate.App(
    connector=procrastinate.PsycopgConnector(conninfo=transactions.DATABASE, **pool)
)
notify = app.task(name="notify")(awaited)


async def work(delete_jobs: str) -> None:
    async with app.open_async():
        await app.run_worker_async(concurrency=CONCURRENCY, delete_jobs=delete_jobs)


def produce() -> None:
    def deferring(n: int) -> None:
        with connection.transaction():
            connection.execute(transactions.ORDER)
            notify.configure(connection=connection).defer(
                user_id=n, template=TEMPLATE, urgent=False
            )

    with psycopg.connect(transactions.DATABASE, autocommit=True) as connection:
        transactions.on_cue(deferring)


if __name__ == "__main__":
    match sys.argv[1:]:
        case ["work", delete_jobs]:
            uvloop.run(work(delete_jobs))
        case ["set-up"]:
            with app.open():
                app.schema_manager.apply_schema()
        case _:
            produce()
