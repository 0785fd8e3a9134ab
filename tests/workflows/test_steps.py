"""What a workflow's function sees, by the harness's clock."""

import asyncio
import functools
import threading
from collections import Counter
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from suisha import Flow, JobFailed, Reject, Retry, Signal, Snooze, StepFailed, current
from suisha.testing import harness


@dataclass
class Review:
    approved: bool
    at: datetime | None = None


reviewed = Signal("reviewed", Review)
go = Signal("go")


def fail(error=None):
    raise error or ValueError("no")


def shown(handle):
    return [(each.name, each.status) for each in handle.steps()]


@pytest.mark.parametrize("chaos", [False, True])
def test_every_kind_of_step_runs_once_and_keeps_its_type(app, chaos):
    runs, tokyo = Counter(), datetime(2030, 1, 1, tzinfo=ZoneInfo("Asia/Tokyo"))

    def split(count: int) -> tuple[int, ...]:
        runs["split"] += 1
        return tuple(range(count))

    @app.job
    async def read(page: int) -> Review:
        runs[page] += 1
        return Review(page > 0, tokyo)

    @app.workflow
    def count(flow: Flow, values: list[bool]) -> int:
        return flow.step("sum", lambda: sum(values))

    @app.workflow
    def publish(flow: Flow, size: int) -> tuple[int, Review]:
        pages = flow.step("split", split, size)
        assert pages == (0, 1, 2)
        texts = flow.map("read", (read.prepare(page) for page in pages), window=2)
        assert texts[1].at.tzinfo == tokyo.tzinfo
        review = flow.wait("review", reviewed, timeout=timedelta(days=3))
        flow.sleep("embargo", review.at)
        return flow.call("count", count.prepare([text.approved for text in texts])), review

    with harness(app, chaos=chaos) as h:
        began, handle = h.now, publish.enqueue(3)
        h.run()
        record = app.admin.job(handle.id)
        assert (handle.status(), record.status, record.waiting_for) == ("scheduled",) * 2 + (
            "review",
        )
        assert (h.now, h.sent("default")) == (began, [])
        handle.signal(reviewed, review := Review(True, began + timedelta(days=40)))
        h.run()
        assert handle.result() == (2, review)
        assert h.now == review.at
        assert [(s.name, s.kind, s.status, s.done, s.total) for s in handle.steps()] == [
            ("split", "step", "success", 1, 1),
            ("read", "map", "success", 3, 3),
            ("review", "wait", "success", 1, 1),
            ("embargo", "sleep", "success", 1, 1),
            ("count", "call", "success", 1, 1),
        ]
    assert runs == {"split": 1, 0: 1, 1: 1, 2: 1}


def test_chaos_replays_after_every_step(app):
    starts = []

    @app.workflow
    def three(flow):
        starts.append(1)
        for n in range(3):
            flow.step(f"step-{n}", int)

    with harness(app, chaos=True) as h:
        three.enqueue()
        h.run()
    assert len(starts) == 4


def test_a_map_wakes_its_parent_once_and_keeps_within_its_window(app, h):
    wakes, waiting = [], []

    @app.job
    def double(n: int) -> int:
        waiting.append(len(h.sent("default")))
        return n * 2

    @app.workflow
    def many(flow):
        wakes.append(1)
        return flow.map("none", []) + flow.map("all", map(double.prepare, range(20)), window=3)

    handle = many.enqueue()
    h.run()
    assert handle.result() == list(range(0, 40, 2))
    assert (len(wakes), max(waiting)) == (2, 3)


def test_each_step_has_its_own_attempts_and_one_key(app, h):
    seen = []

    def flaky(name, failures):
        seen.append((name, current().attempt, current().key, (h.now - began).total_seconds()))
        if current().attempt <= failures:
            raise ConnectionError

    @app.workflow
    def two(flow):
        flow.step("a", flaky, "a", 2)
        flow.using(retry=Retry(attempts=5, delay=2000, max_delay=2000)).step("b", flaky, "b", 3)

    began, handle = h.now, two.enqueue()
    assert h.run(max_messages=1).retrying == 1
    assert (handle.status(), handle.steps()[0].error) == ("retrying", "ConnectionError")
    h.run()
    assert [(name, attempt, at) for name, attempt, _, at in seen] == [
        *[("a", 1, 0), ("a", 2, 10), ("a", 3, 30)],
        *[("b", 1, 30), ("b", 2, 2030), ("b", 3, 4030), ("b", 4, 6030)],
    ]
    assert len({key for _, _, key, _ in seen}) == 2


def test_a_snooze_uses_no_attempt_and_a_reject_uses_them_all(app, h):
    runs = []

    def poll():
        runs.append(current().attempt)
        fail(Snooze(60) if len(runs) < 6 else Reject("gone"))

    handle = app.workflow(name="polling")(lambda flow: flow.step("poll", poll)).enqueue()
    with pytest.raises(StepFailed, match=r'Step "poll" failed. Reject: gone') as raised:
        h.run()
    assert runs == [1] * 6
    assert "in poll" in raised.value.__notes__[0]
    with pytest.raises(JobFailed, match="Reject: gone"):
        handle.result()


def test_a_failure_is_saved_so_compensation_is_try_and_except(app, h):
    runs = Counter()

    @app.workflow
    def order(flow):
        try:
            flow.step("ship", lambda: runs.update(["ship"]) or fail())
        except StepFailed as failure:
            flow.sleep("a while", 5)
            flow.step("refund", runs.update, ["refund"])
            return failure.step, failure.reason

    order.enqueue()
    h.run()
    assert app.admin.jobs()[0].result == ["ship", "ValueError: no"]
    assert runs == {"ship": 3, "refund": 1}


def test_every_ending_of_a_child_fills_its_slot(app, h):
    @app.job(once=lambda n: n // 10)
    def child(n: int) -> int:
        return fail(Reject("bad")) if n == 10 else n

    @app.workflow
    def parent(flow):
        jobs = [child.prepare(0), child.prepare(10), child.prepare(1), child.prepare(20)]
        values = flow.map("all", jobs, errors="return")
        return [
            each.reason.partition(": ")[2] if type(each) is StepFailed else each for each in values
        ]

    handle = parent.enqueue()
    h.run(max_messages=1)
    [last] = [job for job in app.admin.jobs(name="child") if job.arguments == {"n": 20}]
    assert last.parent == handle.id
    app.admin.cancel(last.id)
    h.run(raises=False)
    assert handle.result() == [
        0,
        "Reject: bad",
        "once dropped it, so it has no result.",
        "It was cancelled.",
    ]
    assert (handle.steps()[0].status, handle.steps()[0].failures) == ("success", 3)


def test_signals_are_kept_in_order_and_a_repeat_is_dropped(app, h):
    number = Signal("number", int)
    handle = app.workflow(name="w")(lambda flow: [flow.wait(n, number) for n in "abc"]).enqueue()
    handle.signal(number, 1, id="first")
    handle.signal(number, 9, id="first")
    h.run()
    handle.signal(number, 2)
    handle.signal(number, 2)
    h.run()
    assert handle.result() == [1, 2, 2]


@pytest.mark.parametrize(("sent_after", "results"), [(59, [None, "late"]), (61, ["late", None])])
def test_a_signal_wins_if_it_was_sent_in_time_however_late_the_wake(app, h, sent_after, results):
    def wait(flow, name):
        try:
            return flow.wait(name, go, timeout=60)
        except TimeoutError:
            return "late"

    handle = app.workflow(name="w")(lambda flow: [wait(flow, "a"), wait(flow, "b")]).enqueue()
    h.run()
    h.advance(sent_after)
    handle.signal(go)
    for _ in range(2):
        h.advance(3600)
        h.run()
    assert handle.result() == results


def test_a_deploy_may_add_and_reorder_steps(app, h):
    runs, names = [], ["a", "b"]

    @app.workflow
    def changing(flow):
        results = [flow.step(name, lambda name=name: runs.append(name) or name) for name in names]
        flow.wait("go", go)
        return results

    handle = changing.enqueue()
    h.run()
    names = ["new", "b", "a"]
    handle.signal(go)
    h.run()
    assert (handle.result(), runs) == (["new", "b", "a"], ["a", "b", "new"])


def test_middleware_wraps_each_step_and_never_sees_a_wait(app, h):
    seen = []

    @app.middleware
    def transaction(context):
        try:
            yield
        except BaseException as error:
            seen.append(type(error))
            raise
        seen.append(context.name)

    @app.workflow
    def guarded(flow):
        flow.step("a", int)
        try:
            flow.sleep("nap", 5)
        finally:
            flow.step("tidy", seen.append, "tidy")

    guarded.enqueue()
    h.run()
    assert seen == ["guarded", "tidy", "guarded"]


def test_hooks_hear_of_each_wait_and_of_one_ending(app, h):
    events = []
    for status in ("queued", "scheduled", "processing", "success"):
        app.on(status)(lambda event: events.append(event.status))
    app.workflow(name="w")(lambda flow: flow.sleep("nap", 5)).enqueue()
    h.run()
    app.flush()
    assert events == ["queued", "processing", "scheduled", "processing", "success"]


def test_an_error_between_steps_is_retried_by_the_policy(app, h):
    runs = []

    @app.workflow
    def broken(flow):
        flow.step("a", runs.append, "step")
        runs.append("body")
        fail()

    broken.enqueue()
    with pytest.raises(ValueError, match="no"):
        h.run()
    assert runs == ["step", "body", "body", "body"]


def test_cron_unique_delay_headers_and_redact_apply(app, h, caplog):
    @app.workflow(cron="0 * * * *", redact=["card"], retry=Retry(attempts=1))
    def hourly(flow, card: str = "4242424242424242"):
        flow.wait("go", go)
        flow.step("pay", lambda: fail(ValueError(f"{card} of {dict(current().headers)}")))

    sent = hourly.using(unique="one", delay=60, headers={"who": "ann"})
    handle = sent.enqueue("5555555555554444")
    h.run()
    assert sent.enqueue() == handle
    handle.signal(go)
    h.run(raises=False)
    error = handle.steps()[1].error
    assert "'who': 'ann'" in error
    assert "5555" not in f"{error} {app.admin.job(handle.id)} {caplog.text}"
    assert sent.enqueue() != handle
    h.advance(3600)
    h.run()
    assert len(app.admin.jobs(status="scheduled")) >= 2


def test_a_step_may_be_any_callable(app, h):
    @app.job
    def as_job(n: int) -> Review:
        return Review(bool(n))

    async def later() -> datetime:
        return datetime(2030, 1, 1, tzinfo=UTC)

    @app.workflow
    def mixed(flow):
        assert flow.step("job", as_job, 1) == Review(True)
        assert flow.step("partial", functools.partial(as_job, n=0)) == Review(False)
        assert flow.step("class", Review, True) == Review(True)
        assert flow.step("async", later).year == 2030
        assert flow.step("builtin", max, 1, 2) == 2
        assert flow.step("keywords", dict, name="a", function="b") == {"name": "a", "function": "b"}

    mixed.enqueue()
    assert h.run().success == 1


@pytest.mark.parametrize("how", ["gather", "gather with exceptions", "task group"])
def test_async_steps_run_side_by_side_and_one_may_wait_for_its_retry(app, h, how):
    runs, both = Counter(), asyncio.Event()

    async def part(name: str) -> str:
        runs[name] += 1
        if name == "flaky":
            both.set()
            return name if current().attempt > 1 else fail()
        await both.wait()
        await asyncio.sleep(0.02)
        return name

    @app.workflow
    async def wide(flow):
        steps = [flow.astep(name, part, name) for name in ("slow", "flaky")]
        steps.append(
            flow.astep("sync", lambda: threading.current_thread().name != "suisha-handlers")
        )
        if how == "task group":
            async with asyncio.TaskGroup() as group:
                tasks = list(map(group.create_task, steps))
            values = [task.result() for task in tasks]
        else:
            values = await asyncio.gather(*steps, return_exceptions=how != "gather")
        await flow.asleep("nap", 1)
        return [*values, await flow.await_("go", go)]

    handle = wide.enqueue()
    handle.signal(go)
    h.run()
    assert handle.result() == ["slow", "flaky", True, None]
    assert runs == {"slow": 1, "flaky": 2}


def test_a_step_beside_one_that_fails_is_finished_and_saved(app, h):
    async def slow():
        await asyncio.sleep(0.05)

    @app.workflow(retry=Retry(attempts=1))
    async def wide(flow):
        await asyncio.gather(flow.astep("slow", slow), flow.astep("bad", fail))

    handle = wide.enqueue()
    h.run(raises=False)
    assert dict(shown(handle)) == {"bad": "failed", "slow": "success"}
    app.admin.retry(handle.id)
    assert handle.status() == "queued"


def test_a_timeout_is_for_each_step(app, h):
    @app.workflow(timeout=0.05, retry=Retry(attempts=1))
    async def slow(flow):
        await flow.using(timeout=60).astep("allowed", asyncio.sleep, 0.1)
        await flow.astep("hangs", asyncio.sleep, 60)

    slow.enqueue()
    with pytest.raises(StepFailed, match=r'Step "hangs" ran past its timeout of 0.05 s'):
        h.run()
