"""The README's example, run as the README says."""

import re
import shlex

import pytest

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
