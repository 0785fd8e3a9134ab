"""Runs calls in a pool of spawned processes, for `executor="process"`. `child.py` is their side."""

import contextlib
import math
import multiprocessing
import os
import pickle
import signal
import threading
import time
from typing import Any

from msgspec.structs import replace

from ..._core.errors import JobCancelled, JobTimeout, SuishaError
from ..._core.outcomes import DONE, DUPLICATE, HAND_BACK, Kind
from ..._core.specs import HandlerSpec
from ..._telemetry import formats
from ..._telemetry.logs import log
from ..._wire.encryption import Opened
from ..call import Call, Input, Result
from ..context import Context
from ..shutdown import Shutdown
from . import child, memory
from .active import ActiveCalls

_LOOK_EVERY = 0.05
_LAST_CHANCE = 0.25
"""Seconds after a timeout in which the handler can stop by itself, and so spare its process."""
CANCEL_GRACE = 2
"""Seconds that a cancelled job has to stop by itself, before its process is killed."""
_CLOSING_TIME = 0.8
_RETIRING_TIME = 10
"""Seconds that a process which is being replaced has to close its lifespan."""


class ProcessDied(SuishaError):
    pass


class _ShutDown(Exception):
    """A shutdown has stopped the call, which is no failure of its job."""


class Processes:
    """Each process runs one call at a time, and is used again if it survives and is not spent."""

    def __init__(self) -> None:
        self._idle: list[_Process] = []
        self._lock = threading.Lock()

    def run(self, call: Call, active: ActiveCalls, shutdown: Shutdown) -> Result:
        """Blocks until the call has ended. Its timeout starts once the handler has been loaded."""
        process = context = None
        try:
            process = self._take(shutdown)
            process.load(call.handler, shutdown)
            if shutdown.stopping:  # Loading can take seconds, and the call has not started yet.
                raise _ShutDown
            context = active.begin(call)
            reply = process.run(call, context, shutdown)
        except Exception as error:
            ending = HAND_BACK if isinstance(error, _ShutDown) else error
            return active.end(context, ending) if context else Result(ending)
        finally:
            if process:
                process.retire_if_spent(shutdown)
                with self._lock:
                    self._idle.append(process)
        outcome = replace(reply.outcome, error=_unpickled(reply.error, reply.outcome.reason))
        result = active.end(context, DONE if outcome.kind is Kind.DONE else outcome)
        report = replace(reply.report, began=result.began, duration=result.duration)
        return replace(result, report=report, completed=reply.completed)

    def close(self) -> None:
        """Each process gets a moment to close its lifespan, and is then killed."""
        with self._lock:
            idle, self._idle = self._idle, []
        deadline = time.monotonic() + _CLOSING_TIME
        for each in idle:
            each.ask_to_close()
        for each in idle:
            each.kill(max(deadline - time.monotonic(), 0))

    def _take(self, shutdown: Shutdown) -> "_Process":
        """A spent process ends before another takes its place, so their memory never adds up."""
        while True:
            with self._lock:
                if not self._idle:
                    return _Process()
                if (found := self._idle.pop()).is_usable:
                    return found
            found.see_off(shutdown)


class _Process:
    def __init__(self) -> None:
        spawning = multiprocessing.get_context("spawn")
        self._pipe, theirs = spawning.Pipe()
        far_end, self._lifeline = spawning.Pipe(duplex=False)
        self._process = spawning.Process(target=child.serve, args=(theirs, far_end, formats.chosen))
        self._process.start()
        theirs.close()
        far_end.close()
        self._loaded: set[HandlerSpec] = set()
        self._runs = 0
        self._retired_by = 0.0

    @property
    def is_usable(self) -> bool:
        return not (self._retired_by or self._pipe.closed) and self._process.is_alive()

    def load(self, handler: HandlerSpec, shutdown: Shutdown) -> None:
        """Has the process import the handler and start the lifespan, unless it has done so."""
        if handler not in self._loaded:
            if problem := self._ask(("load", handler.home), handler, shutdown, None):
                self.kill()
                raise SuishaError(problem)
            self._loaded.add(handler)

    def run(self, call: Call, context: Context, shutdown: Shutdown) -> child.Reply:
        request = _request_for(call.handler, call.inputs[0])
        self._runs += 1
        reply: child.Reply = self._ask(("run", request), call.handler, shutdown, context)
        return reply

    def retire_if_spent(self, shutdown: Shutdown) -> None:
        """It does not wait for the process to end, since that would hold up the settling."""
        pid, quota = self._process.pid, shutdown.quota
        if not (quota or shutdown.max_memory) or not pid or self._pipe.closed:
            return
        if excess := memory.excess(pid, shutdown.max_memory):
            log.info("Child process %d %s. Replacing it.", pid, excess)
        if excess or (quota and self._runs >= quota.size):
            self._retired_by = time.monotonic() + _RETIRING_TIME
            self.ask_to_close()

    def see_off(self, shutdown: Shutdown) -> None:
        """Waits for a process that has retired to close its lifespan, and kills what is left."""
        while self._process.is_alive() and time.monotonic() < self._retired_by:
            if shutdown.stopping:
                return self.kill(_CLOSING_TIME)
            self._process.join(_LOOK_EVERY)
        return self.kill()

    def ask_to_close(self) -> None:
        with contextlib.suppress(OSError):
            self._pipe.send(("close",))

    def kill(self, wait: float = 0) -> None:
        """Kills the process, and whatever it has started."""
        self._process.join(wait)
        if self._process.pid and hasattr(os, "killpg") and not self._pipe.closed:
            with contextlib.suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL)
        self._process.kill()
        self._process.join()
        self._pipe.close()
        self._lifeline.close()

    def _ask(
        self, order: object, handler: HandlerSpec, shutdown: Shutdown, context: Context | None
    ) -> Any:
        """Waits for the answer. Meanwhile it passes progress up, and a stop or a cancel down."""
        told: tuple[Any, ...] = ()
        kill_at = math.inf
        try:
            self._pipe.send(order)
            while True:
                if self._pipe.poll(_LOOK_EVERY):
                    kind, content = self._pipe.recv()
                    if kind == "answer":
                        return content
                    if context:
                        context._progress, context._awaited_queue = content
                elif not self._process.is_alive():
                    raise EOFError
                is_cancelled = bool(context and context._is_cancelled)
                if told != (news := ("news", shutdown.stopping, shutdown.cut_off, is_cancelled)):
                    self._pipe.send(told := news)
                if is_cancelled:
                    kill_at = min(kill_at, time.monotonic() + CANCEL_GRACE)
                if time.monotonic() > kill_at:
                    self.kill()
                    raise JobCancelled(f"The process of {handler.name} was killed.")
                self._enforce(handler, shutdown, context._timeout_at if context else None)
        except (EOFError, ConnectionError):
            self.kill(_LOOK_EVERY)
            code = self._process.exitcode or 0
            if shutdown.stopping and -code in (signal.SIGTERM, signal.SIGINT):
                raise _ShutDown from None  # The platform has signalled every process.
            how = f"of {signal.strsignal(-code)}" if code < 0 else f"with status {code}"
            raise ProcessDied(f"The process of {handler.name} died {how}.") from None

    def _enforce(self, handler: HandlerSpec, shutdown: Shutdown, timeout_at: float | None) -> None:
        now = time.monotonic()
        if timeout_at and now > timeout_at + _LAST_CHANCE:
            self.kill()
            raise JobTimeout(f"{handler.name} was killed at its timeout of {handler.timeout:g} s.")
        if shutdown.cut_off and now > shutdown.cut_off:
            self.kill()
            raise _ShutDown


def _request_for(handler: HandlerSpec, message: Input) -> child.Request:
    """Attributes may be a read-only view, which pickle does not take, so they are copied."""
    assert handler.home
    held, records = message.held, list(message.records)
    return child.Request(
        handler.home,
        replace(held.delivery, attributes=dict(held.delivery.attributes)),
        held.content and replace(held.content, attributes=dict(held.content.attributes)),
        held.queue,
        held.attempt,
        held.is_last_attempt,
        [n for n, each in enumerate(records) if each._verdict is DUPLICATE or each in records[:n]],
        held.job.without_keys() if isinstance(held.job, Opened) else None,
    )


def _unpickled(data: bytes, reason: str) -> BaseException | None:
    """Returns the handler's own exception, for hooks, if it survives the trip."""
    with contextlib.suppress(Exception):
        if (error := pickle.loads(data)) is None or isinstance(error, BaseException):
            return error
    return SuishaError(reason)
