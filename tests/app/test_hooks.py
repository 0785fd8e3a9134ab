"""`on`, `middleware`, `headers` and `lifespan`."""

import asyncio
import threading
from contextvars import ContextVar

import pytest

from suisha import Retry, current
from tests.support import depth, take, wait_for, working

variable = ContextVar("variable", default="unset")


def test_hooks_see_a_jobs_life_and_change_nothing(local, caplog):
    seen, error = [], ValueError("no luck")

    async def record(event):
        seen.append((event.status, event.id, event.attempt, event.error))

    for status in ("queued", "processing", "retrying", "success", "failed"):
        local.on(status)(lambda event: 1 / 0)
        local.on(status)(record)

    @local.job(retry=Retry(delay=0))
    def flaky():
        if current().attempt == 1:
            raise error

    id = flaky.enqueue().id
    with working(local):
        wait_for(lambda: len(seen) == 5)
    assert seen == [
        ("queued", id, 0, None),
        ("processing", id, 1, None),
        ("retrying", id, 1, error),
        ("processing", id, 2, None),
        ("success", id, 2, None),
    ]
    assert (caplog.text.count("ZeroDivisionError"), depth(local)) == (5, 0)


@pytest.mark.parametrize(
    ("name", "expected"),
    [("plain", "outer job /outer"), ("awaited", "outer inner job /inner /outer")],
)
def test_middleware_wraps_a_run_in_its_own_thread_or_task(local, name, expected):
    steps = []

    @local.middleware
    def outer(context):
        steps.append("outer")
        variable.set((threading.get_ident(), context))
        try:
            yield
        except KeyError:
            steps.append("/outer")
            raise

    @local.middleware
    async def inner(context):
        steps.append("inner")
        try:
            yield
        finally:
            steps.append("/inner")

    @local.job(retry=Retry(attempts=1))
    def plain():
        assert variable.get() == (threading.get_ident(), current())
        steps.append("job")
        raise KeyError

    @local.job(retry=Retry(attempts=1))
    async def awaited():
        plain()

    local.remote(name).enqueue()
    with working(local):
        take(local, "default-dead", 1)
    assert steps == expected.split()


def test_headers_come_from_the_enqueuer_and_each_run_has_fresh_variables(local):
    seen = []
    local.headers(lambda: {"request": variable.get(), "who": "hook"})

    @local.job(retry=Retry(delay=0))
    def job():
        seen.append((current().headers, variable.get()))
        variable.set("left over")
        assert current().attempt == 2

    token = variable.set("r1")
    job.using(headers={"who": "caller"}).enqueue()
    with working(local, concurrency=1):
        wait_for(lambda: len(seen) == 2)
    variable.reset(token)
    assert seen == [({"request": "r1", "who": "caller"}, "unset")] * 2


@pytest.mark.parametrize("is_async", [False, True])
def test_the_lifespan_surrounds_all_runs(local, is_async):
    steps = []

    def plain():
        steps.append("open")
        yield "pool"
        steps.append("close")

    async def awaited():
        for state in plain():
            yield state

    @local.job
    async def job():
        steps.append("start")
        await asyncio.sleep(0.3)
        steps.append(current().state)

    local.lifespan(awaited if is_async else plain)
    job.enqueue()
    with working(local):
        wait_for(lambda: "start" in steps)
    assert steps == ["open", "start", "pool", "close"]


def test_a_lifespan_that_fails_stops_the_worker_before_any_job(local):
    @local.lifespan
    def resources():
        yield 1 / 0

    local.job(name="job")(lambda: None).enqueue()
    with pytest.raises(ZeroDivisionError):
        local.worker().run()
    assert take(local, "default", 1)[0].receive_count == 1
