"""Retrying, redriving, cancelling and purging."""

from collections import Counter
from uuid import UUID

import pytest

from suisha import JobCancelled, JobFailed, Reject, Signal, StepFailed, SuishaError
from suisha._stores.entries import Keep
from suisha._wire import envelope
from suisha._workflows import rounds
from suisha._workflows.backend import backend_of
from suisha._workflows.state import Slot
from tests.support import broker_of, on_io, put, take

go = Signal("go")


class Shop:
    """A workflow of a step, a map and a nested workflow, any part of which can be broken."""

    def __init__(self, app):
        self.app, self.runs, self.broken = app, Counter(), set()

        def work(name: str) -> str:
            self.runs[name] += 1
            if name in self.broken:
                raise Reject(f"{name} is broken")
            return name

        self.work = job = app.job(queue="parts")(work)

        @app.workflow
        def inner(flow):
            return [flow.step(name, work, name) for name in ("inner-1", "inner-2")]

        @app.workflow
        def outer(flow):
            flow.step("first", work, "first")
            parts = flow.map("parts", [job.prepare(name) for name in "abc"])
            return parts + flow.call("inner", inner.prepare())

        self.outer = outer

    def child(self, name):
        [found] = [j for j in self.app.admin.jobs(name="work") if j.arguments == {"name": name}]
        return found


WHOLE = ["a", "b", "c", "inner-1", "inner-2"]


@pytest.fixture
def shop(app):
    return Shop(app)


@pytest.mark.parametrize("broken", ["first", "b", "inner-2"])
@pytest.mark.parametrize("how", ["retry", "redrive", "another tool's redrive"])
def test_a_retry_goes_on_from_the_failure(app, h, shop, broken, how):
    shop.broken, handle = {broken}, shop.outer.enqueue()
    for _ in range(2):
        h.run(raises=False)
        with pytest.raises(JobFailed, match=f"{broken} is broken"):
            handle.result()
        if how == "retry":
            app.admin.retry(handle.id)
        elif how == "redrive":
            assert app.admin.dead("default").redrive(job="outer").count == 1
        else:
            put(app, "default", [each.body for each in h.dead() if each.name == "outer"][-1])
    shop.broken = set()
    h.run()
    assert handle.result() == WHOLE
    assert shop.runs == dict.fromkeys(["first", *WHOLE], 1) | {broken: 3}
    assert {job.status for job in app.admin.jobs()} == {"success"}
    assert app.admin.dead("parts").list().letters == []


def test_a_retry_is_refused_once_the_failure_has_been_compensated(app, h, shop):
    @app.workflow
    def order(flow):
        try:
            flow.step("ship", shop.work, "ship")
        except StepFailed:
            flow.step("refund", shop.work, "refund")
            raise

    shop.broken, handle = {"ship", "refund"}, order.enqueue()
    h.run(raises=False)
    shop.broken = set()
    app.admin.retry(handle.id)
    h.run(raises=False)
    with pytest.raises(SuishaError, match='step "refund" has started since step "ship" failed'):
        app.admin.retry(handle.id)
    tally = app.admin.dead("default").redrive()
    assert (tally.count, tally.refused, len(h.dead())) == (0, 1, 1)
    put(app, "default", h.dead()[0].body)
    with pytest.raises(SuishaError, match="cannot be retried"):
        h.run()
    assert shop.runs == {"ship": 1, "refund": 2}


@pytest.mark.parametrize("how", ["retry", "redrive", "another tool's redrive"])
def test_a_child_can_be_retried_alone_until_its_parent_has_seen_it_fail(app, h, shop, how):
    shop.broken, handle = {"a"}, shop.outer.enqueue()
    h.run(raises=False, max_messages=2)
    shop.broken = set()
    if how == "retry":
        app.admin.retry(shop.child("a").id)
    elif how == "redrive":
        assert app.admin.dead("parts").redrive().count == 1
    else:
        app.admin.pause("default")
        put(app, "parts", h.dead()[0].body)
        h.run()
        app.admin.resume("default")
    h.run()
    assert (handle.result(), shop.runs["a"], shop.runs["b"]) == (WHOLE, 2, 1)


def test_a_child_whose_failure_was_seen_cannot_be_retried_alone(app, h, shop):
    shop.broken, handle = {"a"}, shop.outer.enqueue()
    h.run(raises=False)
    with pytest.raises(SuishaError, match=f"Retry the workflow, {handle.id}"):
        app.admin.retry(shop.child("a").id)
    assert app.admin.dead("parts").redrive().refused == 1
    assert h.run().success == 0


def test_cancelling_reaches_the_children_and_a_retry_runs_only_what_is_left(app, h, shop):
    handle = shop.outer.enqueue()
    h.run(max_messages=2)
    assert (handle.cancel(), handle.cancel(), handle.status()) == (True, False, "cancelled")
    with pytest.raises(JobCancelled):
        handle.result()
    h.run()
    assert [shop.child(name).status for name in "abc"] == ["success", "cancelled", "cancelled"]
    assert [(s.status, s.done) for s in handle.steps()] == [("success", 1), ("cancelled", 3)]
    app.admin.retry(handle.id)
    h.run()
    assert (handle.result(), set(shop.runs.values())) == (WHOLE, {1})
    assert handle.cancel() is False


def test_cancelling_wakes_a_nested_workflow_and_frees_the_unique_key(app, h):
    inner = app.workflow(name="inner")(lambda flow: flow.wait("go", go))
    outer = app.workflow(name="outer")(lambda flow: flow.call("inner", inner.prepare()))
    handle = outer.using(unique="one").enqueue()
    h.run()
    h.advance(400 * 86_400)
    assert outer.using(unique="one").enqueue() == handle
    assert app.admin.cancel(handle.id) is True
    with pytest.raises(SuishaError, match="has been cancelled"):
        handle.signal(go)
    h.run()
    assert [job.status for job in app.admin.jobs()] == ["cancelled"] * 2
    assert outer.using(unique="one").enqueue() != handle


def test_one_that_is_cancelled_before_its_first_run_never_runs(app, h, shop):
    handle = shop.outer.using(delay=60).enqueue()
    assert handle.cancel() is True
    h.run()
    assert (handle.status(), shop.runs) == ("cancelled", {})


def test_a_purge_ends_the_children_and_their_parent_hears_of_it(app, h, shop):
    waiting = app.workflow(name="waiting")(lambda flow: flow.wait("go", go)).enqueue()
    handle = shop.outer.enqueue()
    h.run(max_messages=3)
    for queue in ("parts", "default"):
        app.admin.purge(queue)
    h.advance(61)
    with pytest.raises(StepFailed, match=r"2 of its 3 jobs failed.* Its queue was purged"):
        h.run()
    assert app.admin.job(waiting.id).status == "scheduled"
    app.admin.retry(handle.id)
    h.run()
    assert handle.result() == WHOLE


def test_a_child_that_vanishes_is_sent_again_and_then_fails(app, h, shop):
    handle, broker = shop.outer.enqueue(), app._wiring.services.broker
    h.run(max_messages=2)
    app.admin.pause("parts")
    for left in (1, 0):
        on_io(broker.purge("parts"))
        h.advance(3600)
        h.run(raises=False)
        assert len(h.sent("parts")) == 2 * left
    with pytest.raises(JobFailed, match="vanished twice"):
        handle.result()


def test_a_windows_next_job_is_sent_though_the_job_that_owed_it_has_gone(app, h):
    runs = []
    part = app.job(name="part", queue="parts")(lambda n: runs.append(n))
    parts = [part.prepare(1), part.prepare(2)]
    handle = app.workflow(name="w")(lambda flow: flow.map("parts", parts, window=1)).enqueue()
    h.run(max_messages=1)
    [first] = take(app, "parts", 1)
    on_io(broker_of(app).purge("parts"))
    parent = envelope.read(first.body).extras.parent
    on_io(rounds.fill(backend_of(app._wiring.services), parent, Slot(0, "part", "success")))
    part.using(delay=86_400).enqueue(0)  # So the queue is never empty.
    for seconds, expected in ((61, []), (121, [2])):
        h.advance(seconds)
        h.run(delayed=False)
        assert runs == expected
    assert handle.status() == "success"


def test_a_redrive_leaves_the_letters_of_an_expired_workflow(app, h, shop, caplog):
    app._wiring.services.storage.journal.keep = Keep(failed=60)
    shop.broken, handle = {"a"}, shop.outer.enqueue()
    h.run(raises=False)
    h.advance(120)
    tallies = [app.admin.dead(queue).redrive() for queue in ("default", "parts")]
    assert [(each.count, each.refused) for each in tallies] == [(0, 1), (0, 1)]
    assert len(h.dead()) == 2
    assert f"Workflow {handle.id} has no state to go on from" in caplog.text
    assert f"The store no longer has its workflow, {handle.id}" in caplog.text


def test_a_failure_in_an_expired_workflow_of_the_same_id_is_not_taken_for_its_own(app, h):
    broken, app._wiring.services.storage.journal.keep = [True], Keep(success=60)

    @app.job(queue="parts")
    def part() -> str:
        if broken:
            raise Reject("It is broken.")
        return "done"

    @app.workflow
    def order(flow) -> str:
        try:
            return flow.call("part", part.using(delay=100).prepare())
        except StepFailed:
            return "undone"

    for expected in ("undone", "done"):
        handle = order.using(id=UUID(int=1)).enqueue()
        h.run(max_messages=1)
        h.advance(61)  # A sweep looks at the job's record.
        h.run(raises=False)
        assert handle.result() == expected
        broken.clear()
        h.advance(3600)


def test_a_wake_up_that_vanishes_is_sent_again(app, h):
    handle = app.workflow(name="w")(lambda flow: flow.wait("go", go)).enqueue()
    h.run()
    handle.signal(go)
    app.admin.purge("default")
    h.advance(301)
    h.run()
    assert handle.status() == "success"


def test_arguments_that_no_longer_decode_end_the_workflow(app, h):
    @app.workflow
    def typed(flow, n: int): ...

    handle = app.remote("typed").enqueue(n="seven")
    h.run(raises=False)
    with pytest.raises(JobFailed, match="Expected `int`"):
        typed.handle(handle.id).result()
    assert '"wake":true' in h.dead()[0].body
