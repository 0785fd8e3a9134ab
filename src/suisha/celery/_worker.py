"""Starts and stops as Celery's worker does: its signals, its logging and its pool."""

import faulthandler
import logging
import os
import signal
import sys
import threading
from typing import Any

from celery import _state, signals
from celery.app import trace
from celery.platforms import check_privileges
from celery.utils.log import mlevel
from celery.utils.nodenames import default_nodename
from msgspec import Struct

from .._core.errors import ConfigError
from .._telemetry import formats
from . import _publishing, _tracing
from ._forking import Recipe
from ._pool import Pool
from ._threads import SoloPool, ThreadPool

_POOLS = {"prefork": "prefork", "processes": "prefork", "threads": "threads", "solo": "solo"}
_POOL_MODULES = {"prefork": "prefork", "thread": "threads", "solo": "solo"}


class Flags(Struct, frozen=True):
    """What the command line has said. Each one overrules the app's setting."""

    pool: str | None = None
    beat: bool = False
    loglevel: str | None = None
    max_tasks_per_child: int | None = None
    owns_process: bool = False


def pool_of(app: Any, flags: Flags) -> str:
    """Returns the pool's name as Celery spells it."""
    chosen = flags.pool or app.conf.worker_pool or "prefork"
    path = chosen if isinstance(chosen, str) else f"{chosen.__module__}:"
    module = path.removeprefix("celery.concurrency.").partition(":")[0]
    if not (name := _POOLS.get(path) or _POOL_MODULES.get(module)):
        raise ConfigError(
            f'The pool "{module}" is not supported. For tasks that wait on I/O, use --pool threads '
            "with a high --concurrency. For all others, use --pool processes."
        )
    if name == "prefork" and not hasattr(os, "fork"):
        raise ConfigError("This system cannot fork a process. Use --pool threads.")
    return name


class Worker:
    """It is what signal handlers get in place of Celery's worker, and of its consumer."""

    logfile = None

    def __init__(self, app: Any, flags: Flags, concurrency: int | None) -> None:
        self.app = app
        self.hostname: str = default_nodename(None)
        self.concurrency = concurrency
        self.loglevel = mlevel(flags.loglevel or logging.WARNING)
        self.pool_cls = pool_of(app, flags)
        self.pid = os.getpid()
        self.consumer = self.controller = self
        self.options: dict[str, Any] = {}
        self.is_ready = threading.Event()
        """No task starts until the handlers of `worker_ready` have ended."""
        self._flags = flags
        self._streams = sys.stdout, sys.stderr

    def initialise(self, queues: list[str] | None) -> None:
        """Sends `celeryd_init`, whose handlers may still change any setting."""
        app = self.app
        self.options = {"queues": queues, "hostname": self.hostname, "loglevel": self.loglevel}
        self.options |= {"concurrency": self.concurrency, "beat": self._flags.beat}
        self.options |= {"pool": self.pool_cls, "pool_cls": self.pool_cls, "logfile": None}
        trace.setup_worker_optimizations(app, self.hostname)
        signals.celeryd_init.send(self.hostname, instance=self, conf=app.conf, options=self.options)
        self.pool_cls = pool_of(app, self._flags)

    def set_up(self, queues: list[str] | None) -> None:
        """Chooses the queues and sets logging up, with the signals that Celery sends meanwhile."""
        app = self.app
        check_privileges(app.conf.accept_content)
        try:
            app.amqp.queues.select(queues)
        except KeyError as error:
            raise ConfigError(
                f"Queue {error} is not in task_queues, and task_create_missing_queues is off."
            ) from None
        signals.worker_init.send(sender=self)
        formats.withdraw()
        has_own_logging = app.log.setup(self.loglevel, hostname=self.hostname)
        formats.show_logs(logging.getLogger("celery.task"))
        signals.celeryd_after_setup.send(self.hostname, instance=self, conf=app.conf)
        self._streams = sys.stdout, sys.stderr
        if app.conf.worker_redirect_stdouts and not has_own_logging:
            app.log.redirect_stdouts(app.conf.worker_redirect_stdouts_level)

    def start_pool(self, runs_only_tasks: bool) -> Pool | ThreadPool:
        app, conf = self.app, self.app.conf
        _publishing.watch(app)
        _tracing.prepare(app, self.hostname)
        if self.pool_cls != "prefork":
            # This makes `get()` raise in the whole process, so not where other code may call it.
            if self._flags.owns_process and runs_only_tasks:
                _state._set_task_join_will_block(True)
            # Celery makes this on first use, and two threads that do so at once can raise.
            _ = app.producer_pool
            return SoloPool() if self.pool_cls == "solo" else ThreadPool()
        most_tasks = self._flags.max_tasks_per_child or conf.worker_max_tasks_per_child
        recipe = Recipe(app, self.hostname, most_tasks, conf.worker_max_memory_per_child)
        try:
            return Pool(recipe, self.concurrency or 0)
        finally:
            sys.stdout, sys.stderr = self._streams  # Only the children run tasks.

    def catch_signals(self) -> None:
        """Celery's worker survives these, so they must not end one that has tasks running."""
        if self._flags.owns_process and hasattr(signal, "SIGHUP"):
            faulthandler.register(signal.SIGUSR1, file=2)
            for number in (signal.SIGHUP, signal.SIGQUIT):
                if signal.getsignal(number) is signal.SIG_DFL:
                    signal.signal(number, lambda *_: signal.raise_signal(signal.SIGTERM))

    def ready(self) -> None:
        try:
            signals.worker_ready.send(sender=self)
        finally:
            self.is_ready.set()

    def shutting_down(self) -> None:
        signals.worker_shutting_down.send(self.hostname, sig="SIGTERM", how="Warm", exitcode=0)

    def shut_down(self) -> None:
        self.app.loader.shutdown_worker()
        signals.worker_shutdown.send(sender=self)
        sys.stdout, sys.stderr = self._streams
