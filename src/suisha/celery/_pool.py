"""Runs tasks in child processes, and keeps their time limits. `_forking.py` is the other side."""

import contextlib
import math
import os
import pickle
import select
import signal
import threading
import time
from collections.abc import Callable
from multiprocessing import Pipe, reduction
from typing import Any

from billiard.common import human_status
from celery.exceptions import TimeLimitExceeded, WorkerLostError

from .._core.errors import SuishaError
from .._worker.shutdown import Shutdown
from . import _forking, _tracing
from ._forking import Recipe
from ._tracing import Ending, Order

_LOOK_EVERY = 0.25


class CutOff(Exception):
    """A shutdown has ended the run, or kept it from starting."""


class PoolBroken(SuishaError):
    """No new process can be started, so the worker stops."""


class _Died(Exception):
    pass


class _Child:
    def __init__(self, pid: int, index: int, pipe: Any) -> None:
        self.pid, self.index, self.pipe = pid, index, pipe
        self.is_ready = False
        self._poller = select.poll()
        self._poller.register(pipe, select.POLLIN)

    def has_spoken(self, within: float) -> bool:
        return bool(self._poller.poll(math.ceil(max(within, 0) * 1000)))


class Pool:
    """Each child runs one task at a time. Any thread may call `run`.

    Making one forks the fork server, so do that before starting threads.
    """

    def __init__(self, recipe: Recipe, size: int) -> None:
        self._server, theirs = Pipe()
        self._server_pid = _forking.start_server(recipe, theirs, self._server)
        self._asking = threading.Lock()
        self._free_indexes: list[int] = []
        self._count = 0
        self._idle = [self._fork() for _ in range(size)]

    def run(
        self,
        order: Order,
        shutdown: Shutdown,
        accept: Callable[[int], None],
        soft: float | None,
        hard: float | None,
        on_soft: Callable[[], None],
    ) -> Ending:
        """Calls `accept` once a child is ready for the task, and blocks until that has ended.

        It raises `TimeLimitExceeded` or `CutOff` if it had to kill the child.
        """
        data, child = pickle.dumps(order), self._take(shutdown)
        try:
            accept(child.pid)
            began = time.monotonic()
            soft_at, hard_at = began + (soft or math.inf), began + (hard or math.inf)
            child.pipe.send_bytes(data)
            if not self._wait(child, min(soft_at, hard_at), shutdown) and soft_at < hard_at:
                os.kill(child.pid, _forking.SOFT_LIMIT)
                on_soft()
            if not self._wait(child, hard_at, shutdown):
                raise TimeLimitExceeded(hard)
            answer: tuple[Ending, bool] = child.pipe.recv()
        except (_Died, EOFError, ConnectionError, ProcessLookupError):
            return _tracing.failed_with(self._lost(child, shutdown))
        except BaseException:
            self._replace(child, shutdown, kill=True)
            raise
        ending, is_spent = answer
        if is_spent:
            self._replace(child, shutdown, kill=False)
        else:
            self._idle.append(child)
        return ending

    def close(self) -> None:
        """The children get a few seconds for `worker_process_shutdown`, and are then killed."""
        while self._idle:
            self._idle.pop().pipe.close()
        with self._asking, self._server, contextlib.suppress(OSError):
            self._server.send(("close", 0))
        with contextlib.suppress(ChildProcessError):
            os.waitpid(self._server_pid, 0)

    def _take(self, shutdown: Shutdown) -> _Child:
        while True:
            try:
                child = self._idle.pop(0)
            except IndexError:
                child = self._fork()
            if not child.is_ready:
                return self._once_ready(child, shutdown)
            if not child.has_spoken(0):
                return child
            self._replace(child, shutdown, kill=True)  # It died while it was idle.

    def _once_ready(self, child: _Child, shutdown: Shutdown) -> _Child:
        """`worker_process_init` may take long. That counts toward no time limit."""
        try:
            while not self._wait(child, time.monotonic() + _LOOK_EVERY, shutdown):
                if shutdown.stopping:
                    raise CutOff
            child.is_ready = child.pipe.recv()
        except (_Died, EOFError, ConnectionError):
            raise self._lost(child, shutdown) from None
        except CutOff:
            self._idle.append(child)
            raise
        return child

    def _wait(self, child: _Child, until: float, shutdown: Shutdown) -> bool:
        """Returns whether the child has answered by then."""
        while not child.has_spoken(min(until - time.monotonic(), _LOOK_EVERY)):
            now = time.monotonic()
            if shutdown.cut_off and now > shutdown.cut_off:
                raise CutOff
            # A process that the task has forked can keep the pipe open after the child's death.
            if not self._ask("is alive", child.pid) and not child.has_spoken(0):
                raise _Died
            if now >= until:
                return False
        return True

    def _lost(self, child: _Child, shutdown: Shutdown) -> BaseException:
        status = self._replace(child, shutdown, kill=True)
        if status == -signal.SIGTERM:  # A platform may signal every process at once.
            with contextlib.suppress(TimeoutError):
                shutdown.stopped.result(_LOOK_EVERY)
                raise CutOff
        error: BaseException
        error = WorkerLostError(f"Worker exited prematurely: {human_status(status)}.")
        return error

    def _replace(self, child: _Child, shutdown: Shutdown, *, kill: bool) -> int | None:
        """Returns the exit status of a child that it has killed, or found dead."""
        status: int | None = self._ask("kill", child.pid) if kill else None
        child.pipe.close()
        self._free_indexes.append(child.index)
        with contextlib.suppress(PoolBroken):  # The next task finds that out, before it starts.
            if not shutdown.stopping:
                self._idle.append(self._fork())
        return status

    def _fork(self) -> _Child:
        ours, theirs = Pipe()
        with self._asking, theirs:
            if not self._free_indexes:
                self._free_indexes.append(self._count)
                self._count += 1
            index = self._free_indexes.pop()
            try:
                self._server.send(("fork", index))
                reduction.send_handle(self._server, theirs.fileno(), self._server_pid)
                return _Child(self._server.recv(), index, ours)
            except (EOFError, OSError):
                raise PoolBroken("The process that forks the pool's children has died.") from None

    def _ask(self, question: str, pid: int) -> Any:
        """Returns None if the fork server has died."""
        with self._asking, contextlib.suppress(EOFError, OSError):
            self._server.send((question, pid))
            return self._server.recv()
        return None
