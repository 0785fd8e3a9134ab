"""What the dashboard relies on holds beside a released worker, which can read what it adds."""

import pytest

from tests.support import wait_for

pytestmark = pytest.mark.slow

QUEUES = ["default", "other"]
JOBS = """
import time

@app.job
def endless() -> None:
    time.sleep(600)

@app.job(queue="other")
def quick() -> None: ...

if SIDE == "new":
    from suisha._worker.reporting import heartbeat
    heartbeat.BEAT_LIFE = 4
"""


def test_a_lost_worker_stays_listed_though_a_released_one_has_cleared_it_away(deployment):
    old, new = deployment.old, deployment.new
    id, worker = new("endless.enqueue().id"), new.worker("default")
    old.worker("other")
    wait_for(lambda: any(each["running"] for each in old("app.admin.workers()")))
    assert new("app.admin.cancel(id)", id=id)
    assert new("app.admin.job(id).cancelling", id=id)
    assert old.record(id, "cancelled")
    worker.kill()
    wait_for(lambda: len(old("app.admin.counts() and app.admin.workers()")) == 1)
    [lost] = wait_for(lambda: new("app.admin.lost_workers()"))
    assert (lost["pid"], [job["id"] for job in lost["running"]]) == (worker.pid, [id])
    assert new("app.admin.job(id).status", id=id) == "cancelled"
