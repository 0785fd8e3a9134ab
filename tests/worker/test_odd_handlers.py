"""Work that was not done is never taken for a success, however the handler is written."""

import asyncio
import functools
import json
import sys
import time

import pytest

from suisha import Retry, current
from tests.support import take, working


def decorated(function):
    return functools.wraps(function)(lambda: function())


@decorated
def a_decorated_generator():
    yield


@decorated
async def a_decorated_coroutine():
    await asyncio.sleep(60)


def one_that_watches_the_time():
    while current().time_left:
        time.sleep(0.01)


async def one_whose_task_group_failed():
    async def fails():
        await asyncio.sleep(0.01)
        raise KeyError

    try:
        async with asyncio.TaskGroup() as group:
            group.create_task(fails())
    except* KeyError:
        pass
    await asyncio.sleep(60)


async def one_that_cancels_itself():
    asyncio.current_task().cancel()
    await asyncio.sleep(60)


async def one_whose_subtask_exits():
    async def exits():
        sys.exit(3)

    await asyncio.create_task(exits())


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (a_decorated_generator, "yields"),
        (a_decorated_coroutine, "JobTimeout"),
        (one_that_watches_the_time, "JobTimeout"),
        (one_whose_task_group_failed, "JobTimeout"),
        (one_that_cancels_itself, "was cancelled"),
        (one_whose_subtask_exits, "SystemExit: 3"),
    ],
)
def test_it_fails_once_with_its_reason(local, function, reason):
    local.job(timeout=0.5, retry=Retry(attempts=1))(function).enqueue()
    with working(local):
        [dead] = take(local, "default-dead", 1)
    assert reason in json.loads(dead.body)["suisha"]["error"]


def test_a_blocking_flush_that_would_deadlock_is_refused(local):
    @local.on("processing")
    async def hook(event): ...

    @local.job(retry=Retry(attempts=1))
    async def flushes():
        local.flush()

    flushes.enqueue()
    with working(local):
        assert "app.aflush()" in take(local, "default-dead", 1)[0].body
