"""After a rollback so long that new work was dead-lettered, a redrive resumes all of it."""

import pytest

from tests.support import wait_for

SETUPS = [("sqslab", "redis"), ("embedded", "sqlite")]
pytestmark = [
    pytest.mark.slow,
    pytest.mark.parametrize("deploy", SETUPS, indirect=True, ids="-".join, scope="module"),
]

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
    from unittest import mock

    from suisha._controls import coalesced
    from suisha._workflows import backend, children, decisions

    if os.path.exists("sweep soon"):
        decisions._FIRST_CHECK = decisions._LONGEST_CHECK = 1
    go, whole = suisha.Signal("go"), app.workflow(name="whole")(body)

    @app.workflow
    def fan(flow):
        return flow.map("parts", [part.prepare("a"), part.prepare("b")], window=1)

    def run_with_failing_sends():
        children._MOMENT = 4
        with mock.patch.object(backend.Backend, "send_children", refuse):
            app.drain(queues=["parts"], max_messages=1)

    async def refuse(*_):
        return suisha.BrokerError("It is refused.")

    def take_and_hand_back():
        async def admit(self, held, admit=coalesced.CoalescedRuns.admit):
            await admit(self, held)
            held.outcome = outcomes.HAND_BACK  # As at a shutdown.

        with mock.patch.object(coalesced.CoalescedRuns, "admit", admit):
            app.drain(queues=["parts"], max_messages=1)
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
        deployment.old("app.drain(queues=[queue], max_messages=2)", queue=queue)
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
        assert new("app.admin.jobs(status='failed')") == []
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


def test_a_job_that_owed_the_windows_next_job_still_sends_it(deployment):
    new = deployment.new
    id = new("fan.enqueue().id")
    new.handle("default")
    new("run_with_failing_sends()")
    give_up_on(deployment, "parts")
    assert redrive(deployment, "parts") == 1
    new("app.drain()")
    assert new("fan.handle(id).result(timeout=30)", id=id) == ["a", "b"]
    assert deployment.runs("a") == deployment.runs("b") == [["new"]]


@pytest.mark.parametrize("has_begun", [False, True])
def test_a_debounced_job_keeps_its_latest_arguments(deployment, has_begun):
    new = deployment.new
    for tag in ("early", "late"):
        id = new("part.using(unique='key', unique_until='start').enqueue(tag).id", tag=tag)
    if has_begun:
        new("take_and_hand_back()")
    give_up_on(deployment, "parts")
    assert redrive(deployment, "parts") == 1
    new("app.drain()")
    assert (deployment.runs("early"), deployment.runs("late")) == ([], [["new"]])
    assert new.record(id, "success")


def test_a_retry_does_not_make_do_with_an_old_workers_record(deployment):
    new = deployment.new
    id = new("part.using(unique='key', debounce=0.01).enqueue('early').id")
    give_up_on(deployment, "parts")
    assert new("app.admin.dead('parts').delete().count") == 1
    assert "no dead letter of it was found" in new("app.admin.retry_many([id])", id=id)[id]
