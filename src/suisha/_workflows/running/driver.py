"""Runs a workflow's function in a worker: on its thread, or in its task on the event loop."""

import asyncio
from collections.abc import Callable, Coroutine
from typing import Any, TypeVar

from ..._core.outcomes import HAND_BACK, Outcome, dead
from ..._worker.call import Call, Result
from ..._worker.execution import spans
from ..._worker.execution.active import ActiveCalls
from ..._worker.execution.runner import Runner
from ..._worker.shutdown import Shutdown
from ..feature import Runs
from .loop_door import LoopDoor
from .run import Run
from .thread_door import ThreadDoor, WorkersDoor

T = TypeVar("T")


def finish(work: Coroutine[Any, Any, T]) -> T:
    """Runs a coroutine that never yields, as none does behind a sync function's door."""
    try:
        work.send(None)
    except StopIteration as end:
        value: T = end.value
        return value
    raise AssertionError("A sync workflow has awaited something.")


class Driver:
    """`make_flow` returns what the function gets as its first argument."""

    def __init__(self, make_flow: Callable[[Run], object]) -> None:
        self._make_flow = make_flow

    def run(self, call: Call, runner: Runner, active: ActiveCalls, shutdown: Shutdown) -> Result:
        return finish(self._drive(call, ThreadDoor(runner, shutdown), active))

    async def arun(
        self, call: Call, runner: Runner, active: ActiveCalls, shutdown: Shutdown
    ) -> Result:
        return await self._drive(call, LoopDoor(runner, shutdown), active)

    async def _drive(self, call: Call, door: WorkersDoor, active: ActiveCalls) -> Result:
        [runs] = [each for each in call.first.features if isinstance(each, Runs)]
        lease = await door.io(runs.take(call.first))
        if isinstance(lease, Outcome):
            return Result(lease)
        door.context = context = active.begin(call, door.task)
        context._steps = door.steps
        lease.on_halt = lambda: active.cancel(call)
        run = Run(call.first, lease, door, call.handler.retry)

        async def function() -> object:
            with spans.around_workflow(context):
                return await door.start(call, self._make_flow(run))

        try:
            outcome, value = await run.execute(function)
        except asyncio.CancelledError:
            outcome, value = HAND_BACK, None
        except Exception as error:  # A fault in one run must not stop the worker.
            outcome, value = dead(error), None
        finally:
            door.close()
        return active.end(context, outcome, [value])
