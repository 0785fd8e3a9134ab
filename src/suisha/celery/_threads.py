"""The pools that run a task in the worker's own process. They have no time limits."""

import os
from collections.abc import Callable
from functools import partial

from celery import signals
from celery.exceptions import WorkerLostError

from .._core import forks
from .._core.errors import describe
from .._core.threads import Threads
from . import _tracing
from ._tracing import Ending, Order


class ThreadPool:
    """Runs each task on the thread of its slot."""

    def run(
        self, order: Order, _shutdown: object, accept: Callable[[int], None], *_: object
    ) -> Ending:
        accept(os.getpid())
        return self._trace(order)

    def close(self) -> None:
        pass

    def _trace(self, order: Order) -> Ending:
        depth = forks.depth
        try:
            ending = _tracing.run(order)
        except BaseException as error:
            forks.exit_if_forked(depth, error)
            lost = WorkerLostError(describe(error))
            lost.__cause__ = error
            return _tracing.failed_with(lost)
        forks.exit_if_forked(depth)
        return ending


class SoloPool(ThreadPool):
    """Runs every task on the one thread that has had `worker_process_init`."""

    def __init__(self) -> None:
        self._thread = Threads("suisha-solo")
        self._thread.put(lambda: signals.worker_process_init.send(sender=None))

    def close(self) -> None:
        self._thread.close()

    def _trace(self, order: Order) -> Ending:
        return self._thread.submit(partial(super()._trace, order)).result()
