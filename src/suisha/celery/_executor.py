"""Takes one task from its message to its outcome, as Celery's consumer and pool would.

Celery's own `Request` decides when to acknowledge, and tells the result backend, the chord and the
errbacks of a task that expires, runs out of time or loses its process.
"""

import logging
import time
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import celery
from celery import signals
from celery.app import trace
from celery.exceptions import NotRegistered, TimeLimitExceeded, WorkerLostError
from celery.utils.time import rate
from celery.worker import state

from .._core import outcomes
from .._core.errors import ArgumentError, describe
from .._core.outcomes import CANCELLED, DONE, HAND_BACK, Kind, Outcome
from .._core.sqs import TIME_SLACK
from .._worker.call import Call, Result
from .._worker.context import Context
from .._worker.execution.active import ActiveCalls
from .._worker.inflight import RunReport
from .._worker.queue.router import unknown
from .._worker.shutdown import TICK, Shutdown
from . import _chords, _outcomes, _tracing
from ._outcomes import Said
from ._pool import CutOff, Pool, PoolBroken
from ._queues import Queues
from ._rates import LONGEST_IN_A_SLOT, RateLimit
from ._requests import Requests
from ._threads import ThreadPool
from ._tracing import Ending, Order

log = logging.getLogger("celery.worker.strategy")

_LONG_AGO = datetime.fromtimestamp(0, UTC)


class Executor:
    """A `ForeignExecutor`. `consumer` is what signal handlers get as their sender."""

    def __init__(
        self,
        app: Any,
        consumer: Any,
        queues: Queues,
        pool: Pool | ThreadPool,
        now: Callable[[], float],
    ) -> None:
        self._app = app
        self._consumer = consumer
        self._queues = queues
        self._pool = pool
        self._now = now
        self._requests = Requests(app, consumer.hostname, queues.url)
        rates = {name: rate(task.rate_limit) for name, task in app.tasks.items()}
        limits = {} if app.conf.worker_disable_rate_limits else rates
        self._limits = {name: RateLimit(each) for name, each in limits.items() if each}

    def __call__(self, call: Call, active: ActiveCalls, shutdown: Shutdown) -> Result:
        held, run = call.first, _Run(call, self._pool, active, shutdown)
        self._app.set_current()
        is_ready = self._consumer.is_ready
        while not (is_ready.is_set() or is_ready.wait(TICK)):  # `wait` takes a lock.
            if shutdown.stopping:
                return Result(HAND_BACK)
        try:
            request = run.request = self._requests.of(held, run.ack, run.reject)
        except NotRegistered as error:
            return Result(unknown(held, f"No task {error}. Is its module imported?", self._now()))
        except Exception as error:
            return Result(outcomes.dead(ArgumentError(f"It cannot be read. {describe(error)}")))
        try:
            refusal = self._not_now(call, request, shutdown)
        except Exception as error:  # Such as a result backend that is down.
            refusal = _outcomes.again(describe(error), held.delivery.receive_count)
        if refusal:
            return Result(refusal)
        self._announce(request)
        try:
            outcome = run.execute(self._queues)
        finally:
            state.task_ready(request)
            result = active.end(run.context, DONE) if run.context else Result(DONE)
        returned, trace_text = run.ending.returned, getattr(run.ending.info, "traceback", "")
        return Result(
            outcome,
            returned[1] if returned and outcome is DONE and not returned[0] else None,
            began=result.began,
            duration=result.duration,
            report=RunReport(result.began, result.duration, result.progress, trace_text or ""),
        )

    def _not_now(self, call: Call, request: Any, shutdown: Shutdown) -> Outcome | None:
        now = self._now()
        if request.expires and request.expires.timestamp() <= now:
            request.expires = _LONG_AGO  # Celery reads the real clock, and a harness has its own.
            return _revoke(request, outcomes.EXPIRED)
        if call.foreign and call.foreign.is_cancelled:
            return _revoke(request, CANCELLED)
        if request.eta and (wait := request.eta.timestamp() - now) > TIME_SLACK:
            return Outcome(Kind.EARLY, wait)
        if (limit := self._limits.get(request.type)) and (wait := limit.wait(now)):
            if wait > LONGEST_IN_A_SLOT:
                return Outcome(Kind.WAIT, wait)
            time.sleep(min(wait, shutdown.longest_park))
        return None

    def _announce(self, request: Any) -> None:
        if log.isEnabledFor(logging.INFO):
            facts = {"id": request.id, "name": request.name, "eta": request.eta}
            facts |= {"args": request.argsrepr, "kwargs": request.kwargsrepr}
            log.info(trace.LOG_RECEIVED, facts, extra={"data": facts})
        if signals.task_received.receivers:
            signals.task_received.send(sender=self._consumer, request=request)
        state.task_reserved(request)


def _revoke(request: Any, outcome: Outcome) -> Outcome:
    """Celery's own list is left as it was, or a retry by hand would be revoked too."""
    state.revoked.add(request.id)
    try:
        request.revoked()
    finally:
        state.revoked.discard(request.id)
    return outcome


class _Run:
    """One run of a task. To its `Request` it is both the pool and the broker."""

    request: Any

    def __init__(
        self, call: Call, pool: Pool | ThreadPool, active: ActiveCalls, shutdown: Shutdown
    ) -> None:
        self.ending = Ending()
        self.context: Context | None = None
        """It is set once the task has started."""
        self._active = active
        self._call = call
        self._pool = pool
        self._shutdown = shutdown
        self._said: Said | None = None
        self._is_starting = self._was_cut_off = False

    def execute(self, queues: Queues) -> Outcome:
        held, request = self._call.first, self.request
        receives, acks_late = held.delivery.receive_count, request.task.acks_late
        try:
            request.execute_using_pool(self)
        except PoolBroken:
            raise
        except celery.exceptions.TaskRevokedError:
            return outcomes.EXPIRED
        except Exception as fault:
            log.exception("Task %s[%s] could not be started or concluded.", held.name, held.id)
            if not self.context or (acks_late and self.ending.error):
                failed = _outcomes.again(describe(fault), receives)
                return outcomes.dead(fault) if held.is_deleted else failed
        if self._was_cut_off:
            if not self.context:
                return HAND_BACK
            if acks_late:
                return self._for_its_chord(receives) or HAND_BACK
            return outcomes.dead(self.ending.error or WorkerLostError())
        if self.ending.unsent:
            return _outcomes.again(
                f"{self.ending.unsent}, as it sent its retry or next step", receives
            )
        error = self.ending.error
        backoff = (
            queues.backoff(held.queue, request.type, receives) if error and acks_late else None
        )
        outcome = _outcomes.decide(request, error, self._said, receives, backoff)
        if acks_late and (outcome is DONE or outcome.is_handled):
            return self._for_its_chord(receives) or outcome
        return outcome

    def _for_its_chord(self, receives: int) -> Outcome | None:
        try:
            delay = _chords.rerun_delay(self.request, self._shutdown)
        except Exception as error:  # The result backend is down.
            return _outcomes.again(describe(error), receives)
        return _outcomes.again("An unsent body of its chord", receives, delay) if delay else None

    def ack(self, *_: object) -> None:
        self._said = Said.ACK
        if self._is_starting and (foreign := self._call.foreign):
            foreign.delete_now(self._call.first)

    def reject(self, _logger: object, _errors: object, requeue: bool) -> None:
        self._said = Said.REQUEUE if requeue else Said.REJECT

    def apply_async(
        self,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        *,
        accept_callback: Callable[[int, float], None],
        timeout_callback: Callable[[bool, float], None],
        callback: Callable[[Any], None],
        error_callback: Callable[[Any], None],
        soft_timeout: float | None = None,
        timeout: float | None = None,
        **_: object,
    ) -> None:
        """Unlike that of Celery's pools, it returns when the task has ended."""

        def accept(pid: int) -> None:
            self._is_starting = True
            accept_callback(pid, time.monotonic())
            self._is_starting, self.context = False, self._active.begin(self._call)

        order = Order(function, args, self.request.task.acks_late)
        limits = soft_timeout, timeout, lambda: timeout_callback(True, soft_timeout or 0)
        try:
            self.ending = self._pool.run(order, self._shutdown, accept, *limits)
        except TimeLimitExceeded as error:
            self.ending = _tracing.failed_with(error)
            timeout_callback(False, timeout or 0)
            self._signal_timeout(error)
            return
        except CutOff:
            self._was_cut_off = True
        if self._was_cut_off:
            self.ending = _tracing.failed_with(WorkerLostError("A shutdown ended its process."))
            if order.acks_late or not self.context:
                return
        if self.ending.returned:
            callback(self.ending.returned)
        elif self.ending.raised:
            error_callback(self.ending.raised)

    def _signal_timeout(self, error: BaseException) -> None:
        """Before 5.7 Celery sends this from a second callback, which also repeats the errbacks."""
        if celery.version_info < (5, 7):
            request, info = self.request, self.ending.info
            signals.task_failure.send(
                sender=request.task,
                task_id=request.id,
                exception=error,
                args=request.args,
                kwargs=request.kwargs,
                traceback=info.traceback,
                einfo=info,
            )
