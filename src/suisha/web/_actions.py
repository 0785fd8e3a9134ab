"""The actions of the pages and the API. Each is checked, and logged with who asked for it."""

import asyncio
import logging
from collections.abc import Sequence
from typing import Unpack

from starlette.requests import Request

from .._admin.dead_letters.actions import DeadTally
from .._admin.dead_letters.letters import Where
from .._admin.searching import MOST_SEARCHED
from .._core import io
from .._core.errors import StoreError, SuishaError
from .._core.records import Status
from .._telemetry.logs import one_line
from ._formats import counted
from ._reading import Refused
from ._service import Service

log = logging.getLogger("suisha.web")

JOB_ACTIONS = {"retry": "retried", "cancel": "cancelled", "delete": "deleted"}
TAKEN_BY: dict[str, tuple[Status, ...]] = {
    "retry": ("failed", "cancelled"),
    "cancel": ("queued", "scheduled", "processing", "retrying"),
    "delete": ("success", "failed", "cancelled"),
}
DEAD_ACTIONS = {"redrive": "redriven", "delete": "deleted"}
SCHEDULE_ACTIONS = {"run": "enqueued", "pause": "paused", "resume": "resumed"}
_AT_ONCE = 50


class Actions:
    """What one request may do."""

    def __init__(self, service: Service, request: Request) -> None:
        self._service, self._admin, self._request = service, service.admin, request

    async def on_jobs(self, action: str, ids: Sequence[str]) -> dict[str, str]:
        """Returns the reason for each job that was left alone, by id."""
        service = await self._with_store()
        if not 0 < len(ids := list(dict.fromkeys(ids))) <= MOST_SEARCHED:
            raise Refused(400, f"Choose from 1 to {MOST_SEARCHED:,} jobs.")
        if action == "retry":
            await service.reach_broker()
        self._log(f"{action} {counted(len(ids), 'job')}: {', '.join(ids[:20])}")
        if action == "cancel":
            return await self._cancel(ids)
        try:
            if action == "retry":
                return await self._admin.aretry_many(ids)
            return await io.arun(service.records.delete_many(ids))
        finally:
            service.searches.forget()
            if action == "retry":
                self._letters_have_gone()

    async def signal(self, id: str, name: str, value: object, key: str | None) -> None:
        await (await self._with_store()).job(id)
        self._log(f'send the signal "{name}" to {id}')
        await self._admin.asignal(id, name, value, id=key)

    async def on_schedule(self, action: str, name: str) -> str | None:
        """Returns the job's id if the action enqueues one."""
        service, admin = await self._with_store(), self._admin
        if action == "run":
            await service.reach_broker()
        self._log(f'{action} the schedule "{name}"')
        if action == "run":
            return await admin.arun_schedule(name)
        await (admin.apause_schedule if action == "pause" else admin.aresume_schedule)(name)
        return None

    async def set_paused(self, name: str, paused: bool) -> None:
        await (await self._with_store()).check_queue(name)
        self._log(f'{"pause" if paused else "resume"} queue "{name}"')
        await (self._admin.apause if paused else self._admin.aresume)(name)

    async def before_reading_dead(self, name: str) -> None:
        await self._service.check_queue(name)
        await self._service.reach_broker()
        self._log(f'read the dead letters of "{name}"')

    async def on_dead(self, action: str, name: str, **where: Unpack[Where]) -> DeadTally:
        self._service.may_act()
        await self._service.check_queue(name)
        await self._service.reach_broker()
        ids = list(where.get("ids") or ())
        terms = [f"{key} {value!r}" for key, value in where.items() if value and key != "ids"]
        terms += [f"{counted(len(ids), 'id')}: {', '.join(ids[:20])}"] * bool(ids)
        which = f"the dead letters with {' and '.join(terms)}" if terms else "all dead letters"
        self._log(f'{action}, on "{name}", {which}')
        dead = self._admin.dead(name)
        try:
            return await (dead.aredrive if action == "redrive" else dead.adelete)(**where)
        finally:
            self._letters_have_gone()

    async def _with_store(self) -> Service:
        self._service.may_act()
        await self._service.reach_store()
        return self._service

    def _letters_have_gone(self) -> None:
        self._service.listings.forget()
        self._service.depths.expire()

    async def _cancel(self, ids: Sequence[str]) -> dict[str, str]:
        reasons: list[str | None] = []
        for first in range(0, len(ids), _AT_ONCE):
            reasons += await asyncio.gather(*map(self._cancel_one, ids[first : first + _AT_ONCE]))
        return {id: reason for id, reason in zip(ids, reasons, strict=True) if reason}

    async def _cancel_one(self, id: str) -> str | None:
        try:
            if not await self._admin.ajob(id):
                return f"The store has no record of {id!r:.100}."
            return None if await self._admin.acancel(id) else f"Job {id} had finished already."
        except StoreError:
            raise
        except SuishaError as error:
            return str(error)

    def _log(self, what: str) -> None:
        """Call it before the action, which may fail halfway.

        It is logged as a warning, so that it shows even with no logging set up.
        """
        request = self._request
        who, where = request.scope["suisha.user"], request.client.host if request.client else "?"
        log.warning("Dashboard: %s", one_line(f"{who} at {where} asked to {what}.", 1000))


def offered(status: str | None, *, is_job: bool = True) -> list[str]:
    """Returns the actions that a status allows. A consumed message is redriven, not retried."""
    fit = [action for action in JOB_ACTIONS if status is None or status in TAKEN_BY[action]]
    return [action for action in fit if is_job or action != "retry"]
