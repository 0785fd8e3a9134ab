"""`expires`, `id`, `aliases`, `priority` and a timed pause."""

import threading
import uuid
from datetime import datetime, timedelta

import pytest

from suisha import App, ConfigError, JobCancelled, Limit, Snooze, StepFailed, current
from tests.stores.helpers import store_of
from tests.support import depth, job_body, put, wait_for, working


def test_an_expired_job_is_cancelled_and_a_retry_by_hand_runs_it(h):
    runs = []
    job = h.app.job(name="job", expires=60)(lambda n: runs.append(n))
    late, delayed = job.enqueue(1), job.using(delay=30).enqueue(2)
    job.using(expires=h.now + timedelta(seconds=61)).enqueue(3)
    h.advance(60)
    h.run()
    assert (sorted(runs), delayed.status()) == ([2, 3], "success")
    with pytest.raises(JobCancelled):
        late.result()
    assert h.app.admin.job(late.id).error == "It expired before it could run."
    assert [entry for _, entry, _ in store_of(h.app).changes(0, 99) if "cancel" in entry] == []
    h.app.admin.retry(late.id)
    h.run()
    assert late.status() == "success"


@pytest.mark.parametrize(
    "options", [{}, {"queue": "q.fifo", "group": "g"}], ids=["standard", "FIFO"]
)
def test_one_that_has_failed_is_dead_lettered_and_a_redrive_clears_the_expiry(h, options):
    runs = []

    @h.app.job(expires=25, queue=options.get("queue", "default"))
    def job():
        runs.append(h.seconds())
        assert len(runs) > 2

    job.using(**options).enqueue()
    h.run(raises=False)
    assert (runs, h.seconds()) == ([0, 10], 10)
    assert "It expired before its next attempt" in h.dead()[0].error
    h.advance(3600)
    h.app.admin.dead(job.queue).redrive()
    assert h.run().success == 1


def test_it_bounds_snoozes_and_waits_for_a_limit(h):
    def snooze():
        raise Snooze(40)

    snoozing = h.app.job(expires=100)(snooze).enqueue()
    limited = h.app.job(name="limited", expires=90, limit=Limit(rate="1/m"))(lambda: None)
    handles = [limited.enqueue() for _ in range(4)]
    h.run()
    assert snoozing.status() == "cancelled"
    assert sorted(each.status() for each in handles) == ["cancelled"] * 2 + ["success"] * 2
    assert h.seconds() <= 100


def test_it_applies_to_cron_ticks_and_to_a_workflows_start_and_jobs(h):
    ticks = []
    h.app.job(name="tick", cron="* * * * *", expires=60)(lambda: ticks.append(1))
    brief = h.app.job(name="brief", queue="slow", expires=5)(lambda: None)

    @h.app.workflow(expires=60)
    def flow(flow):
        flow.sleep("long", 3600)
        flow.call("brief", brief.prepare())

    late = flow.enqueue()
    h.advance(600)
    h.app.admin.pause("slow")
    in_time = flow.enqueue()
    h.run()
    assert (ticks, late.status(), in_time.status()) == ([1], "cancelled", "scheduled")
    h.advance(6)
    h.app.admin.resume("slow")
    with pytest.raises(StepFailed, match="It expired"):
        h.run()


def test_it_needs_no_store(lab):
    app = App()
    job = app.job(name="job")(lambda: 1 / 0)
    job.using(expires=datetime.now().astimezone()).enqueue()
    assert (app.drain().retrying, depth(app), depth(app, "default-dead")) == (0, 0, 0)


def test_enqueued_at_stays_through_retries(h):
    seen = []
    h.app.job(name="job")(
        lambda: seen.append(current().enqueued_at) or 1 / (len(seen) - 1)
    ).enqueue()
    began = h.now
    h.run()
    assert seen[0] == seen[1]
    assert timedelta(0) <= seen[0] - began < timedelta(seconds=1)


def test_a_chosen_id_sent_twice_runs_once(h):
    runs, ids = [], [uuid.uuid4(), uuid.uuid4()]
    job = h.app.job(name="job", once=True)(lambda: runs.append(current().id))
    flow = h.app.workflow(name="flow")(lambda flow: runs.append(current().id))
    for _ in range(2):
        assert job.using(id=ids[0]).enqueue().id == str(ids[0])
        flow.using(id=str(ids[1]).upper()).enqueue()
        h.run()
    assert runs == list(map(str, ids))


def test_a_rename_strands_no_message_and_no_key(local):
    def declare(name, aliases):
        app = App(broker=local._wiring.given.broker)
        job = app.job(name=name, aliases=aliases, once=lambda n: n)(
            lambda n: runs.append((name, n))
        )
        return app, job

    runs = []
    (old, before), (new, after) = declare("v1", []), declare("v3", ["v1", "v2"])
    before.enqueue(1)
    old.drain()
    waiting = before.using(unique="key").enqueue(2)
    assert after.using(unique="key").enqueue(9) == waiting
    after.enqueue(1)
    put(new, "default", job_body("v2", n=3))
    new.drain()
    assert sorted(runs) == [("v1", 1), ("v3", 2), ("v3", 3)]


def test_a_workflow_reads_the_result_of_a_job_that_has_been_renamed(local):
    def declare(name, aliases):
        app = App(broker=local._wiring.given.broker)
        job = app.job(name=name, aliases=aliases, queue="jobs")(lambda: 7)
        return app, app.workflow(name="flow")(lambda flow: flow.call("it", job.prepare()))

    (old, flow), (new, _) = declare("old", []), declare("new", ["old"])
    handle = flow.enqueue()
    old.drain(queues=["default"])
    new.drain()
    assert handle.result() == 7


def test_a_free_slot_goes_to_the_highest_priority(either, lab):
    order = []
    for name, priority in [("default", 0), ("urgent", 1)]:
        either.queue(name, priority=priority)
    lab.create("urgent")
    job = either.job(name="job")(lambda queue: order.append(queue) or threading.Event().wait(0.004))
    either.enqueue_many(
        job.using(queue=q).prepare(q) for q in ("default", "urgent") for _ in range(80)
    )
    either.drain(queues=["default", "urgent"], concurrency=2)
    assert len(order) == 160
    assert order[:90].count("urgent") == 80


def test_the_harness_keeps_priorities(h):
    order = []
    h.app.queue("urgent", priority=1)
    for queue in ("default", "urgent"):
        h.app.job(name=queue, queue=queue)(lambda: order.append(current().queue)).enqueue()
    h.run()
    assert order == ["urgent", "default"]


def test_a_timed_pause_ends_by_itself(stored):
    runs = []
    stored.job(name="job")(lambda: runs.append(stored.admin.is_paused("default"))).enqueue()
    stored.admin.pause("default", duration=0.6)
    with working(stored):
        wait_for(lambda: runs)
    assert runs == [False]


def test_a_timed_pause_goes_by_the_harnesss_clock(h):
    h.app.job(name="job")(lambda: None).enqueue()
    h.app.admin.pause("default", duration=600)
    assert h.run().success == 0
    h.advance(601)
    assert h.run().success == 1


MISTAKES = {
    "expires=-1 is too short": lambda app, job: job.using(expires=-1),
    "expires=0 is too short": lambda app, job: app.job(name="b", expires=0)(lambda: 0),
    "no time zone": lambda app, job: job.using(expires=datetime(2030, 1, 1)),
    "not a UUID": lambda app, job: job.using(id="order-7"),
    "id or unique": lambda app, job: job.using(id=uuid.uuid4(), unique="a").enqueue(),
    "give unique too": lambda app, job: job.using(debounce=5).enqueue(),
    "shorter debounce": lambda app, job: job.using(
        unique="a", debounce=5, debounce_max=1
    ).enqueue(),
    "neither delay": lambda app, job: job.using(unique="a", debounce=5, delay=1).enqueue(),
    "cannot have unique_until": lambda app, job: job.using(
        unique="a", debounce=5, unique_until="end"
    ).enqueue(),
    "unique_until='run'": lambda app, job: job.using(unique_until="run"),
    "need a standard queue": lambda app, job: job.using(
        queue="q.fifo", group="g", unique="a", unique_until="start"
    ).enqueue(),
    "remote job cannot have expires": lambda app, job: app.remote("far").using(expires=5),
    "could not be kept apart": lambda app, job: (
        app.workflow(name="w")(lambda flow: 0).using(unique="a", debounce=1).enqueue()
    ),
    '"job" would name both': lambda app, job: app.job(name="b", aliases=["job"])(lambda: 0),
    '"old" would name both': lambda app, job: app.job(name="old")(lambda: 0),
    "aliases takes a list": lambda app, job: app.job(name="b", aliases="a")(lambda: 0),
    "priority=0.5": lambda app, job: app.queue("q", priority=0.5),
    "duration=-5": lambda app, job: app.admin.pause("default", duration=-5),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_is_refused_with_its_cause(h, words):
    job = h.app.job(name="job", aliases=["old"])(lambda: None)
    with pytest.raises(ConfigError, match=words):
        MISTAKES[words](h.app, job)
    assert h.sent("default") == []
