"""The times kept in the store that tell a removed schedule from one whose workers were stopped.

A worker cannot name a schedule that it lacks. So each worker or drain notes the time both for each
of its scopes and for the schedules that it has, in one atomic call. If a scope's time is later than
a schedule's, then a worker without that schedule wrote it.

Each queue is a scope. The whole app is one too, because a queue has no workers left once its only
job is removed.
"""

from collections.abc import Mapping
from typing import NamedTuple

from ..._core.specs import HandlerSpec, Plan
from ..._stores.storage import Storage, key_of

MARK_LIFE = 5 * 366 * 86_400
_LONGEST_RESTART = 600
"""How long all the workers with a schedule may be stopped during a deploy, while others run."""


def mark_of(job: HandlerSpec) -> str:
    """Returns the key that holds a schedule's last tick, or until then when it was first seen."""
    assert job.cron
    return key_of("cron", job.queue, job.first_name, job.cron.expression, str(job.cron.zone))


class _Scope(NamedTuple):
    key: str
    schedules: list[str]
    """The keys of the schedules that this worker has in the scope."""

    @property
    def alike(self) -> str:
        """The key for the workers that have exactly these schedules in the scope."""
        return key_of("cron-set", self.key, self.schedules)


def _scopes(plan: Plan) -> list[_Scope]:
    """Several apps may share a store, so an app is known by its queues and unscheduled handlers.

    A deploy that changes those starts a new scope. At worst, a missed tick then runs after all.
    """
    served = [(queue, plan.handlers_on(queue.name)) for queue in plan.queues]
    scopes = [
        _Scope(key_of("cron-queue", queue.name), sorted(mark_of(h) for h in handlers if h.cron))
        for queue, handlers in served
    ]
    app = sorted((q.address, h.name) for q, handlers in served for h in handlers if not h.cron)
    if plan.is_whole_app and app:
        schedules = sorted({key for scope in scopes for key in scope.schedules})
        scopes.append(_Scope(key_of("cron-app", app), schedules))
    return scopes


class Marks:
    """Reads and writes one worker's marks. It lives on the I/O thread, and raises `StoreError`.

    | mark | of a scope | of a schedule |
    | seen | any worker last ran | a worker with it last ran |
    | started | a worker last brought other schedules | a worker with it last started |
    | resumed | | it was last put back |
    """

    def __init__(self, plan: Plan, storage: Storage) -> None:
        self._storage = storage
        self._scopes = _scopes(plan)
        handlers = [each for queue in plan.queues for each in plan.handlers_on(queue.name)]
        self._jobs = {mark_of(job): job for job in handlers if job.cron}
        scopes = [key for scope in self._scopes for key in (scope.key, scope.alike)]
        self._seen = [f"{key}:seen" for key in (*scopes, *self._jobs)]
        self._lasting: dict[str, float] = {}

    async def join(self, began: float, now: float) -> dict[str, float]:
        """Returns, by each schedule's key, the time up to which its missed ticks must not run."""
        keys = [*self._seen, *(f"{scope.key}:started" for scope in self._scopes)]
        keys += [key + part for key in self._jobs for part in ("", ":started", ":resumed")]
        marks = await self._advance(dict.fromkeys(keys, 0))
        resumed = {key: marks[f"{key}:resumed"] for key in self._jobs}
        self._lasting = {f"{key}:started": began for key in self._jobs}
        for scope in self._scopes:
            resumed |= {k: began for k in scope.schedules if self._was_removed(k, scope, marks)}
            # A worker that only follows one like itself, as in a restart, is not a new deploy.
            if not 0 < marks[f"{scope.key}:seen"] <= marks[f"{scope.alike}:seen"]:
                self._lasting[f"{scope.key}:started"] = began
        self._lasting |= {f"{key}:resumed": time for key, time in resumed.items()}
        await self.note(now, {})
        return resumed

    async def note(self, now: float, ticks: Mapping[str, float]) -> None:
        """Writes all of this worker's marks each time, in case the store has lost them."""
        await self._advance({**self._lasting, **dict.fromkeys(self._seen, now), **ticks})

    def _was_removed(self, key: str, scope: _Scope, marks: Mapping[str, float]) -> bool:
        """Whether the scope's latest deploy lacked the schedule, and either started after the last
        worker that had it or ran for long after that worker had stopped."""
        cron, seen, started = self._jobs[key].cron, marks[f"{key}:seen"], marks[f"{key}:started"]
        assert cron
        if marks[key] > seen:
            # An earlier version, which notes only ticks, may have run until the next was due.
            started, seen = marks[key], cron.next(marks[key])
        deployed = marks[f"{scope.key}:started"]
        outlasted = marks[f"{scope.key}:seen"] > seen + _LONGEST_RESTART
        return deployed > started and (deployed > seen or outlasted)

    async def _advance(self, floors: Mapping[str, float]) -> dict[str, float]:
        marks = [(key, floor, 0.0, float(MARK_LIFE)) for key, floor in floors.items()]
        values = await self._storage.coordination.ask(lambda store: store.advance(marks))
        return dict(zip(floors, values, strict=True))
