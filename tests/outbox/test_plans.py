"""A relay keeps its pace though the statistics were taken while the outbox was all but empty."""

import re

import pytest
from sqlalchemy import text

from suisha._outbox.dialects import sql_for
from suisha._outbox.table import Table

BACKLOG = 20_000
BY_KEY = {"PRIMARY", "suisha_outbox_pkey", "Tid Scan", "INTEGER PRIMARY KEY (rowid=?)"}


class Explaining:
    """Runs statements, and notes how each reaches the table. `p` is found by its FIFO group."""

    def __init__(self, engine):
        self.engine, self.ways = engine, set()

    def execute(self, sql, *values):
        with self.engine.begin() as connection:
            if "WHERE fifo_group IN" not in sql:
                self.ways.update(self.explain(connection, sql, values[0]))
            result = connection.execute(text(sql), list(values))
            return result.all() if result.returns_rows else []

    def explain(self, connection, sql, values):
        verb = "EXPLAIN QUERY PLAN" if self.engine.name == "sqlite" else "EXPLAIN"
        plan = connection.execute(text(f"{verb} {sql}"), values).all()
        if self.engine.name == "mysql":
            # A join with a derived table counts too, since it may be made the other way round.
            steps = [step for step in plan if step.table != "p"]
            return [step.key if step.type != "index" else "a whole index" for step in steps]
        pattern = {
            "sqlite": r"(?:SCAN|SEARCH) (?:suisha_outbox|r)\b(?: USING )?(.*)",
            "postgresql": r"(\w+ Scan|(?<=using )\w+) on suisha_outbox (?!p )",
        }[self.engine.name]
        return [way for step in plan for way in re.findall(pattern, step[-1])]


def fill(database, count):
    digits = " UNION ALL ".join(f"SELECT {n} AS n" for n in range(10))
    numbers = ", ".join(f"({digits}) {name}" for name in "abcde")
    database.ask(
        "INSERT INTO suisha_outbox "
        "(app, fifo_group, size, message, created_at, available_at, attempts, refusals) "
        f"SELECT 'shop', 'aa', 200, '{'x' * 200}', 0, 0, 0, 0 FROM {numbers} LIMIT {count}"
    )


@pytest.mark.parametrize("batch", [10, 1000])
@pytest.mark.parametrize("analyzed_with", ["never", "one row", "only deleted rows"])
def test_rows_are_reached_by_their_primary_key(engine, database, analyzed_with, batch):
    if engine.name == "postgresql":
        database.ask("ALTER TABLE suisha_outbox SET (autovacuum_enabled = false)")
    fill(database, 1 if analyzed_with == "one row" else 2000)
    if analyzed_with == "only deleted rows":
        database.ask("DELETE FROM suisha_outbox")
    if analyzed_with != "never":
        database.ask(f"ANALYZE {'TABLE' * (engine.name == 'mysql')} suisha_outbox")
    fill(database, BACKLOG)
    rows = database.rows
    ids = [id for [id] in database.ask(f"SELECT id FROM suisha_outbox ORDER BY id LIMIT {batch}")]
    explaining = Explaining(engine)
    table, owners = Table(explaining, sql_for(engine.name), "shop"), dict.fromkeys(ids, "0a")

    assert [row.id for row in table.lease(ids, "0a")] == ids
    assert table.lease(ids, "0b") == []
    assert table.predecessors(ids) == dict(zip(ids, [None, *ids], strict=False))
    table.renew(owners)
    table.fail({ids[0]: "0a"}, 60, "Refused.", is_refusal=True)
    table.defer(owners, 60)
    assert table.drop(ids[0])
    assert len(table.bring_forward(["aa"], batch)) == batch
    assert len(table.lease(ids, "0a")) == batch - 1
    table.delete(owners)

    assert database.rows == rows - batch
    assert explaining.ways
    assert explaining.ways <= BY_KEY
