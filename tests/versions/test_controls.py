"""A released worker never runs a job that has a control which it does not know."""

import pytest

from tests.support import wait_for

pytestmark = pytest.mark.slow

QUEUES = ["default", "other"]
JOBS = """
@app.job
def job(tag: str) -> str:
    ran(tag)
    return tag

if SIDE == "new":
    secretive = suisha.App(encrypt=["A" * 43 + "="])
    secret_job = secretive.job(name="job")(lambda tag: job(tag))
"""


def test_a_released_worker_lets_them_wait(deployment):
    old, new = deployment.old, deployment.new
    new("job.using(expires=3600).enqueue('expires').id")
    new("job.using(unique='a', unique_until='start').enqueue('start').id")
    id = new("secret_job.enqueue('secret').id")
    new("secretive.flush()")
    assert old("app.drain().success") == 0
    assert old.record(id, "scheduled")
    tags = ("expires", "start", "secret")
    wait_for(lambda: new("secretive.drain()") and all(map(deployment.runs, tags)))
    assert list(map(deployment.runs, tags)) == [[["new"]]] * 3


def test_a_released_worker_obeys_a_timed_pause(deployment):
    old, new = deployment.old, deployment.new
    new("app.admin.pause('default', duration=3600)")
    old("job.enqueue('later').id")
    assert old("app.drain().success") == 0
    old.worker("default")
    new.worker("other")
    wait_for(lambda: new("len(app.admin.workers())") == 2)
    new("app.admin.pause('default', duration=5)")
    assert deployment.runs("later", 1) == [["old"]]
