"""The part of `app.admin` that is about schedules."""

from collections.abc import Coroutine
from datetime import tzinfo
from typing import Any

from .._core import io
from .._core.checks import Duration
from .schedules import ScheduleRecord, Schedules, stored_for
from .setup import Setup


class ScheduleActions:
    _setup: Setup

    def schedules(self) -> list[ScheduleRecord]:
        """Returns the schedules that the app's jobs declare, with their last and next ticks."""
        return io.run(self._schedules.declared())

    async def aschedules(self) -> list[ScheduleRecord]:
        """The async form of `schedules`."""
        return await io.arun(self._schedules.declared())

    def stored_schedules(
        self, *, after: str | None = None, limit: int = 100
    ) -> list[ScheduleRecord]:
        """Lists those that `schedule` has made, by name. To page, pass the last name as `after`."""
        return io.run(self._schedules.stored(after, limit))

    async def astored_schedules(
        self, *, after: str | None = None, limit: int = 100
    ) -> list[ScheduleRecord]:
        """The async form of `stored_schedules`."""
        return await io.arun(self._schedules.stored(after, limit))

    def schedule(
        self,
        name: str,
        job: object,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | tzinfo | None = None,
    ) -> None:
        """Has workers enqueue a job from `prepare` by `cron`, or at an interval, from now on.

        It replaces any schedule of that name. It is kept in the store until `unschedule`.
        """
        io.run(self._save(name, job, cron, every, timezone))

    async def aschedule(
        self,
        name: str,
        job: object,
        *,
        cron: str | None = None,
        every: Duration | None = None,
        timezone: str | tzinfo | None = None,
    ) -> None:
        """The async form of `schedule`."""
        await io.arun(self._save(name, job, cron, every, timezone))

    def unschedule(self, name: str) -> bool:
        """Removes a schedule that `schedule` has made. Returns False if there was none."""
        return io.run(self._schedules.remove(name))

    async def aunschedule(self, name: str) -> bool:
        """The async form of `unschedule`."""
        return await io.arun(self._schedules.remove(name))

    def pause_schedule(self, name: str) -> None:
        """Skips a schedule's ticks until it is resumed. A declared one has its job's name."""
        io.run(self._schedules.pause(name, True))

    async def apause_schedule(self, name: str) -> None:
        """The async form of `pause_schedule`."""
        await io.arun(self._schedules.pause(name, True))

    def resume_schedule(self, name: str) -> None:
        """Lets a paused schedule go on from its next tick."""
        io.run(self._schedules.pause(name, False))

    async def aresume_schedule(self, name: str) -> None:
        """The async form of `resume_schedule`."""
        await io.arun(self._schedules.pause(name, False))

    def run_schedule(self, name: str) -> str:
        """Enqueues a schedule's job now, even if it is paused, and returns the job's id."""
        return io.run(self._schedules.run_now(name))

    async def arun_schedule(self, name: str) -> str:
        """The async form of `run_schedule`."""
        return await io.arun(self._schedules.run_now(name))

    @property
    def _schedules(self) -> Schedules:
        plan = self._setup.plan()
        self._setup.storage("This")
        return Schedules(plan, self._setup.services)

    def _save(
        self,
        name: str,
        job: object,
        cron: str | None,
        every: Duration | None,
        timezone: str | tzinfo | None,
    ) -> Coroutine[Any, Any, None]:
        schedules = self._schedules
        return schedules.save(name, stored_for(job, cron, every, timezone, self._setup.clock.now()))
