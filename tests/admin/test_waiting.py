"""Why jobs and queues wait, how soon they drain, and who was lost."""

import threading

import pytest

from suisha import App, Limit, Reject, Retry
from suisha._core.clock import Clock
from tests.stores.helpers import storage_of, store_of
from tests.support import job_body, on_io, put, wait_for, working


def kinds(app, handle):
    return [cause.kind for cause in app.admin.why_waiting(handle.id)]


def test_a_job_waits_for_its_time_and_then_for_its_queue(local, clock):
    job = local.job(name="job", retry=Retry(delay=600, jitter=0))(lambda n: 1 / n)
    done, retrying, delayed = job.enqueue(1), job.enqueue(0), job.using(delay=600).enqueue(1)
    local.drain()
    assert [kinds(local, each) for each in (done, retrying, delayed)] == [
        [],
        ["backoff"],
        ["delay"],
    ]
    clock.skip(900)
    assert kinds(local, retrying) == kinds(local, delayed) == ["unserved", "backlog"]
    assert local.admin.queues()[0].oldest_wait == pytest.approx(300, abs=60)
    on_io(local._wiring.services.broker.purge("default"))
    assert kinds(local, delayed) == ["missing"]


def test_busy_workers_a_limit_and_an_unknown_job_are_named(local):
    go = threading.Event()
    job = local.job(name="job")(lambda: go.wait(90))
    single = local.job(name="single", limit=Limit(concurrency=1, name="one"))(lambda: go.wait(90))
    put(local, "default", job_body("stranger", {"id": "new"}))
    with working(local, concurrency=2):
        try:
            wait_for(lambda: [c.kind for c in local.admin.why_waiting("new")] == ["unknown"])
            first = single.enqueue()
            wait_for(lambda: first.status() == "processing")
            second = single.enqueue()
            wait_for(lambda: "limit" in kinds(local, second))
            running = job.enqueue()
            wait_for(lambda: running.status() == "processing")
            last = job.enqueue()
            wait_for(lambda: kinds(local, last) == ["busy", "backlog"])
        finally:
            go.set()


@pytest.mark.parametrize(("arriving", "drains"), [(0, True), (240, True), (900, None)])
def test_the_time_to_drain_counts_what_ends_and_what_arrives(local, clock, arriving, drains):
    local._wiring.clock = Clock(lambda: 1.9e9 + clock.skipped, clock.clock.monotonic)
    job = local.job(name="job")(lambda: None)
    local.enqueue_many(job.prepare() for _ in range(700))
    local.flush()
    clock.skip(600)
    local.drain(max_messages=100)
    local.admin.pause("default")
    assert local.admin.queues()[0].drain_time is None
    local.admin.resume("default")
    local.enqueue_many(job.prepare() for _ in range(arriving))
    store_of(local).beat("elsewhere", '{"queues": ["default"], "concurrency": 1}', 10)
    [queue] = local.admin.queues()
    assert (queue.ready, queue.pace, queue.oldest_wait) == (600 + arriving, 10, 600)
    assert queue.drain_time == (drains and pytest.approx(queue.ready / (10 - arriving / 60)))


def test_a_running_map_shows_its_failed_children(stored):
    @stored.job
    def child(n: int):
        if n < 25:
            raise Reject(f"no {n}")

    waiting = child.using(queue="default", delay=600)
    handle = stored.workflow(name="w")(
        lambda flow: flow.map("all", [*map(child.prepare, range(30)), waiting.prepare(30)])
    ).enqueue()
    stored.drain()
    [step] = handle.steps()
    assert (step.done, step.total, step.failures, len(step.failed_children)) == (30, 31, 25, 20)
    first = step.failed_children[0]
    assert stored.admin.job(first.id).error == first.error == f"Reject: no {first.index}"
    assert kinds(stored, handle)[0] == "children"
    assert stored.admin.counts(parent=handle.id)["failed"] == 25


def test_a_worker_is_lost_for_a_day_unless_it_signs_off(local, clock):
    local.job(name="job")(lambda: None)
    store = store_of(local)
    with working(local):
        [report] = wait_for(lambda: store.list_documents("worker", "", 9))
    assert store.list_documents("worker", "", 9) == []
    on_io(_restore(local, report, clock.now() + 86_400))
    clock.skip(86_000)
    assert [each.id for each in local.admin.lost_workers()] == [report.key]
    clock.skip(1000)
    assert local.admin.lost_workers() == []
    with working(local):
        wait_for(lambda: store.read_documents([("worker", report.key)]) == [None])


async def _restore(app, report, due):
    await storage_of(app).update("worker", report.key, lambda _: (report.value, due, 0))


def test_a_limit_by_key_is_not_blamed_outright_for_another_keys_job(local):
    job = local.job(name="job", limit=Limit(rate="1/h", per=lambda tenant: tenant))(
        lambda tenant: 0
    )
    with working(local):
        job.enqueue("a").result()
        held = job.enqueue("a")
        wait_for(lambda: any(worker.holding for worker in local.admin.workers()))
        local.admin.pause("default")
        texts = [[c.text for c in local.admin.why_waiting(h.id)] for h in (held, job.enqueue("b"))]
    assert "holding it back" in texts[0][0]
    assert "may not apply to this one" in texts[1][1]


def test_a_pause_is_still_shown_while_the_store_is_down(lab, redis):
    app = App()
    app.queue("default")
    app.admin.pause("default")
    redis.stop()
    assert app.admin.queues()[0].paused


def test_a_queue_whose_worker_has_just_gone_says_so_and_so_does_a_workflow(local):
    job = local.job(name="job", queue="other")(lambda: None)
    job.enqueue()
    local.drain()
    handle = local.workflow(name="w")(lambda flow: flow.call("it", job.prepare())).enqueue()
    local.drain(queues=["default"])
    [other] = [queue for queue in local.admin.queues() if queue.name == "other"]
    assert ([cause.kind for cause in other.causes], other.drain_time) == (["unserved"], None)
    assert 'No worker is running for queue "other"' in local.admin.why_waiting(handle.id)[1].text
