"""Keeps track of the calls that are running, so that they can be watched and cancelled."""

import asyncio
import time
from collections.abc import Callable, Sequence
from typing import Any

from ..._core.outcomes import DONE, Verdict
from ..._core.running import running
from ..call import Activity, Call, Result
from ..context import Context
from ..shutdown import Shutdown


class ActiveCalls:
    """Every runner starts and ends its calls here. Any thread may use it."""

    def __init__(
        self,
        loop: asyncio.AbstractEventLoop,
        state: object,
        shutdown: Shutdown,
        now: Callable[[], float],
        on_start: Callable[[Call], None],
    ) -> None:
        self._loop = loop
        self._state = state
        self._shutdown = shutdown
        self._now = now
        self._on_start = on_start
        self._contexts: dict[Call, Context] = {}
        self._is_abandoned = False

    def begin(self, call: Call, task: asyncio.Task[Any] | None = None) -> Context:
        """Starts the call's clock, and makes its context the current one."""
        held, began, started_at = call.inputs[0].held, self._now(), time.monotonic()
        context = Context(call, held, self._shutdown, self._state, began, started_at, task)
        self._contexts[call] = context
        running.set(context)
        self._on_start(call)
        return context

    def end(self, context: Context, ending: Verdict, values: Sequence[object] = ()) -> Result:
        """`values` has what each function of the call returned, as far as they got."""
        del self._contexts[context._call]
        context._task = None
        # A job has no records, but it can still call `retry` or `reject` on `current().message`.
        if context._message and (said := context._message._verdict) is not None:
            ending = ending if said is DONE else said
        return Result(
            ending,
            values[-1] if values and ending is DONE else None,
            len(values),
            context._began,
            time.monotonic() - context._started_at,
            context._progress,
            context._is_cancelled,
            context._is_interrupted,
            self._is_abandoned,
        )

    def snapshot(self) -> list[Activity]:
        return [_activity(each) for each in list(self._contexts.values())]

    def cancel(self, call: Call) -> None:
        """Its job has been cancelled. An async handler is interrupted, and a sync one is told."""
        if (context := self._contexts.get(call)) and not context._is_cancelled:
            context._is_cancelled = True
            if context._task or context._steps:
                self._loop.call_soon_threadsafe(_interrupt, [context])

    def interrupt_all(self) -> None:
        """Cancels the tasks of the async handlers. A thread cannot be cancelled."""
        if any(each._task or each._steps for each in list(self._contexts.values())):
            self._loop.call_soon_threadsafe(lambda: _interrupt(list(self._contexts.values())))

    def abandon(self) -> None:
        """The lifespan is about to close under whatever still runs, so its errors prove nothing."""
        self._is_abandoned = True


def _activity(run: Context) -> Activity:
    timeout_at = run._timeout_at
    if run._steps:
        timeout_at = min(filter(None, [step._timeout_at for step in [*run._steps]]), default=None)
    return Activity(
        run._call, run._started_at, run._began, run._progress, run._awaited_queue, timeout_at
    )


def _interrupt(contexts: list[Context]) -> None:
    for context in contexts:
        _interrupt([*context._steps])
        if context._task:
            context._is_interrupted = True
            context._task.cancel()
