"""After a rollback so long that new work was dead-lettered, a redrive resumes all of it."""

import pytest

from tests.support import wait_for

pytestmark = pytest.mark.slow

QUEUES = ["default", "parts"]
JOBS = """
from suisha._core import outcomes, sqs

@app.job(queue="parts")
def part(tag: str) -> str:
    ran(tag)
    return tag

def body(flow):
    flow.step("first", ran, "first")
    try:
        result = flow.call("second", part.prepare("second"))
    except suisha.StepFailed:
        return "undone"
    flow.wait("go", go)
    return result

if SIDE == "new":
    from suisha._workflows import decisions

    if os.path.exists("sweep soon"):
        decisions._FIRST_CHECK = decisions._LONGEST_CHECK = 1
    go, whole = suisha.Signal("go"), app.workflow(name="whole")(body)
else:
    outcomes.after_unknown = lambda error, waited, wait=outcomes.after_unknown: (
        wait(error, 3600) if waited else outcomes.Outcome(outcomes.Kind.UNKNOWN, 0, "", error)
    )
    whole = app.job(name="whole")(lambda: None)
"""


def give_up_on(deployment, queue, count=1):
    """The old worker sees each message twice, and takes that for an hour."""
    depth = "[each.dead for each in app.admin.queues() if each.name == queue]"

    def has_died():
        deployment.old("app.drain(queues=[queue])", queue=queue)
        return deployment.new(depth, queue=queue)[0] >= count

    wait_for(has_died)


def redrive(deployment, queue):
    return deployment.new("app.admin.dead(queue).redrive().count", queue=queue)


@pytest.mark.parametrize("by_hand", [False, True], ids=["redrive", "retry"])
def test_a_workflow_goes_on_from_each_kind_of_message(deployment, by_hand):
    new = deployment.new
    id = new("whole.enqueue().id")
    for queue in ("default", "parts", "default"):  # Its start, its job, and its wake-up.
        give_up_on(deployment, queue)
        new("whole.handle(id).signal(go, id='once')", id=id)
        if by_hand and (failed := new("[j.id for j in app.admin.jobs(status='failed')]")):
            assert new("app.admin.retry_many(ids)", ids=failed) == {}
        else:
            assert redrive(deployment, queue) == 1
        new.handle(queue)
    assert new("whole.handle(id).result(timeout=30)", id=id) == "second"
    assert deployment.runs("first") == deployment.runs("second") == [["new"]]


def test_a_workflow_does_not_take_its_jobs_death_for_a_failure(deployment):
    (deployment.folder / "sweep soon").touch()
    new = deployment.new
    id = new("whole.enqueue().id")
    new.handle("default")
    new("whole.handle(id).signal(go)", id=id)
    new.worker("default")
    give_up_on(deployment, "parts", 2)  # The second is the one that a sweep has sent again.
    new.worker("parts")
    assert new("whole.handle(id).result(timeout=60)", id=id) == "second"


@pytest.mark.parametrize("way", ["app.admin.dead('parts').redrive()", "app.admin.retry(id)"])
def test_a_job_gets_a_fresh_start_and_keeps_its_due_time(deployment, way):
    new = deployment.new
    new("sqs.MAX_DELAY = 0")  # As if the first 15 minutes had passed.
    id = new("part.using(expires=3600, delay=86_400).enqueue('job').id")
    new("sqs.MAX_DELAY = 900")
    give_up_on(deployment, "parts")
    new(way, id=id)
    assert new.record(id, "queued")
    assert new("app.drain().success") == 0
    assert new.record(id, "scheduled")
