"""Stored workflows, schedules and version 2 jobs must go on opening. Never edit a sample."""

import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from suisha import App, Signal
from suisha._stores.postgres import schema
from tests.support import depth, put

SAMPLES = Path(__file__).with_name("samples")
KEY, TIME = "A" * 43 + "=", 1_767_400_000
ID = "00000000-0000-4000-8000-000000000001"
answer = Signal("answer", str)


def declare(app, runs):
    """The samples hold this workflow as it waits for its signal, and a schedule of the job."""

    @app.job
    def greet(name: str) -> str:
        runs.append(name)
        return name.title()

    @app.workflow
    def welcome(flow, name: str) -> list[str]:
        first = flow.step("first", greet, f"{name} first")
        return [first, *flow.map("all", [greet.prepare(name)]), flow.wait("wait", answer)]

    return greet, welcome


@pytest.fixture
def app(tmp_path, clock):
    app = App(broker=f"local:{tmp_path}", encrypt=[KEY])
    app._wiring.clock = clock.clock
    clock.skip(TIME + 3700 - clock.now())
    return app


def sample(name):
    return (SAMPLES / name).read_text("utf-8")


def test_jobs_of_version_2_run(app):
    declare(app, runs := [])
    put(app, "default", *sample("jobs-2.jsonl").splitlines())
    app.drain()
    assert (sorted(runs), depth(app)) == (
        ["bob", "bob first", "coalesced", "encrypted", "in time"],
        0,
    )


@pytest.mark.parametrize(
    "kind", ["sqlite", "redis", pytest.param("postgres", marks=pytest.mark.slow)]
)
def test_a_workflow_and_a_schedule_of_version_1_go_on(kind, app, request, tmp_path):
    if kind == "redis":
        client = request.getfixturevalue("redis").client
        for line in sample("redis-lasting-1.jsonl").splitlines():
            name, *words = json.loads(line)
            client.execute_command(name, *[word.encode("latin-1") for word in words])
    elif kind == "postgres":
        files = ("1.sql", "1-workflows.sql", "1-documents.sql")
        tables = "".join(Path(schema.__file__).with_name(f).read_text("utf-8") for f in files)
        rows = sample("postgres-lasting-1.sql")
        request.getfixturevalue("postgres").ask(
            f"CREATE SCHEMA suisha_store; SET search_path = suisha_store; {tables}{rows}"
        )
    else:
        for name in ("workflows", "documents"):
            with closing(sqlite3.connect(tmp_path / f"{name}.sqlite3")) as db:
                db.executescript(sample(f"{name}-1.sql"))
    _, welcome = declare(app, runs := [])
    welcome.handle(ID).signal(answer, "yes")
    app.drain()
    assert (welcome.handle(ID).result(), runs) == (["Ann First", "Ann", "yes"], ["scheduled"])
