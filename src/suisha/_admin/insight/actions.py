"""The part of `app.admin` that explains: figures, errors, causes of waits, and previews."""

import contextlib
import typing
from collections.abc import Coroutine, Iterable
from datetime import datetime
from typing import Any

from ..._core import checks, io
from ..._core.errors import ConfigError, StoreError
from ..._core.records import Cause, ErrorGroup, JobFigures, WorkerRecord
from ..._core.specs import Plan, QueueSpec
from ..._stores.statistics import errors, figures
from .. import queues
from ..queues import QueueRecord
from ..records import Records
from ..setup import Setup
from . import lost
from .previews import Action, Preview, Previews
from .waiting import Waiting

_USUAL_SPAN = 3600


class InsightActions:
    _setup: Setup

    def figures(
        self, *, since: datetime | None = None, until: datetime | None = None
    ) -> list[JobFigures]:
        """Returns runs, failures and times for each job's name, by default of the last hour.

        Both times are rounded down to the minute, or to the hour if over three hours ago.
        """
        return io.run(self._figures(since, until))

    async def afigures(
        self, *, since: datetime | None = None, until: datetime | None = None
    ) -> list[JobFigures]:
        """The async form of `figures`."""
        return await io.arun(self._figures(since, until))

    def errors(self, *, last: checks.Duration = _USUAL_SPAN) -> list[ErrorGroup]:
        """Returns the hundred commonest kinds of error, across all jobs, the commonest first."""
        return io.run(self._errors(last))

    async def aerrors(self, *, last: checks.Duration = _USUAL_SPAN) -> list[ErrorGroup]:
        """The async form of `errors`."""
        return await io.arun(self._errors(last))

    def why_waiting(self, id: str) -> list[Cause]:
        """Returns what keeps a job from starting. One that is running or has ended has nothing."""
        return io.run(self._why_waiting(self._plan_with_store(), str(id)))

    async def awhy_waiting(self, id: str) -> list[Cause]:
        """The async form of `why_waiting`."""
        return await io.arun(self._why_waiting(self._plan_with_store(), str(id)))

    def preview(self, action: Action, ids: Iterable[str]) -> list[Preview]:
        """Says what `retry`, `cancel` or `delete` would do to each job, and changes nothing."""
        return io.run(self._preview(action, ids))

    async def apreview(self, action: Action, ids: Iterable[str]) -> list[Preview]:
        """The async form of `preview`."""
        return await io.arun(self._preview(action, ids))

    def lost_workers(self) -> list[WorkerRecord]:
        """Lists the workers that fell silent in the last day, as each last reported itself."""
        return io.run(lost.workers(self._setup.storage("This"), self._setup.clock.now()))

    async def alost_workers(self) -> list[WorkerRecord]:
        """The async form of `lost_workers`."""
        return await io.arun(lost.workers(self._setup.storage("This"), self._setup.clock.now()))

    def _plan_with_store(self) -> Plan:
        self._setup.storage("This")
        return self._setup.plan()

    async def _survey(self, plan: Plan) -> list[QueueRecord]:
        """While the store is down, it gives what the broker knows, and the last known pauses."""
        services = self._setup.services
        found, _ = await queues.count(plan, self._setup.prefix, services)
        with contextlib.suppress(StoreError):
            if services.storage:
                return await Waiting(plan, services).of_queues(found)
        return found

    async def _why_waiting(self, plan: Plan, id: str) -> list[Cause]:
        services = self._setup.services
        if not (job := await Records(self._setup.storage("This"), services.clock).job(id)):
            return []
        own = [each for each in plan.queues if each.name == job.queue] or [
            QueueSpec(name=job.queue, address=services.address(job.queue))
        ]
        counted, _ = await queues.count(Plan(queues=own, retry=plan.retry), "", services)
        return await Waiting(plan, services).of_job(id, counted[0])

    def _preview(self, action: Action, ids: Iterable[str]) -> Coroutine[Any, Any, list[Preview]]:
        if action not in (known := typing.get_args(Action)):
            raise ConfigError(f"No action {action!r:.100}. There are: {', '.join(known)}.")
        distinct = list(dict.fromkeys(map(str, checks.names("ids", ids))))
        return Previews(self._plan_with_store(), self._setup.services).of(action, distinct)

    def _figures(
        self, since: datetime | None, until: datetime | None
    ) -> Coroutine[Any, Any, list[JobFigures]]:
        storage, now = self._setup.storage("This"), self._setup.clock.now()
        end = None if until is None else checks.moment("until", until)
        start = (end or now) - _USUAL_SPAN if since is None else checks.moment("since", since)

        async def read() -> list[JobFigures]:
            await storage.statistics.flush()
            return await figures.read(storage.records, start, end, now)

        return read()

    def _errors(self, last: checks.Duration) -> Coroutine[Any, Any, list[ErrorGroup]]:
        storage, now = self._setup.storage("This"), self._setup.clock.now()
        since = now - checks.seconds("last", last)

        async def read() -> list[ErrorGroup]:
            await storage.statistics.flush()
            return await errors.read(storage.link, since, now)

        return read()
