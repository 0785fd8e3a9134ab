"""The child process of `executor="process"`. It runs the calls that come down its pipe."""

import contextlib
import importlib
import os
import pickle
import signal
import sys
import threading
import time
import traceback
from collections import Counter
from collections.abc import Iterator, Sequence
from multiprocessing.connection import Connection
from typing import NamedTuple

from msgspec.structs import replace

from ..._core import io
from ..._core.errors import describe
from ..._core.outcomes import Outcome
from ..._core.specs import HOMES, HandlerSpec, Home, Plan, Wrapper
from ..._core.sqs import Delivery
from ..._telemetry import formats
from ..._wire import envelope
from ..._wire.content import Content
from ..call import Call, Input, Result
from ..inflight import InFlight, RunReport
from ..shutdown import Shutdown
from . import decoding, outcomes, reports
from .active import ActiveCalls
from .failures import RecentFailures
from .lifespan import StandingHost
from .runner import Runner

_LOOK_EVERY = 0.05


class Request(NamedTuple):
    """One message to run, as the worker sends it."""

    home: Home
    delivery: Delivery
    content: Content | None
    queue: str
    attempt: int
    is_last_attempt: bool | None
    skipped: Sequence[int]
    """The positions of the records that `once` has dropped."""
    decrypted: envelope.Envelope | None
    """The job, if its body is encrypted. A child is given no key."""


class Reply(NamedTuple):
    """How it ended. The error travels apart, because it may not survive pickling."""

    outcome: Outcome
    error: bytes
    report: RunReport
    completed: Sequence[bool]


def serve(pipe: Connection, lifeline: Connection, log_format: str) -> None:
    """It leaves the worker's process group, so only the worker decides what a signal means."""
    if sys.platform != "win32":
        os.setsid()
        _die_with_worker(lifeline)
    formats.chosen = log_format
    try:
        _Child(pipe).serve()
    finally:  # Also when the worker has gone, whatever a handler is doing.
        sys.stdout.flush()
        if sys.platform != "win32":
            os.killpg(0, signal.SIGKILL)
        os._exit(0)


def _die_with_worker(lifeline: Connection) -> None:
    """When the worker's end closes, Linux kills this whole group, even if a job holds the GIL."""
    if sys.platform == "linux":
        import fcntl

        fcntl.fcntl(lifeline, fcntl.F_SETOWN, -os.getpid())
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


class _Child:
    """The main thread listens to the pipe, and handlers run on another thread or on the loop."""

    def __init__(self, pipe: Connection) -> None:
        self._pipe = pipe
        self._sending = threading.Lock()
        self._shutdown = Shutdown(0)
        self._failures = RecentFailures()
        self._handlers: dict[Home, HandlerSpec] = {}
        self._active: ActiveCalls | None = None
        self._is_busy = self._is_cancelled = False

    def serve(self) -> None:
        shown = None
        while True:
            if self._pipe.poll(_LOOK_EVERY if self._is_busy else None):
                kind, *details = self._pipe.recv()
                if kind == "close":
                    return self._close()
                {"load": self._load, "run": self._start, "news": self._hear}[kind](*details)  # type: ignore[operator]
            for activity in self._active.snapshot() if self._active else ():
                if self._is_cancelled and self._active:
                    self._active.cancel(activity.call)
                if shown != (now := (activity.progress, activity.awaited_queue)):
                    self._send("progress", shown := now)

    def _load(self, home: Home) -> None:
        try:
            if home.set_up:
                home.set_up()
            for module in (*home.modules, home.module):
                if module != "__main__":  # That one, multiprocessing has imported already.
                    importlib.import_module(module)
            if home.key not in HOMES:
                raise LookupError(f"importing {home.module} does not declare it")
            self._handlers[home], plan, self._services = HOMES[home.key].find(home)
            if self._active is None:
                self._open(plan, _middleware_like(home, plan))
        except Exception as error:
            self._send("answer", f"A new process could not load the handler. {describe(error)}")
        else:
            self._send("answer", None)

    def _open(self, plan: Plan, wrappers: list[Wrapper]) -> None:
        """Starts the lifespan. The worker calls the `processing` hook, so the child does not."""
        formats.show_logs()
        self._standing_host = StandingHost(plan.lifespan, self._services.events, None)
        self._host = host = self._standing_host.open().result()
        self._active = ActiveCalls(host.loop, host.state, self._shutdown, time.time, lambda _: None)
        self._runner = Runner(wrappers, host.loop, self._active, self._shutdown)
        self._may_roll_back = not all(wrapper.is_own for wrapper in wrappers)

    def _start(self, request: Request) -> None:
        self._is_busy, self._is_cancelled = True, False
        if self._handlers[request.home].is_async:
            io.submit(self._on_loop(request), self._host.loop)
        else:
            self._host.threads.put(lambda: self._on_thread(request))

    def _on_thread(self, request: Request) -> None:
        with _fatal():
            call, refusal = _call_of(self._handlers[request.home], request)
            self._reply(call, refusal or self._runner.run(call))

    async def _on_loop(self, request: Request) -> None:
        with _fatal():
            call, refusal = _call_of(self._handlers[request.home], request)
            self._reply(call, refusal or await self._runner.arun(call))

    def _hear(self, stopping: bool, cut_off: float | None, is_cancelled: bool) -> None:
        self._shutdown.stopping, self._shutdown.deadline = stopping, cut_off
        self._is_cancelled = is_cancelled

    def _reply(self, call: Call, result: Result) -> None:
        keeps = self._services.wants_results
        [(_, outcome, report)] = reports.conclude(call, result, self._failures, keeps_results=keeps)
        said = [record._verdict for record in call.inputs[0].records]
        completed, error = outcomes.completed(result, said, may_roll_back=self._may_roll_back), b""
        with contextlib.suppress(Exception):
            error = pickle.dumps(outcome.error)
        self._is_busy = False
        self._send("answer", Reply(replace(outcome, error=None), error, report, completed))

    def _close(self) -> None:
        if self._active:
            self._standing_host.close().result()
            io.run(self._services.flush())

    def _send(self, kind: str, content: object) -> None:
        with self._sending:
            self._pipe.send((kind, content))


def _call_of(handler: HandlerSpec, request: Request) -> tuple[Call, Result | None]:
    """The worker has decoded it once already. If that fails here, a result comes with the call."""
    held = InFlight(request.delivery, request.queue, 0, 0, content=request.content, handler=handler)
    held.attempt, held.is_last_attempt = request.attempt, request.is_last_attempt
    try:
        if not handler.consuming:
            held.job = request.decrypted or envelope.read(held.open().body)
            return decoding.job_call(handler, held), None
        if type(records := decoding.records_of(held)) is not list:
            return Call(handler, [Input(held)]), Result(records)  # type: ignore[arg-type]
        wanted = [record for n, record in enumerate(records) if n not in request.skipped]
        return decoding.consumer_call(handler, [Input(held, wanted)]), None
    except BaseException as error:
        return Call(handler, [Input(held)]), Result(error)


def _middleware_like(home: Home, plan: Plan) -> list[Wrapper]:
    """Returns the middleware in the worker's order, which can differ from that of our imports."""
    found = [each.name for each in (*plan.middleware, plan.lifespan) if each]
    for name in Counter(home.wrappers) - Counter(found):
        raise LookupError(
            f"its middleware or lifespan {name} is declared where no import reaches it. Declare it "
            'at the top level of a module, outside `if __name__ == "__main__"`.'
        )
    place = {name: position for position, name in enumerate(home.wrappers)}
    shared = (each for each in plan.middleware if each.name in place)
    ordered = iter(sorted(shared, key=lambda each: place[each.name]))
    return [next(ordered) if each.name in place else each for each in plan.middleware]


@contextlib.contextmanager
def _fatal() -> Iterator[None]:
    """A fault of our own ends the process. The worker sees that, and fails that one attempt."""
    try:
        yield
    except BaseException:
        traceback.print_exc()
        os._exit(1)
