"""Lists, makes, pauses and runs schedules: those that jobs declare, and those made at run time."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Iterable, Sequence
from datetime import datetime, timedelta, tzinfo
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from .._controls import schedules
from .._controls.schedules import KIND, LAST_RUNS, Stored, stored_in
from .._core import checks
from .._core.checks import Duration
from .._core.cron import Cron
from .._core.errors import BrokerError, ConfigError, EnqueueError, StoreError, SuishaError
from .._core.records import JobRecord, Status
from .._core.specs import HandlerSpec, Plan
from .._stores import entries
from .._stores.entries import bucket_in
from .._stores.protocol import NEVER
from .._wire import envelope
from .._wire.envelope import moment
from .._worker.cron.marks import MARK_LIFE, mark_of
from .._worker.cron.schedules import id_of_tick, message_of_tick, pause_of
from .._worker.services import Services
from .records import Records

MOST_LISTED = 1000
_MAX_NAME = 200
_MISSED_AFTER = 60


class ScheduleRun(Struct, frozen=True, kw_only=True):
    """One job of a schedule."""

    id: str
    status: Status
    created_at: datetime


class ScheduleRecord(Struct, frozen=True, kw_only=True):
    """A schedule, with its last and next ticks."""

    name: str
    """For a schedule that a job declares, the job's name."""
    queue: str
    cron: str
    """It is empty if the schedule has an interval."""
    timezone: str
    last_at: datetime | None
    last_id: str | None
    """The id of the job that was enqueued at `last_at`."""
    next_at: datetime | None
    job: str = ""
    every: timedelta | None = None
    paused: bool = False
    missed_at: datetime | None = None
    """A tick that is over a minute past and has not been enqueued, as when no worker is running."""
    is_unknown: bool = False
    """No worker has ever had this declared schedule, so nothing will enqueue its ticks."""
    runs: list[ScheduleRun] = []
    """The last five that have records, the latest first. A declared one lists any of its job."""


def stored_for(
    prepared: Any,
    cron: str | None,
    every: Duration | None,
    timezone: str | tzinfo | None,
    now: float,
) -> Stored:
    """Checks a schedule. It builds the job's message, and so is not for the I/O thread."""
    if (cron is None) == (every is None) or (every is not None and timezone is not None):
        raise ConfigError("Give a schedule either cron, and perhaps a timezone, or else every.")
    if not hasattr(prepared, "_template"):
        raise ConfigError(f"A schedule takes what job.prepare(...) returns, not {prepared!r:.100}.")
    submission, expires = prepared._template()
    message = submission.message
    stored = Stored(
        submission.job_name,
        submission.queue,
        message.body,
        now,
        group=message.group,
        expires=expires,
    )
    if cron is None:
        seconds = checks.seconds("every", every or 0, least=1)
        return replace(stored, every=seconds, next=now + seconds)
    zone = Cron(cron, timezone).zone
    Cron(cron, str(zone))  # Workers find the zone by its name.
    stored = replace(stored, cron=cron, timezone=str(zone))
    return replace(stored, next=stored.following(now))


class Schedules:
    """Lives on the I/O thread."""

    def __init__(self, plan: Plan, services: Services) -> None:
        assert services.storage
        self._declared = {job.name: job for job in plan.jobs.values() if job.cron}
        self._services, self._storage, self._now = services, services.storage, services.clock.now
        self._records = Records(services.storage, services.clock)

    async def declared(self) -> list[ScheduleRecord]:
        found = await self.declared_without_runs()
        buckets = list(await self._records.sizes((None, None, None))) if found else []
        runs = await asyncio.gather(*[self._runs_of(each.job, buckets) for each in found])
        return [replace(each, runs=some) for each, some in zip(found, runs, strict=True)]

    async def declared_without_runs(self) -> list[ScheduleRecord]:
        jobs, ask = list(self._declared.values()), self._storage.link.ask
        unmoved = [(mark_of(job), 0.0, 0.0, float(MARK_LIFE)) for job in jobs]
        marks = await ask(lambda store: store.advance(unmoved), insist=True)
        pauses = await ask(lambda s: s.read_documents(list(map(pause_of, jobs))), insist=True)
        return [
            self._declared_record(job, mark, bool(pause))
            for job, mark, pause in zip(jobs, marks, pauses, strict=True)
        ]

    async def stored(self, after: str | None, limit: int) -> list[ScheduleRecord]:
        most, ask = checks.count("limit", limit, most=MOST_LISTED), self._storage.link.ask
        start = str(after or "").encode(errors="replace").decode()
        found = await ask(lambda store: store.list_documents(KIND, start, most), insist=True)
        listed = {each.key: stored_in(each.value) for each in found}
        ids = [id for each in listed.values() for id in each.recent]
        jobs = {job.id: job for job in await self._records.jobs(ids)}
        return [
            _stored_record(name, each, _runs(filter(None, map(jobs.get, each.recent))), self._now())
            for name, each in listed.items()
        ]

    async def _runs_of(self, job: str, buckets: Sequence[str]) -> list[ScheduleRun]:
        own = [bucket for bucket in buckets if bucket_in(bucket).name == job]
        found, _ = await self._records.stored_page(own, 0, (NEVER, ""), LAST_RUNS)
        return _runs(await self._records.decoded(found, ()))

    async def save(self, name: str, new: Stored) -> None:
        """Saving the same timing again keeps its next tick, so it is safe to do at every start."""
        if _checked(name) in self._declared:
            raise ConfigError(
                f'"{name}" is a job that declares its own schedule. Use another name.'
            )

        def merged(old: Stored | None) -> Stored:
            if not old:
                return new
            is_same = (old.cron, old.timezone, old.every) == (new.cron, new.timezone, new.every)
            following = old.next if is_same else new.next
            return replace(
                new, next=following, last=old.last, is_paused=old.is_paused, recent=old.recent
            )

        await self._revise(name, merged)

    async def remove(self, name: str) -> bool:
        if name in self._declared:
            raise ConfigError(
                f'"{name}" declares its schedule in code. Remove it there, or pause it.'
            )
        return await self._revise(_checked(name), lambda _: None)

    async def pause(self, name: str, is_paused: bool) -> None:
        """The ticks that pass during a pause are not made up for."""
        if job := self._declared.get(name):
            if not is_paused and await self._storage.document(pause_of(job)):
                await self._skip_ticks(job)
            return await self._storage.update(
                *pause_of(job), lambda _: ("paused" * is_paused, 0, 0)
            )

        def changed(old: Stored | None) -> Stored | None:
            if old and old.is_paused and not is_paused and 0 < old.next <= self._now():
                old = replace(old, next=old.following(self._now()))
            return old and replace(old, is_paused=is_paused)

        if not await self._revise(_checked(name), changed):
            raise self._unknown(name)
        return None

    async def _skip_ticks(self, job: HandlerSpec) -> None:
        """A worker would otherwise make up for the last, if none ran during the pause."""
        assert job.cron
        mark = await self._storage.advance((mark_of(job), 0, 0, MARK_LIFE))
        if mark and (tick := job.cron.latest(mark, self._now())):
            await self._storage.advance((mark_of(job), tick, 0, MARK_LIFE))

    async def run_now(self, name: str) -> str:
        """Returns the job's id. The schedule's own ticks are not affected."""
        services, now = self._services, self._now()
        id = envelope.new_id(now)
        if job := self._declared.get(name):
            address = services.address(job.queue)
            message = message_of_tick(job, address, id, now, now, services.keyring)
        elif found := await self._storage.document((KIND, _checked(name))):
            address = services.address((stored := stored_in(found.value)).queue)
            message = stored.message(id, now, address, now)
        else:
            raise self._unknown(name)
        if isinstance(result := await services.sender.send(address, message), BrokerError):
            raise EnqueueError(
                f'Schedule "{name}" could not be run. {result}', maybe_sent=result.maybe_applied
            )
        with contextlib.suppress(StoreError):  # The job is sent, and would only not be listed.
            if not job:
                await self._revise(name, lambda old: old and old.having_sent(id))
        return id

    async def _revise(self, name: str, change: Callable[[Stored | None], Stored | None]) -> bool:
        """Returns whether there was such a schedule."""
        was_there = False

        def rewrite(value: str) -> tuple[str, float, int] | None:
            nonlocal was_there
            was_there, new = bool(value), change(stored_in(value) if value else None)
            return (entries.dump(new), new.due, 0) if new else ("", 0, 0) if value else None

        await self._storage.update(KIND, name, rewrite)
        return was_there

    def _unknown(self, name: str) -> SuishaError:
        return SuishaError(
            f'There is no schedule "{name}".{checks.did_you_mean(name, self._declared)}'
        )

    def _declared_record(self, job: HandlerSpec, mark: float, is_paused: bool) -> ScheduleRecord:
        """Until its first tick, the mark is only when a worker first saw the schedule."""
        assert job.cron
        has_run, upcoming = mark and job.cron.is_tick(mark), job.cron.next(self._now())
        return ScheduleRecord(
            name=job.name,
            queue=job.queue,
            cron=job.cron.expression,
            timezone=str(job.cron.zone),
            last_at=moment(mark) if has_run else None,
            last_id=id_of_tick(job, self._services.address(job.queue), mark) if has_run else None,
            next_at=moment(upcoming) if upcoming < math.inf and not is_paused else None,
            job=job.name,
            paused=is_paused,
            missed_at=None if is_paused or not mark else _missed(job.cron.next(mark), self._now()),
            is_unknown=not mark,
        )


def _missed(tick: float, now: float) -> datetime | None:
    return moment(tick) if 0 < tick < now - _MISSED_AFTER else None


def _runs(jobs: Iterable[JobRecord]) -> list[ScheduleRun]:
    runs = [ScheduleRun(id=job.id, status=job.status, created_at=job.created_at) for job in jobs]
    return sorted(runs, key=lambda run: run.created_at, reverse=True)


def _stored_record(
    name: str, stored: Stored, runs: list[ScheduleRun], now: float
) -> ScheduleRecord:
    return ScheduleRecord(
        name=name,
        queue=stored.queue,
        cron=stored.cron,
        timezone=stored.timezone,
        last_at=moment(stored.last) if stored.last else None,
        last_id=schedules.id_of_tick(name, stored.last) if stored.last else None,
        next_at=moment(stored.due) if stored.due else None,
        job=stored.job,
        every=timedelta(seconds=stored.every) if stored.every else None,
        paused=stored.is_paused,
        missed_at=_missed(stored.due, now),
        runs=runs,
    )


def _checked(name: str) -> str:
    if (
        isinstance(name, str)
        and 0 < len(name) <= _MAX_NAME
        and name.isprintable()
        and name == name.strip()
    ):
        return name
    raise ConfigError(
        f"{name!r:.100} is not a schedule's name, which is 1 to {_MAX_NAME} printable characters "
        "with no space at either end."
    )
