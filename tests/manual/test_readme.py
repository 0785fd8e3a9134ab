"""The README's examples, run as the README says."""

import re
import shlex
from datetime import timedelta

import pytest
import sqlalchemy
from sqlalchemy import orm

import suisha.sqlalchemy
from suisha import Flow, Signal
from suisha.testing import harness
from tests.support import ROOT, code_blocks, wait_for

README = (ROOT / "README.md").read_text(encoding="utf-8")


@pytest.mark.parametrize("broker", ["local", "moto"])
def test_the_example_runs(project, request, broker):
    source = code_blocks("README.md", "python")[0]
    (project.folder / "jobs.py").write_text(source)
    if broker == "moto":
        request.getfixturevalue("moto")
        project.suisha(*shlex.split(re.search(r"^suisha (queues create.*)", README, re.M)[1]))
    project.run("jobs.py")
    worker = project.worker("--grace", 2, PYTHONUNBUFFERED="1")
    wait_for(lambda: "Welcome, user 7 (ja)" in worker.output(), explain=worker.output)
    assert ("Broker: SQS" in worker.output()) == (broker == "moto")


def test_the_outbox_and_the_workflow_run(local, tmp_path):
    class Base(orm.DeclarativeBase): ...

    class User(Base):
        __tablename__ = "users"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    suisha.sqlalchemy.install(local, engine, metadata=Base.metadata)
    Base.metadata.create_all(engine)
    names = {"app": local, "Flow": Flow, "timedelta": timedelta, "approved": Signal("approved")}
    names |= {"Session": orm.Session, "engine": engine, "User": User}
    names |= {"split": lambda id: ["a", "b"], "merge": "".join}
    names["ocr"] = local.job(name="ocr")(lambda page: page.upper())
    names["send_welcome"] = local.job(name="send_welcome")(lambda user_id: None)
    with harness(local) as h:
        for block in code_blocks("README.md", "python")[1:]:
            exec(block, names)
        assert h.enqueued("send_welcome") == [{"user_id": 7}]
        handle = names["publish"].enqueue(1)
        handle.signal(names["approved"])
        h.run()
        assert handle.result() == "AB"
