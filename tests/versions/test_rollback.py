"""After a rollback so long that new work was dead-lettered, a redrive resumes all of it."""

import pytest

from tests.support import wait_for

pytestmark = pytest.mark.slow

QUEUES = ["default", "parts"]
JOBS = """
from suisha._core import outcomes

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

    decisions._FIRST_CHECK = 1 if os.path.exists("sweep soon") else 60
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
        return deployment.new(depth, queue=queue) == [count]

    wait_for(has_died)


def redrive(deployment, queue):
    return deployment.new("app.admin.dead(queue).redrive().count", queue=queue)


def test_a_workflow_goes_on_from_each_kind_of_message(deployment):
    new = deployment.new
    id = new("whole.enqueue().id")
    for queue in ("default", "parts", "default"):  # Its start, its job, and its wake-up.
        give_up_on(deployment, queue)
        assert redrive(deployment, queue) == 1
        new.handle(queue)
    new("whole.handle(id).signal(go)", id=id)
    new.handle("default")
    assert new("whole.handle(id).result(timeout=30)", id=id) == "second"
    assert deployment.runs("first") == deployment.runs("second") == [["new"]]


def test_a_workflow_does_not_take_its_jobs_death_for_a_failure(deployment):
    (deployment.folder / "sweep soon").touch()
    new = deployment.new
    id = new("whole.enqueue().id")
    new.handle("default")
    new("whole.handle(id).signal(go)", id=id)
    give_up_on(deployment, "parts")
    new.worker("default", "parts")
    assert new("whole.handle(id).result(timeout=60)", id=id) == "second"


def test_a_job_gets_a_fresh_start(deployment):
    new = deployment.new
    id = new("part.using(expires=3600).enqueue('job').id")
    give_up_on(deployment, "parts")
    assert redrive(deployment, "parts") == 1
    assert new.record(id, "queued")
    new.handle("parts")
    assert deployment.runs("job") == [["new"]]
