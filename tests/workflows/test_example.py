"""`examples/pipeline`, run as its README says, and killed at each stage."""

import shutil
from collections import Counter

import pytest

from suisha import App
from tests.support import ROOT, wait_for

_CONCURRENCY = 40


def reads(workers):
    lines = [line for each in workers for line in each.output().splitlines()]
    return Counter(line for line in lines if line.startswith("Reading"))


@pytest.mark.slow
@pytest.mark.parametrize("broker", ["embedded", "sqs"])
def test_after_a_kill_only_the_pages_in_hand_are_read_again(project, request, monkeypatch, broker):
    if broker == "sqs":
        request.getfixturevalue("redis")
        request.getfixturevalue("lab").create("documents", dead_letters="documents-dead")
    else:
        monkeypatch.setenv("SUISHA_BROKER", "local")
    shutil.copy(ROOT / "examples/pipeline/pipeline.py", project.folder / "jobs.py")
    monkeypatch.setenv("SUISHA_APP", "jobs:app")
    id, admin = project.suisha("enqueue", "publish", "document=report").strip(), App().admin
    workers, done_at_kills = [], []

    def pages_done():
        return sum(step.done for step in admin.steps(id) if step.name == "read")

    for is_time in (
        lambda: admin.steps(id),
        lambda: pages_done() > 100,
        lambda: len(reads(workers)) == 500,
        lambda: admin.job(id).waiting_for == "review",
    ):
        workers.append(project.worker("--concurrency", _CONCURRENCY))
        wait_for(is_time, explain=workers[-1].output)
        workers[-1].kill()
        workers[-1].wait()
        done_at_kills.append((pages_done(), len(reads(workers))))
    project.suisha("jobs", "signal", id, "reviewed", '{"approved": true}')
    workers.append(project.worker())
    wait_for(lambda: admin.job(id).result == "report.txt", explain=workers[-1].output)
    text = (project.folder / "report.txt").read_text()
    assert text.splitlines() == [f"The text of report#{n}." for n in range(1, 501)]
    in_hand = [begun - done for done, begun in done_at_kills]
    assert reads(workers).total() - 500 <= sum(in_hand)
    assert sum(each.output().count("Splitting") for each in workers) == 1
