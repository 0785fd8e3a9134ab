"""Async steps that run side by side come to the same end on every run."""

import asyncio
import contextlib
import threading
import time
from collections import Counter

import pytest

from suisha import Reject, StepFailed


async def fail(after=0.0):
    await asyncio.sleep(after)
    raise Reject("No.")


@pytest.mark.parametrize("is_async", [False, True])
def test_a_task_group_lets_a_step_finish_and_saves_it(app, h, is_async):
    runs = []

    def charge():
        time.sleep(0.05)
        runs.append("charge")

    async def acharge():
        await asyncio.sleep(0.05)
        runs.append("charge")

    @app.workflow
    async def order(flow):
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(flow.astep("charge", acharge if is_async else charge))
                group.create_task(flow.astep("ship", fail))
        except* StepFailed:
            await flow.astep("refund", runs.append, "refund")
        for number in range(3):
            await flow.asleep(f"nap-{number}", 1)

    handle = order.enqueue()
    h.run()
    assert (handle.status(), runs) == ("success", ["charge", "refund"])


def test_wait_for_does_not_cut_a_step_short(app, h):
    @app.workflow
    async def impatient(flow):
        try:
            value = await asyncio.wait_for(flow.astep("slow", asyncio.sleep, 0.05, "slow"), 0.001)
        except TimeoutError:
            value = await flow.astep("fallback", str, "fallback")
        await flow.asleep("nap", 1)
        return value

    handle = impatient.enqueue()
    h.run()
    assert (handle.result(), [each.name for each in handle.steps()]) == ("slow", ["slow", "nap"])


def test_a_replay_sees_failures_in_their_first_order(app, h):
    seen = []

    @app.workflow
    async def race(flow):
        try:
            await asyncio.gather(flow.astep("a", fail, 0.2), flow.astep("b", fail))
        except StepFailed as failure:
            seen.append(failure.step)
        await flow.asleep("nap", 1)

    race.enqueue()
    h.run()
    assert seen == ["b", "b"]


def test_one_retry_runs_all_the_steps_that_failed_together(app, h):
    is_down, runs = True, Counter()

    async def ask(name):
        runs[name] += 1
        await asyncio.sleep(0)
        if is_down:
            raise Reject("It is down.")

    @app.workflow
    async def quotes(flow):
        await asyncio.gather(*[flow.astep(name, ask, name) for name in "abcd"])

    handle = quotes.enqueue()
    h.run(raises=False)
    is_down = False
    app.admin.retry(handle.id)
    h.run()
    assert (handle.status(), runs) == ("success", Counter("aabbccdd"))


def test_a_retry_runs_a_returned_failure_that_was_raised(app, h):
    bad = {1}

    @app.job
    def part(number: int) -> int:
        if number in bad:
            raise Reject("No.")
        return number

    @app.workflow
    def strict(flow):
        values = flow.map("parts", map(part.prepare, range(3)), errors="return")
        for each in values:
            if isinstance(each, StepFailed):
                raise each
        return values

    handle = strict.enqueue()
    h.run(raises=False)
    bad.clear()
    app.admin.retry(handle.id)
    h.run()
    assert handle.result() == [0, 1, 2]


def test_sync_steps_share_a_few_threads(app, h):
    together, most = threading.Barrier(32, timeout=60), []

    def work():
        most.append(sum(each.name == "suisha-blocking" for each in threading.enumerate()))
        together.wait()

    @app.workflow
    async def wide(flow):
        await asyncio.gather(*[flow.astep(str(number), work) for number in range(320)])

    wide.enqueue()
    h.run()
    assert 32 <= max(most) < 100  # A thread that has reported may take a moment to end.


@pytest.mark.parametrize("error", [SystemExit(3), asyncio.CancelledError()])
@pytest.mark.parametrize("is_async", [False, True])
def test_whatever_a_step_raises_is_its_failure(app, h, error, is_async):
    def leave():
        raise error

    async def aleave():
        raise error

    @app.workflow
    async def careful(flow):
        with contextlib.suppress(StepFailed):
            await flow.astep("it", aleave if is_async else leave)

    handle = careful.enqueue()
    h.run(raises=False)
    [step] = handle.steps()
    assert (handle.status(), step.status, step.failures) == ("success", "failed", 3)
    assert type(error).__name__ in step.error
