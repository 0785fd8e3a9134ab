"""Takes a run that has got a slot through its steps: prepare, get permits, execute, conclude.

The steps run on the handler's own thread or task, never on the I/O thread. They change nothing that
the I/O thread owns: what they find goes back to it as one `Finished`.
"""

import asyncio
import contextlib
from collections.abc import Callable
from functools import partial
from typing import TYPE_CHECKING

from msgspec.structs import replace

from ..._core import forks, io
from ..._core.outcomes import CANCELLED, DONE, HAND_BACK, Outcome
from ..call import Call, Input, Result
from ..execution.executors import Executors
from ..execution.failures import RecentFailures
from ..execution.reports import conclude
from ..inflight import NOT_RUN
from ..shutdown import Shutdown
from .admission import Admission, Prepared
from .slots import Blocked, Finished, Granted, Run

if TYPE_CHECKING:
    from .limiter import Limiter


class Dispatcher:
    """`finish` gets every run that has ended, and `fail` any error in the worker's own code."""

    def __init__(
        self,
        admission: Admission,
        limiter: "Limiter | None",
        executors: Executors,
        failures: RecentFailures,
        shutdown: Shutdown,
        finish: Callable[[Finished], None],
        fail: Callable[[BaseException], None],
        *,
        may_roll_back: bool,
        keeps_results: bool,
    ) -> None:
        self._admission = admission
        self._limiter = limiter
        self._executors = executors
        self._failures = failures
        self._shutdown = shutdown
        self._finish = finish
        self._fail = fail
        self._may_roll_back = may_roll_back
        self._keeps_results = keeps_results
        self._fork_depth = forks.depth
        self._on_threads: set[Run] = set()

    def start(self, runs: list[Run]) -> None:
        """Any thread may call it."""
        on_loop = []
        for run in runs:
            if self._executors.uses_loop(run.handler):
                on_loop.append(run)
            else:
                self._on_threads.add(run)
                work = partial(self._on_thread, run)
                self._executors.start_on_thread(work, len(self._on_threads))
        if on_loop:
            self._executors.start_on_loop(self._on_loop, on_loop)

    def _on_thread(self, run: Run) -> None:
        try:
            prepared, answer = self._admission.prepare(run), None
            if prepared.permits and self._limiter:
                answer = io.run(self._limiter.acquire(run, prepared.permits))
                prepared = self._after(run, prepared, answer)
            result = self._executors.run(prepared.call) if prepared.refusal is None else None
            finished = self._conclude(run, prepared, answer, result)
        except BaseException as error:
            finished = self._broken(run, error)
        self._on_threads.remove(run)
        self._hand_over(finished)

    async def _on_loop(self, run: Run) -> None:
        try:
            prepared, answer = self._admission.prepare(run), None
            if prepared.permits and self._limiter:
                answer = await _despite_cancels(self._limiter, run, prepared)
                prepared = self._after(run, prepared, answer)
            result = await self._executors.arun(prepared.call) if prepared.refusal is None else None
            finished = self._conclude(run, prepared, answer, result)
        except BaseException as error:
            finished = self._broken(run, error)
        self._hand_over(finished)

    def _after(self, run: Run, prepared: Prepared, answer: Granted | Blocked | Outcome) -> Prepared:
        """Applies the limiter's answer."""
        if isinstance(answer, Granted):
            return self._admission.grant(run, prepared, answer.done)
        return replace(prepared, refusal=answer if isinstance(answer, Outcome) else HAND_BACK)

    def _conclude(
        self,
        run: Run,
        prepared: Prepared,
        answer: Granted | Blocked | Outcome | None,
        result: Result | None,
    ) -> Finished:
        call, failures, keeps_results = prepared.call, self._failures, self._keeps_results
        if run.handler.breaker:
            self._admission.ended(run, result)
        if result is None:
            forks.exit_if_forked(self._fork_depth)  # Decoding is user code too.
            result = Result(prepared.refusal)  # type: ignore[arg-type]
        elif keeps_results and self._admission.is_superseded(call.inputs[0].held):
            # The job's record is its retry's by now, and a success would be final there.
            result = replace(result, ending=CANCELLED)
        elif result.ending is DONE and result.duration is not None:
            self._shutdown.record(run.handler, result.duration)
        has_ended = call.inputs and type(answer) is not Blocked
        conclusions = conclude(call, result, failures, keeps_results) if has_ended else []
        for held, reason in prepared.left_out:
            alone = Call(run.handler, [Input(held)])
            conclusions += conclude(alone, Result(reason), failures, keeps_results)
        if answer is None:
            return Finished(run, conclusions, result.duration)
        if isinstance(answer, Blocked):
            return Finished(run, conclusions, blocked=answer, waiting=[i.held for i in call.inputs])
        releases = None
        if isinstance(answer, Granted) and (permits := prepared.permits):
            releases = permits.releases(answer.done, result, may_roll_back=self._may_roll_back)
        return Finished(run, conclusions, result.duration, releases)

    def _broken(self, run: Run, error: BaseException) -> Finished:
        """The worker stops, and another gets the messages."""
        self._fail(error)
        return Finished(run, [(held, HAND_BACK, NOT_RUN) for held in run.messages])

    def _hand_over(self, finished: Finished) -> None:
        try:
            self._finish(finished)
        except BaseException as error:  # Such as a thread for the next run that cannot be started.
            self._fail(error)


async def _despite_cancels(
    limiter: "Limiter", run: Run, prepared: Prepared
) -> Granted | Blocked | Outcome:
    """A loop that is closing cancels every task. The answer is still awaited, which takes a few
    seconds at most, so that no permit is granted to a run that has gone."""
    assert prepared.permits
    answer = asyncio.wrap_future(io.submit(limiter.acquire(run, prepared.permits)))
    while not answer.done():
        with contextlib.suppress(asyncio.CancelledError):
            await asyncio.wait([answer])
    return answer.result()
