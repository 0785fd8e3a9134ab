"""examples/celery on both workers, with the commands and variables that its README gives."""

import contextlib
import os
import shutil
import signal

import pytest

from tests.support import ROOT, code_blocks, wait_for

README = "examples/celery/README.md"
LINES = [line.split() for block in code_blocks(README, "sh") for line in block.splitlines()]


@pytest.fixture
def shop(lab, redis, project, monkeypatch):
    """A copy of the example, whose variables name this test's servers and no others."""
    shutil.copytree(ROOT / "examples/celery", project.folder, dirs_exist_ok=True)
    monkeypatch.delenv("SUISHA_BROKER")
    monkeypatch.delenv("SUISHA_STORE")
    for _, assignment in (line for line in LINES if line[0] == "export"):
        name, value = assignment.split("=")
        value = value.replace("http://127.0.0.1:9324", lab.endpoint)
        monkeypatch.setenv(name, value.replace(":6379/", f":{redis.port}/"))
    assert os.environ["AWS_ENDPOINT_URL"] == lab.endpoint
    return project


@pytest.mark.slow
@pytest.mark.parametrize("program", ["celery", "suisha"])
def test_the_shop_takes_an_order_and_keeps_its_schedule(shop, lab, program):
    [command] = [line for line in LINES if line[0] == program]
    [session] = code_blocks(README, "console")
    worker = shop.start("-m", *command)
    try:
        assert shop.run("order.py").splitlines() == session.splitlines()[1:]
        wait_for(lambda: "3 products are in stock" in worker.output(), explain=worker.output)
        assert lab.wait_empty("shop", 40), worker.output()
        assert "ERROR" not in worker.output()
        worker.terminate()
        assert worker.wait(60) == 0, worker.output()
    finally:
        print(worker.output())
        with contextlib.suppress(ProcessLookupError):  # A killed worker would leave its pool.
            os.killpg(worker.pid, signal.SIGKILL)


def test_the_shop_does_not_mention_suisha():
    sources = {path.name: path.read_text() for path in (ROOT / "examples/celery").rglob("*.py")}
    assert "tasks.py" in sources
    assert [name for name, source in sources.items() if "suisha" in source.lower()] == []
