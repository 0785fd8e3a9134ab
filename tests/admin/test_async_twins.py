"""Each call that does I/O has an async twin."""

import asyncio
import inspect

import pytest

import suisha
from suisha import Reject
from suisha.testing import harness

OWNERS = ["Admin", "App", "DeadLetters", "Job", "JobHandle", "Queue", "RemoteJob"]


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


@pytest.mark.parametrize("owner", [getattr(suisha, name) for name in OWNERS], ids=OWNERS)
def test_twins_take_the_same_arguments(owner):
    twins = inspect.getmembers(owner, inspect.iscoroutinefunction)
    assert twins
    for name, twin in twins:
        if not name.startswith("_"):
            assert parameters(twin) == parameters(getattr(owner, name.removeprefix("a")))


def test_an_operators_round_from_async_code(local):
    @local.job
    def doomed():
        raise Reject("no")

    async def round(h, admin, dead):
        handle = await doomed.aenqueue()
        await h.arun(raises=False)
        await local.aflush()
        assert [job.id for job in await admin.ajobs(status="failed")] == [handle.id]
        lines, _ = await dead.aexport()
        assert await dead.arestore(lines) == 1
        assert len(h.dead()) == 2
        await admin.apause("default")
        await admin.aretry(handle.id)
        assert await admin.ais_paused("default")
        assert ((await h.arun()).failed, h.enqueued(doomed)) == (0, [{}])
        await admin.apurge("default")
        assert h.enqueued(doomed) == []
        assert await admin.adoctor() == admin.doctor() != []

    with harness(local) as h:
        asyncio.run(round(h, local.admin, local.admin.dead("default")))
