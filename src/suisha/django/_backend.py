"""Django's tasks, as jobs that are named by their module paths."""

import importlib
import sys
import threading
import time
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any

from asgiref.sync import sync_to_async
from django.conf import settings
from django.core import checks
from django.utils.module_loading import autodiscover_modules
from msgspec.structs import replace

from .._app import sending
from .._app.app import App
from .._app.job import Job
from .._core import sqs
from .._core.errors import ConfigError
from .._core.records import JobRecord
from .._producer.submission import Submission
from .._wire import envelope
from ._outbox import open_transaction
from ._project import app_at
from ._results import from_record, plain, result_of
from ._running import function_for
from ._tasks import BaseTaskBackend, InvalidTask, base, exceptions, signals

sending.look_past(__file__, base.__file__)

_tasks: dict[str, Any] = {}
"""The tasks, by module path. It is global, since Django makes a backend for each thread."""
_declaring = threading.RLock()


class _Dated(sending.PreparedJob):
    """A prepared job that notes its `created_at`, so a result has the same time after a refresh."""

    def __init__(self, prepared: sending.PreparedJob) -> None:
        self._prepared = prepared

    def _submission(self) -> Submission:
        submission = self._prepared._submission()
        self.created_at = envelope.created_at(submission.message.body)
        return submission


class Backend(BaseTaskBackend):
    """A backend for Django's tasks framework, which runs each task as a Suisha job.

    Name it in the `TASKS` setting, with `"OPTIONS": {"app": "module:name"}`.
    """

    supports_defer = True
    supports_async_task = True

    @cached_property
    def _app(self) -> App:
        """The app. It is loaded only when needed, since declaring a task makes a backend."""
        return app_at(f'TASKS["{self.alias}"]["OPTIONS"]["app"]', self.options.get("app"))

    @property
    def supports_get_result(self) -> bool:
        """Whether results can be read, which is so if the app has a store."""
        return bool(self._app._wiring.settings.store)

    @property
    def _has_outbox(self) -> bool:
        framework = self._app._registry.framework
        return bool(framework and framework.usual_transaction())

    def validate_task(self, task: Any) -> None:
        """Raise `InvalidTask` if this backend cannot run the task, as on a FIFO queue."""
        super().validate_task(task)
        if sqs.is_fifo(task.queue_name):
            raise InvalidTask(
                f"Queue '{task.queue_name}' is FIFO, and a task has no group. Use @app.job."
            )
        _tasks.setdefault(task.module_path, task)

    def enqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """Send the task, and return its `TaskResult` once the broker or the outbox has it."""
        job, given = self._outgoing(task), (plain(args), plain(kwargs))
        if self._has_outbox:
            job = job.using(transaction=open_transaction())
        prepared = _Dated(job.prepare(*given))
        result = result_of(task, job._send(prepared).id, *given, enqueued_at=prepared.created_at)
        signals.task_enqueued.send(type(self), task_result=result)
        return result

    async def aenqueue(self, task: Any, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Any:
        """The async form of `enqueue`."""
        job, given = self._outgoing(task), (plain(args), plain(kwargs))
        if self._has_outbox:
            job = job.using(transaction=await sync_to_async(open_transaction)())
        prepared = _Dated(job.prepare(*given))
        handle = await job._asend(prepared)
        result = result_of(task, handle.id, *given, enqueued_at=prepared.created_at)
        await signals.task_enqueued.asend(type(self), task_result=result)
        return result

    def get_result(self, result_id: str) -> Any:
        """Return the `TaskResult` with this id, or raise `TaskResultDoesNotExist`.

        It raises `NotImplementedError` if the app has no store.
        """
        try:
            self._app._wiring.settings.need_store("A task's result")
        except ConfigError as error:
            raise NotImplementedError(str(error)) from None
        self._app._registry.load()
        record = self._record(str(result_id))
        if not record or record.name not in _tasks:
            raise exceptions.TaskResultDoesNotExist(result_id)
        if record.status == "success" and record.result is None:
            self._job(_tasks[record.name]).handle(record.id).result()  # Raises if it was not kept.
        task = _tasks[record.name].using(backend=self.alias, queue_name=record.queue)
        return from_record(task, record)

    def check(self, **_: object) -> list[checks.CheckMessage]:
        """Return the errors in this backend's options, for Django's system checks."""
        problems = [
            f'Suisha has no option "{name}": only "app".' for name in self.options.keys() - {"app"}
        ]
        try:
            self._app  # noqa: B018
        except ConfigError as error:
            problems.append(str(error))
        return [checks.Error(text, obj=self.alias, id="suisha.E001") for text in problems]

    def _record(self, id: str) -> JobRecord | None:
        """Return a job's record. For a new id, wait up to a second for its producer to write it."""
        for _ in range(10 * envelope.is_recent(id, time.time())):
            if record := self._app.admin.job(id):
                return record
            time.sleep(0.1)
        return self._app.admin.job(id)

    def _discover(self) -> None:
        """Declare a job for every task that a view or a `tasks` module can enqueue.

        That includes other backends' tasks, since `using(backend=...)` can send them here.
        """
        autodiscover_modules("tasks")
        if urls := getattr(settings, "ROOT_URLCONF", None):
            importlib.import_module(urls)
        for module in list(sys.modules.values()):
            for value in list(getattr(module, "__dict__", {}).values()):
                if issubclass(type(value), base.Task):  # isinstance would wake lazy objects.
                    _tasks.setdefault(value.module_path, value)
        for task in list(_tasks.values()):
            self._job(task)

    def _outgoing(self, task: Any) -> Job[..., Any]:
        self.validate_task(task)
        at = task.run_after and task.run_after.astimezone()  # It is naive without USE_TZ.
        return self._job(task).using(queue=task.queue_name, at=at)

    def _job(self, task: Any) -> Job[..., Any]:
        """Return the task's job. It is declared at first use, for all the backend's queues."""
        app, name = self._app, task.module_path
        registry = app._registry
        with _declaring:
            if name not in registry.sendables:
                task = _tasks[name]
                own = [task.queue_name] if task.backend == self.alias else []
                queue, *others = dict.fromkeys([*own, *sorted(self.queues)] or ["default"])
                task = task.using(backend=self.alias, queue_name=queue)
                app.job(name=name, queue=queue)(function_for(task, type(self), registry.retry))
                registry.jobs[name] = replace(registry.jobs[name], other_queues=others)
        job: Job[..., Any] = registry.sendables[name]
        return job
