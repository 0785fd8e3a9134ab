"""A released worker never runs a workflow or its child, and its tools do them no harm."""

import pytest

pytestmark = pytest.mark.slow

QUEUES = ["default", "parts"]
JOBS = """
@app.job(queue="parts")
def double(n: int) -> int:
    ran("double")
    return n * 2

def body(flow):
    flow.step("first", ran, "first")
    if os.path.exists("broken"):
        raise suisha.Reject("broken")
    return flow.call("second", double.prepare(2))

if SIDE == "new":
    whole = app.workflow(name="whole")(body)
else:
    whole = app.job(name="whole")(lambda: ran("first"))
"""


def test_a_released_worker_lets_a_workflow_and_its_child_wait(deployment):
    old, new = deployment.old, deployment.new
    id = new("whole.enqueue().id")
    for queue, tag in [("default", "first"), ("parts", "double")]:
        old("app.drain(queues=[queue])", queue=queue)
        new.worker(queue)
        assert deployment.runs(tag, 1) == [["new"]]
        assert old.record(id, "scheduled" if tag == "first" else "success")
    assert new("whole.handle(id).result(timeout=30)", id=id) == 4


def test_a_released_tools_retry_goes_on_from_the_failure(deployment):
    old, new = deployment.old, deployment.new
    (deployment.folder / "broken").touch()
    id = new("whole.enqueue().id")
    new.handle("default")
    old.record(id, "failed")
    (deployment.folder / "broken").unlink()
    old("app.admin.retry(id)", id=id)
    new("app.drain()")
    assert new("whole.handle(id).result(timeout=30)", id=id) == 4
    assert deployment.runs("first") == [["new"]]
