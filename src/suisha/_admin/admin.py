"""`app.admin`: the two doors to what an operator can do."""

import typing
from collections.abc import Coroutine
from datetime import datetime
from typing import Any

from .._core import checks, io
from .._core.errors import ConfigError
from .._core.records import HistoryPoint, JobRecord, Status, WorkerRecord
from .._stores import entries, history
from .._stores.storage import Storage
from . import doctor, infra, queues, retrying
from .dead import DeadLetters
from .doctor import Finding
from .queues import QueueRecord
from .records import Records
from .setup import Setup

_LARGEST_PAGE = 1000
_MOST_POINTS = 20_000


class Admin:
    """Whatever an operator can do. What is about single jobs, workers or pauses needs a store."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._clock = setup.clock

    def job(self, id: str) -> JobRecord | None:
        """None if the store has not heard of it, or has let it expire."""
        return io.run(self._records.job(str(id)))

    async def ajob(self, id: str) -> JobRecord | None:
        return await io.arun(self._records.job(str(id)))

    def jobs(
        self,
        *,
        status: Status | None = None,
        queue: str | None = None,
        name: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> list[JobRecord]:
        """By their last change, newest first. For the next page, pass the last one's `cursor`."""
        return io.run(self._jobs(status, queue, name, since, until, after, limit))

    async def ajobs(
        self,
        *,
        status: Status | None = None,
        queue: str | None = None,
        name: str | None = None,
        since: datetime | None = None,
        until: datetime | None = None,
        after: str | None = None,
        limit: int = 50,
    ) -> list[JobRecord]:
        return await io.arun(self._jobs(status, queue, name, since, until, after, limit))

    def counts(self, *, queue: str | None = None, name: str | None = None) -> dict[Status, int]:
        """Of the records that are kept."""
        return io.run(self._records.counts(queue, name))

    async def acounts(
        self, *, queue: str | None = None, name: str | None = None
    ) -> dict[Status, int]:
        return await io.arun(self._records.counts(queue, name))

    def history(
        self, *, last: checks.Duration = 3600, step: checks.Duration = 60, queue: str | None = None
    ) -> list[HistoryPoint]:
        """Oldest first, by the minute or by the hour. Eight days are kept."""
        return io.run(self._history(last, step, queue))

    async def ahistory(
        self, *, last: checks.Duration = 3600, step: checks.Duration = 60, queue: str | None = None
    ) -> list[HistoryPoint]:
        return await io.arun(self._history(last, step, queue))

    def workers(self) -> list[WorkerRecord]:
        """Those that have been heard from in the last ten seconds."""
        return io.run(self._records.workers())

    async def aworkers(self) -> list[WorkerRecord]:
        return await io.arun(self._records.workers())

    def cancel(self, id: str) -> bool:
        """False if it had finished already."""
        return io.run(self._records.cancel(str(id)))

    async def acancel(self, id: str) -> bool:
        return await io.arun(self._records.cancel(str(id)))

    def pause(self, queue: str) -> None:
        """Have every worker and stream stop taking its messages. What is running finishes."""
        io.run(self._records.pause(checks.queue_name(queue), paused=True))

    async def apause(self, queue: str) -> None:
        await io.arun(self._records.pause(checks.queue_name(queue), paused=True))

    def resume(self, queue: str) -> None:
        io.run(self._records.pause(checks.queue_name(queue), paused=False))

    async def aresume(self, queue: str) -> None:
        await io.arun(self._records.pause(checks.queue_name(queue), paused=False))

    def is_paused(self, queue: str) -> bool:
        return io.run(self._records.is_paused(queue))

    async def ais_paused(self, queue: str) -> bool:
        return await io.arun(self._records.is_paused(queue))

    def retry(self, id: str) -> None:
        """Run a failed or cancelled job again. A later redrive of its dead letter will not."""
        dead = self.dead(io.run(retrying.queue_of(self._records, id)))
        io.run(retrying.retry(id, self._records, self._storage(), dead))

    async def aretry(self, id: str) -> None:
        dead = self.dead(await io.arun(retrying.queue_of(self._records, id)))
        await io.arun(retrying.retry(id, self._records, self._storage(), dead))

    def dead(self, queue: str) -> DeadLetters:
        """The dead letters that came from that queue."""
        return DeadLetters(self._setup, queue)

    def queues(self) -> list[QueueRecord]:
        """The app's, or all of the broker's if the app names none."""
        return io.run(self._queues())

    async def aqueues(self) -> list[QueueRecord]:
        return await io.arun(self._queues())

    def purge(self, queue: str) -> None:
        io.run(self._purge(queue))

    async def apurge(self, queue: str) -> None:
        await io.arun(self._purge(queue))

    def doctor(self) -> list[Finding]:
        return io.run(doctor.examine(self._setup.plan(), self._setup.services))

    async def adoctor(self) -> list[Finding]:
        return await io.arun(doctor.examine(self._setup.plan(), self._setup.services))

    def cloudformation(self) -> dict[str, Any]:
        """A template of the app's queues, their dead-letter queues, and an alarm for each."""
        return infra.cloudformation(self._setup.plan())

    def iam_policy(self) -> dict[str, Any]:
        """The least that the app's producers and workers need."""
        return infra.iam(self._setup.plan(), self._setup.payloads)

    def _queues(self) -> Coroutine[Any, Any, list[QueueRecord]]:
        return queues.survey(self._setup.plan().queues, self._setup.prefix, self._setup.services)

    def _purge(self, queue: str) -> Coroutine[Any, Any, None]:
        [found] = self._setup.plan([queue]).queues
        return self._setup.services.broker.purge(found.address)

    def _storage(self) -> Storage:
        return self._setup.storage("This")

    @property
    def _records(self) -> Records:
        return Records(self._storage(), self._clock)

    def _jobs(
        self,
        status: str | None,
        queue: str | None,
        name: str | None,
        since: datetime | None,
        until: datetime | None,
        after: str | None,
        limit: int,
    ) -> Coroutine[Any, Any, list[JobRecord]]:
        if status is not None and status not in (known := typing.get_args(Status)):
            raise ConfigError(f"No status {status!r}. There are: {', '.join(known)}.")
        bounds = [(entries.microseconds(checks.moment("until", until)), "")] if until else []
        if after is not None:
            time, _, id = str(after).partition(":")
            if not (time.isascii() and time.isdecimal() and len(time) <= 16):
                raise ConfigError(f"after={after!r:.100} is not the cursor of a record.")
            bounds.append((int(time), id))
        return self._records.jobs(
            (status, queue, name),
            checks.moment("since", since) if since else None,
            min(bounds, default=None),
            checks.count("limit", limit, most=_LARGEST_PAGE),
        )

    def _history(
        self, last: checks.Duration, step: checks.Duration, queue: str | None
    ) -> Coroutine[Any, Any, list[HistoryPoint]]:
        if (seconds := checks.seconds("step", step)) not in history.STEPS:
            raise ConfigError(f"step={step!r} must be a minute or an hour.")
        span = checks.seconds("last", last, least=seconds, most=seconds * _MOST_POINTS)
        storage, now = self._storage(), self._clock.now()

        async def read() -> list[HistoryPoint]:
            await storage.journal.flush()
            return await history.read(storage.link, now - span + seconds, now, int(seconds), queue)

        return read()
