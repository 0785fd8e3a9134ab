"""`app.admin`, which offers each operator's action as a sync and an async method."""

from collections.abc import Coroutine, Iterable
from datetime import datetime
from typing import Any, Unpack

from .._core import checks, io
from .._core.errors import ConfigError, SuishaError
from .._core.outage import log
from .._core.records import HistoryPoint, JobRecord, Status, StepRecord, WorkerRecord
from .._outbox.status import OutboxStatus
from .._stores.protocol import FOR_EVER
from .._stores.statistics import history
from .._stores.storage import Storage
from .._workflows.values import Signal
from . import doctor, purging, retrying, rotation, workflows
from .dead_letters.actions import DeadLetters
from .doctor import Finding
from .infra import cloudformation, policy, resources, terraform
from .insight.actions import InsightActions
from .queues import QueueRecord
from .records import Records
from .schedule_actions import ScheduleActions
from .searching import JobSearch, Narrowing, Selection, Which
from .setup import Setup
from .workflows import Workflows

_MOST_POINTS = 20_000


class Admin(InsightActions, ScheduleActions):
    """Inspects and controls an app. Methods about single jobs, workers or pauses need a store."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._clock = setup.clock

    def job(self, id: str) -> JobRecord | None:
        """Returns a job's record, or None if the store never had one or it has expired."""
        return io.run(self._records.job(str(id)))

    async def ajob(self, id: str) -> JobRecord | None:
        """The async form of `job`."""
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
        """Lists records by last change, newest first. To page, pass the last `cursor` as
        `after`."""
        selection = Selection("", status, queue, name, since, until, after)
        return io.run(selection.search(self._records, limit)).jobs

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
        """The async form of `jobs`."""
        selection = Selection("", status, queue, name, since, until, after)
        return (await io.arun(selection.search(self._records, limit))).jobs

    def search(
        self, text: str, *, limit: int = 50, whole: bool = False, **which: Unpack[Which]
    ) -> JobSearch:
        """Finds text in the id, arguments or errors of the 5,000 newest that `jobs` would give.

        With `whole`, it goes on until it has found `limit` or seen them all. It also takes the
        filters `error`, a kind from `errors`, and `parent`, a workflow's id.
        """
        return io.run(Selection(text, **which).search(self._records, limit, whole=whole))

    async def asearch(
        self, text: str, *, limit: int = 50, whole: bool = False, **which: Unpack[Which]
    ) -> JobSearch:
        """The async form of `search`."""
        return await io.arun(Selection(text, **which).search(self._records, limit, whole=whole))

    def counts(
        self,
        *,
        queue: str | None = None,
        name: str | None = None,
        text: str = "",
        **others: Unpack[Narrowing],
    ) -> dict[Status, int]:
        """Counts the records that the store still has, by status. It takes the filters of `search`.

        With `text`, `error` or `parent`, it reads every record that the other filters select.
        """
        return io.run(Selection(text, None, queue, name, **others).counts(self._records))

    async def acounts(
        self,
        *,
        queue: str | None = None,
        name: str | None = None,
        text: str = "",
        **others: Unpack[Narrowing],
    ) -> dict[Status, int]:
        """The async form of `counts`."""
        return await io.arun(Selection(text, None, queue, name, **others).counts(self._records))

    def history(
        self, *, last: checks.Duration = 3600, step: checks.Duration = 60, queue: str | None = None
    ) -> list[HistoryPoint]:
        """Returns totals by the minute or by the hour, oldest first. Eight days are kept."""
        return io.run(self._history(last, step, queue))

    async def ahistory(
        self, *, last: checks.Duration = 3600, step: checks.Duration = 60, queue: str | None = None
    ) -> list[HistoryPoint]:
        """The async form of `history`."""
        return await io.arun(self._history(last, step, queue))

    def workers(self) -> list[WorkerRecord]:
        """Lists the workers that have sent a heartbeat in the last ten seconds."""
        return io.run(self._records.workers())

    async def aworkers(self) -> list[WorkerRecord]:
        """The async form of `workers`."""
        return await io.arun(self._records.workers())

    def cancel(self, id: str) -> bool:
        """Cancels a job. Returns False if it had already finished."""
        return io.run(self._cancel(str(id)))

    async def acancel(self, id: str) -> bool:
        """The async form of `cancel`."""
        return await io.arun(self._cancel(str(id)))

    def steps(self, id: str) -> list[StepRecord]:
        """Lists a workflow's steps so far. One that has not run, or has expired, has none."""
        return io.run(self._workflows.steps(str(id)))

    async def asteps(self, id: str) -> list[StepRecord]:
        """The async form of `steps`."""
        return await io.arun(self._workflows.steps(str(id)))

    def signal(
        self,
        workflow: str,
        signal: Signal[Any] | str,
        value: Any = None,
        /,
        *,
        id: str | None = None,
    ) -> None:
        """Sends a signal to the workflow that has that id. A repeat of the same `id` is dropped.

        Give a `Signal` and its value, or a signal's name and plain JSON data.
        """
        io.run(self._signal(str(workflow), signal, value, id))

    async def asignal(
        self,
        workflow: str,
        signal: Signal[Any] | str,
        value: Any = None,
        /,
        *,
        id: str | None = None,
    ) -> None:
        """The async form of `signal`."""
        await io.arun(await io.offload(lambda: self._signal(str(workflow), signal, value, id)))

    def delete(self, id: str) -> bool:
        """Deletes a finished job's record, but not its dead letter. Returns False if it had
        none."""
        return io.run(self._records.delete(str(id)))

    async def adelete(self, id: str) -> bool:
        """The async form of `delete`."""
        return await io.arun(self._records.delete(str(id)))

    def pause(self, queue: str, *, duration: checks.Duration | None = None) -> None:
        """Have every worker and stream stop taking its messages. What is running finishes.

        With a `duration`, the queue resumes by itself after that.
        """
        io.run(self._pause(queue, duration))

    async def apause(self, queue: str, *, duration: checks.Duration | None = None) -> None:
        """The async form of `pause`."""
        await io.arun(self._pause(queue, duration))

    def resume(self, queue: str) -> None:
        """Lets workers take messages from a paused queue again."""
        io.run(self._records.pause(self._setup.queue_name(queue), 0))

    async def aresume(self, queue: str) -> None:
        """The async form of `resume`."""
        await io.arun(self._records.pause(self._setup.queue_name(queue), 0))

    def is_paused(self, queue: str) -> bool:
        """Returns whether the queue is paused."""
        return io.run(self._records.is_paused(queue))

    async def ais_paused(self, queue: str) -> bool:
        """The async form of `is_paused`."""
        return await io.arun(self._records.is_paused(queue))

    def retry(self, id: str) -> None:
        """Run a failed or cancelled job again, and delete its dead letter."""
        for why in self.retry_many([id]).values():
            raise SuishaError(why)

    async def aretry(self, id: str) -> None:
        """The async form of `retry`."""
        for why in (await self.aretry_many([id])).values():
            raise SuishaError(why)

    def retry_many(self, ids: Iterable[str]) -> dict[str, str]:
        """Retries several jobs. Returns, by id, the reason for each job that was not retried."""
        return io.run(self._retry(ids))

    async def aretry_many(self, ids: Iterable[str]) -> dict[str, str]:
        """The async form of `retry_many`."""
        return await io.arun(self._retry(ids))

    def dead(self, queue: str) -> DeadLetters:
        """Gives access to the dead letters that came from that queue."""
        return DeadLetters(self._setup, queue)

    def queues(self) -> list[QueueRecord]:
        """Lists the app's queues with their counts, or all of the broker's if the app names
        none."""
        return io.run(self._survey(self._setup.plan()))

    async def aqueues(self) -> list[QueueRecord]:
        """The async form of `queues`."""
        return await io.arun(self._survey(self._setup.plan()))

    def purge(self, queue: str) -> None:
        """Deletes a queue's messages, marks its waiting jobs as cancelled, and frees their keys.

        A job whose message survives, for example because a worker had received it, still runs. If
        the store is down, the messages are still deleted, and a warning is logged.
        """
        _warn_of(io.run(self._purge(queue)))

    async def apurge(self, queue: str) -> None:
        """The async form of `purge`."""
        _warn_of(await io.arun(self._purge(queue)))

    def outbox(self) -> list[OutboxStatus]:
        """Returns what waits in the outbox, for each of the app's databases."""
        return self._setup.outbox("admin.outbox").status()

    async def aoutbox(self) -> list[OutboxStatus]:
        """The async form of `outbox`."""
        return await io.offload(self._setup.outbox("admin.outbox").status)

    def reencrypt(self) -> int:
        """Encrypts schedules and unfinished workflows with the first key. Returns how many it saw.

        Afterwards the store keeps nothing for good that needs an older key.
        """
        return io.run(self._reencrypt())

    async def areencrypt(self) -> int:
        """The async form of `reencrypt`."""
        return await io.arun(self._reencrypt())

    def doctor(self) -> list[Finding]:
        """Checks the broker, the queues and the store, and returns what it found."""
        return io.run(doctor.examine(self._setup.plan(), self._setup.services))

    async def adoctor(self) -> list[Finding]:
        """The async form of `doctor`."""
        return await io.arun(doctor.examine(self._setup.plan(), self._setup.services))

    def cloudformation(self) -> dict[str, Any]:
        """A template of the app's queues, their dead-letter queues, alarms and payload bucket."""
        return cloudformation.template(resources.needed_by(self._setup))

    def terraform(self) -> str:
        """What `cloudformation` returns, as the text of a Terraform module."""
        return terraform.module(resources.needed_by(self._setup))

    def iam_policy(self, *, protect: bool = False) -> dict[str, Any]:
        """Returns the smallest policy that the app's producers and workers need.

        It asks SQS, if it can, where each queue's dead letters go. `protect` adds what
        `suisha worker --protect` needs.
        """
        return policy.iam(self._setup, protect=protect)

    def _pause(self, queue: str, duration: checks.Duration | None) -> Coroutine[Any, Any, None]:
        seconds = (
            FOR_EVER if duration is None else checks.seconds("duration", duration, least=0.001)
        )
        return self._records.pause(self._setup.queue_name(queue), seconds)

    def _reencrypt(self) -> Coroutine[Any, Any, int]:
        self._setup.plan()
        self._setup.storage("reencrypt")
        return rotation.reencrypt(self._setup.services)

    def _purge(self, queue: str) -> Coroutine[Any, Any, purging.Purged]:
        [found] = self._setup.plan([queue]).queues
        return purging.purge(found, self._setup.services)

    def _storage(self) -> Storage:
        return self._setup.storage("This")

    @property
    def _records(self) -> Records:
        return Records(self._storage(), self._clock)

    @property
    def _workflows(self) -> Workflows:
        self._storage()
        return Workflows(self._setup.services)

    def _cancel(self, id: str) -> Coroutine[Any, Any, bool]:
        records, flows = self._records, self._workflows

        async def cancel() -> bool:
            return await (flows if await flows.is_one(id) else records).cancel(id)

        return cancel()

    def _signal(
        self, id: str, signal: Signal[Any] | str, value: Any, key: str | None
    ) -> Coroutine[Any, Any, None]:
        flows, key = self._workflows, workflows.checked_key(key)
        if isinstance(signal, Signal):
            return flows.signal(
                id, signal.name, signal._write(value, id, self._setup.own_types), key
            )
        self._setup.plan()  # The app's modules declare its signals.
        saved = workflows.by_name(
            signal, value, id, self._setup.own_types, lambda: io.run(flows.awaited_signal(id))
        )
        return flows.signal(id, signal, saved, key)

    def _retry(self, ids: Iterable[str]) -> Coroutine[Any, Any, dict[str, str]]:
        self._setup.plan()  # The app's modules are imported here, in the caller's thread.
        distinct = list(dict.fromkeys(map(str, checks.names("ids", ids))))
        return retrying.retry(distinct, self._setup, self._storage(), self._records)

    def _history(
        self, last: checks.Duration, step: checks.Duration, queue: str | None
    ) -> Coroutine[Any, Any, list[HistoryPoint]]:
        if (seconds := checks.seconds("step", step)) not in history.STEPS:
            raise ConfigError(f"step={step!r} must be a minute or an hour.")
        span = checks.seconds("last", last, least=seconds, most=seconds * _MOST_POINTS)
        storage, now = self._storage(), self._clock.now()

        async def read() -> list[HistoryPoint]:
            await storage.journal.flush()
            return await history.read(
                storage.records, now - span + seconds, now, int(seconds), queue
            )

        return read()


def _warn_of(purged: purging.Purged) -> None:
    if purged.trouble:
        log.warning("%s", purged.trouble)
