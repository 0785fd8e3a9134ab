"""Joins a Celery app to a Suisha app: its tasks become handlers, and a worker runs its signals."""

import asyncio
import contextlib
import json
import logging
import threading
from collections.abc import Iterator
from typing import Any

import billiard

from .._app.wiring import Wiring
from .._core import io
from .._core.errors import ConfigError
from .._core.retry import Retry
from .._core.specs import HandlerSpec
from .._core.threads import Threads
from .._wire import kombu
from .._worker.call import Call, Result
from .._worker.execution.active import ActiveCalls
from .._worker.services import Extension, Services
from .._worker.shutdown import Shutdown
from . import _tracing, _worker
from ._executor import Executor
from ._pool import Pool
from ._queues import Queues
from ._threads import ThreadPool
from ._unused import unused
from ._worker import Flags, Worker

log = logging.getLogger("suisha")

_NO_RETRIES = Retry(attempts=1)
_EARLY_ACK = (
    "A task without acks_late is deleted just before it starts, so it is lost if its worker dies "
    "meanwhile. If the tasks are safe to repeat, set task_acks_late=True."
)


def of(wiring: Wiring) -> "CeleryExtension":
    [found] = [each for each in wiring.registry.extensions if isinstance(each, CeleryExtension)]
    return found


class CeleryExtension(Extension):
    def __init__(self, app: Any, wiring: Wiring) -> None:
        self.app = app
        self.flags = Flags()
        self.queues = Queues(app, wiring.registry)
        self._wiring = wiring
        self._queue_names: list[str] = []
        """Every task's handler shares this list, since any task may come on any of the queues."""
        self._executor: Executor | None = None
        self._worker: Worker | None = None
        self._starting: Worker | None = None
        """It has sent `celeryd_init`, and is yet to be started."""
        self._pool: Pool | ThreadPool | None = None
        self._threads = Threads("suisha-celery")
        """One thread sends the worker's signals in order, and another keeps the schedule."""
        self._beat_ended = io.kept()
        self._users = 0
        self._lock = threading.Lock()

    def take(self, flags: Flags, queues: list[str] | None, concurrency: int | None) -> int:
        """Takes the command line's flags, and returns the concurrency to use."""
        self.flags = flags
        self._wiring.registry.load()
        if self._initialised(queues, concurrency).pool_cls == "solo":
            return 1
        return concurrency or self.app.conf.worker_concurrency or billiard.cpu_count()

    def load(self) -> None:
        self.app.loader.init_worker()
        self.app.finalize(auto=True)
        for task in self.app.tasks.values():
            if isinstance(queue := getattr(task, "queue", None), str):
                self.queues.add(queue)
        self._queue_names[:] = self.queues.known() or [self.app.conf.task_default_queue]
        jobs = self._wiring.registry.jobs
        for name in [*self.app.tasks, kombu.OPAQUE]:
            if name in jobs and not jobs[name].executor:
                raise ConfigError(f'A job and a Celery task are both named "{name}". Rename one.')
            if name not in jobs or jobs[name].queue != self._queue_names[0]:
                jobs[name] = self._handler(name)

    def open(self, queues: list[str] | None, concurrency: int | None) -> list[str] | None:
        """Several workers of one process share the first one's pool."""
        wanted = None if queues is None else list(filter(self.queues.is_celerys, queues))
        if wanted == []:
            return queues
        with self._lock:
            names = wanted if self._worker else self._start(wanted, concurrency)
            self._users = self._users + 1 if concurrency else 1
        if concurrency is None and queues is None:  # Lambda pushes whichever queue is mapped.
            return None
        for name in (names := names or list(self.app.amqp.queues.consume_from)):
            self._add_queue(name)
        return list(dict.fromkeys([*(queues or self.queues.handled_by_suisha()), *names]))

    async def serve(self, services: Services, shutdown: Shutdown) -> None:
        if not (worker := self._worker) or worker.concurrency is None:
            return
        self._threads.put(worker.ready)
        shutdown.stopped.add_done_callback(lambda _: self._threads.put(worker.shutting_down))
        if self.flags.beat and (storage := services.storage):
            from ._beat import Beat

            address = self._wiring.address(self._queue_names[0])
            self._beat_ended = ended = io.promise()
            io.offload(
                lambda: io.fulfil(ended, lambda: Beat(self.app, storage, address).run(shutdown))
            )
            await asyncio.wrap_future(ended)

    def close(self) -> None:
        with self._lock:
            self._users = max(self._users - 1, 0)
            if self._users or not (worker := self._worker):
                return
            self._beat_ended.exception()
            self._threads.submit(lambda: None).result()
            self._threads.close()
            if self._pool:
                self._pool.close()
            self._worker = self._pool = self._executor = None
            self.app.amqp.queues._consume_from = None
            worker.shut_down()

    def examine(self) -> list[tuple[str, str, str]]:
        try:
            warnings = list(self._warnings(_worker.pool_of(self.app, self.flags)))
        except ConfigError as error:
            return [("problem", "celery", str(error))]
        found = [("warning", "celery", text) for text in warnings]
        return found or [("ok", "celery", "All that the app uses has its effect here.")]

    @contextlib.contextmanager
    def in_harness(self) -> Iterator[None]:
        from . import _harness

        outside, self._executor = self._executor, None
        try:
            with _harness.diverted(self.app, self._wiring, self._add_queue):
                yield
        finally:
            self._executor = outside

    def _add_queue(self, name: str) -> None:
        self.queues.add(name)
        if name not in self._queue_names:
            self._queue_names.append(name)

    def _initialised(self, queues: list[str] | None, concurrency: int | None) -> Worker:
        if not self._starting:
            self._starting = Worker(self.app, self.flags, concurrency)
            self._starting.initialise(queues)
        return self._starting

    def _start(self, wanted: list[str] | None, concurrency: int | None) -> list[str]:
        """Returns the queues to serve, to which a signal handler may have added."""
        worker, self._starting = self._initialised(wanted, concurrency), None
        worker.concurrency = concurrency
        settings = self._wiring.settings  # This refuses another broker, before anything starts.
        if self.flags.beat:
            from ._beat import check

            settings.need_store("--beat")
            check(self.app)
        worker.set_up(wanted)
        names = list(self.app.amqp.queues.consume_from)
        if concurrency:
            self.queues.check_predefined(names)
        self._pool = pool = worker.start_pool(not self.queues.handled_by_suisha())
        self._worker = worker
        worker.catch_signals()
        now = self._wiring.clock.now
        self._executor = Executor(self.app, worker, self.queues, pool, now)
        self._announce(worker)
        if concurrency:
            self.queues.create_missing(names)  # After the fork, so that no child has its sockets.
        else:
            worker.ready()
        return names

    def _announce(self, worker: Worker) -> None:
        names = sorted(name for name in self.app.tasks if not name.startswith("celery."))
        pool = {"prefork": "processes"}.get(worker.pool_cls, worker.pool_cls)
        log.info("Celery app %s, pool %s. Tasks: %s", self.app.main, pool, ", ".join(names))
        for text in self._warnings(worker.pool_cls):
            log.warning("%s", text)
        if self.app.conf.beat_schedule and not self.flags.beat:
            log.info("This worker does not keep beat_schedule. Add --beat, or run `celery beat`.")

    def _warnings(self, pool: str) -> Iterator[str]:
        for what, reason in unused(self.app, pool, bool(self.flags.max_tasks_per_child)):
            yield f"{what} has no effect here. {reason}"
        if pool == "solo":
            yield "The solo pool is not on the main thread. If that matters, use -P processes."
        own = [task for name, task in self.app.tasks.items() if not name.startswith("celery.")]
        if not all(task.acks_late for task in own):
            yield _EARLY_ACK
        for name in dict.fromkeys(self.queues.handled_by_suisha()):
            if name in self._queue_names:
                yield (
                    f"Queue \"{name}\" is both Celery's and Suisha's. Celery's own worker deletes "
                    "a message that is not a task, so give the others a queue of their own."
                )

    def _handler(self, name: str) -> HandlerSpec:
        return HandlerSpec(
            name=name,
            queue=self._queue_names[0],
            other_queues=self._queue_names,
            is_async=False,
            retry=_NO_RETRIES,
            timeout=None,
            bind=lambda *_: (),
            write_result=lambda shown: (json.dumps(shown), None),
            executor=self._execute,
        )

    def _execute(self, call: Call, active: ActiveCalls, shutdown: Shutdown) -> Result:
        if self._wiring.diversion:
            self._executor = self._executor or self._executor_for_harness()
        assert self._executor
        return self._executor(call, active, shutdown)

    def _executor_for_harness(self) -> Executor:
        """A harness sends no worker signal, since those would close the test's connections."""
        worker = Worker(self.app, Flags(pool="threads"), 1)
        _tracing.prepare(self.app, worker.hostname)
        worker.is_ready.set()
        return Executor(self.app, worker, self.queues, ThreadPool(), self._wiring.clock.now)
