"""The mixed fleet of `make soak`, in short."""

from collections import Counter

import pytest

from celeryfleet import flows
from celeryfleet.audit import Verdict, judge
from celeryfleet.campaign import Campaign
from celeryfleet.flows import Origin, Step
from celeryfleet.notes import Note

pytestmark = pytest.mark.timeout(240)

A, RETRY, B, BODY, NEXT = Step("a", 0), Step("a", 1), Step("b", 0), Step("c", 0), Step("d", 0)
NAMES = {"a": A, "retry": RETRY, "b": B, "body": BODY, "next": NEXT}
STEPS = {
    A: Origin("task", []),
    RETRY: Origin("retry", [A]),
    B: Origin("task", []),
    BODY: Origin("chord body", [RETRY, B]),
    NEXT: Origin("next step", [BODY]),
}
HEADER = "celery does a, celery does retry, suisha does b"


@pytest.mark.slow
def test_suisha_loses_nothing_beside_celery(tmp_path):
    verdict, events = Campaign(800, 20).run(tmp_path)
    assert verdict.faults() == {}
    assert verdict.runs.total() > 800
    assert events["suisha"]["terminated"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("bug", ["delete_before_run", "drop_retries"])
def test_a_bug_that_is_put_in_is_blamed_on_suisha(tmp_path, bug):
    verdict, _ = Campaign(800, 20, sabotage=bug).run(tmp_path)
    assert "lost by suisha" in verdict.faults()


@pytest.mark.parametrize(
    ("story", "lost"),
    [
        (f"{HEADER}, celery does body, suisha does next", {}),
        ("suisha deletes a, celery does b", {"suisha": {A: "task"}}),
        ("celery deletes a, suisha does b", {"celery": {A: "task"}}),
        ("suisha does a, celery does b", {"suisha": {RETRY: "retry"}}),
        ("suisha does a, celery deletes retry, suisha does b", {"celery": {RETRY: "retry"}}),
        ("celery ran a, suisha deletes a, celery does b", {"suisha": {RETRY: "retry"}}),
        (HEADER, {"suisha": {BODY: "chord body"}}),
        (f"{HEADER}, celery sending body", {"celery": {BODY: "chord body"}}),
        (f"{HEADER}, celery sending body, suisha deletes body", {"suisha": {BODY: "chord body"}}),
        (f"{HEADER}, suisha sending body", {"suisha": {BODY: "chord body"}}),
        (f"{HEADER}, suisha sending body, celery does b", {"suisha": {BODY: "chord body"}}),
        (
            "celery does a, celery does retry, suisha ran b, suisha sending body, celery does b",
            {"celery": {BODY: "chord body"}},
        ),
        (f"{HEADER}, celery failed a", {"celery": {BODY: "chord body"}}),
        (f"{HEADER}, suisha does body", {"suisha": {NEXT: "next step"}}),
        ("celery does b", {"no worker": {A: "task"}}),
    ],
)
def test_a_loss_is_blamed_on_the_worker_that_had_it_last(story, lost):
    notes, deletes = [], []
    for who, verb, name in map(str.split, story.split(", ")):
        if verb != "deletes":
            notes.append(Note(who, verb.replace("does", "ran"), NAMES[name]))
        if verb in ("does", "deletes"):
            deletes.append((who, NAMES[name]))
    verdict = judge(STEPS, notes, deletes, queued=())
    assert verdict.lost == lost
    blamed = {fault for fault in verdict.faults() if fault.startswith("lost")}
    assert blamed == {f"lost by {who}" for who in lost if who != "celery"}


def test_a_step_that_stays_in_a_queue_is_a_fault_but_no_loss():
    verdict = judge(STEPS, [Note("suisha", "ran", A)], [], queued={A, B})
    assert (verdict.lost, verdict.cut_off) == ({}, [BODY, NEXT])
    assert verdict.faults()["still waiting"] == [RETRY, B]


@pytest.mark.parametrize(("ours", "faults"), [(100, {"too few runs on suisha": 100}), (400, {})])
def test_a_trivial_share_is_a_fault(ours, faults):
    assert Verdict(1000, Counter(celery=1000 - ours, suisha=ours), 0).faults() == faults


def test_the_work_has_as_many_tasks_as_were_asked_for_and_every_kind_of_step():
    steps = flows.steps(1, 1000)
    assert len({step.id for step in steps}) == 1000
    assert {each.kind for each in steps.values()} == {"task", "retry", "next step", "chord body"}
    assert steps == flows.steps(1, 1000) != flows.steps(2, 1000)
