"""What the pages and the API share: the app's admin, and actions that are checked and logged."""

import asyncio
import logging
import time
from collections.abc import Sequence
from typing import Unpack

from msgspec.structs import replace
from starlette.requests import Request

from .._admin.dead_letters.actions import DeadTally
from .._admin.dead_letters.letters import DeadListing, Where
from .._admin.queues import QueueRecord
from .._admin.searching import MOST_SEARCHED, JobSearch
from .._app.app import App
from .._core import io
from .._core.errors import ConfigError, StoreError, SuishaError
from .._core.records import JobRecord, Status
from .._outbox.status import OutboxStatus
from .._telemetry.logs import one_line
from ._depths import Depths
from ._formats import counted
from ._reading import JobFilter, Refused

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
_LISTING_LIFE = 600


class Service:
    """The dashboard's access to one app."""

    def __init__(self, app: App, read_only: bool) -> None:
        self.admin = app.admin
        self.depths = Depths(self.admin)
        self.read_only = read_only
        self._wiring = app._wiring
        self._listings: dict[str, tuple[float, DeadListing]] = {}

    @property
    def has_store(self) -> bool:
        return bool(self._wiring.settings.store)

    @property
    def place(self) -> str:
        """The broker and queue prefix, in words for the page."""
        settings = self._wiring.settings
        return f"{'embedded broker' if settings.folder else 'SQS'} {settings.prefix}".strip()

    def now(self) -> float:
        return self._wiring.clock.now()

    def need_store(self) -> None:
        try:
            self._wiring.settings.need_store("This")
        except ConfigError as error:
            raise Refused(409, str(error)) from None

    def actions_for(self, status: str | None, *, is_job: bool = True) -> list[str]:
        """Return the actions that a status allows. A consumed message is redriven, not retried."""
        fit = [action for action in JOB_ACTIONS if status is None or status in TAKEN_BY[action]]
        return [action for action in fit if is_job or action != "retry"]

    async def outbox(self) -> list[OutboxStatus]:
        return await self.admin.aoutbox() if self._wiring.has_outbox else []

    async def kinds(self) -> set[tuple[str, str]]:
        return await io.arun(self.admin._records.kinds())

    async def job(self, id: str) -> JobRecord:
        if record := await self.admin.ajob(id):
            return record
        raise Refused(404, f"No job {id!r:.100} is in the store. Its record may have expired.")

    async def search(self, wanted: JobFilter, limit: int | None = None) -> JobSearch:
        try:
            which = wanted.which(self.now())
            return await self.admin.asearch(wanted.q, limit=limit or wanted.limit, **which)
        except ConfigError as error:
            raise Refused(400, str(error)) from None

    async def queue(self, name: str) -> QueueRecord:
        for queue in await self.depths.get():
            if queue.name == name:
                return queue
        raise Refused(404, f"This app has no queue {name!r:.100}.")

    async def act_on_jobs(
        self, request: Request, action: str, ids: Sequence[str]
    ) -> dict[str, str]:
        """Apply an action to jobs. Return the reason for each job that was left alone, by id."""
        self.may_act()
        self.need_store()
        if not 0 < len(ids := list(dict.fromkeys(ids))) <= MOST_SEARCHED:
            raise Refused(400, f"Choose from 1 to {MOST_SEARCHED:,} jobs.")
        self._log(request, f"{action} {counted(len(ids), 'job')}: {', '.join(ids[:20])}")
        if action == "retry":
            try:
                return await self.admin.aretry_many(ids)
            finally:  # Their dead letters have gone.
                self._listings.clear()
                self.depths.expire()
        reasons: list[str | None] = []
        for first in range(0, len(ids), _AT_ONCE):
            part = ids[first : first + _AT_ONCE]
            reasons += await asyncio.gather(*[self._act_on_job(action, id) for id in part])
        return {id: reason for id, reason in zip(ids, reasons, strict=True) if reason}

    async def signal(
        self, request: Request, id: str, name: str, value: object, key: str | None
    ) -> None:
        self.may_act()
        self.need_store()
        await self.job(id)
        self._log(request, f'send the signal "{name}" to {id}')
        await self.admin.asignal(id, name, value, id=key)

    async def act_on_schedule(self, request: Request, action: str, name: str) -> str | None:
        """Return the job's id if the action enqueues one."""
        self.may_act()
        self.need_store()
        self._log(request, f'{action} the schedule "{name}"')
        if action == "run":
            return await self.admin.arun_schedule(name)
        await (self.admin.apause_schedule if action == "pause" else self.admin.aresume_schedule)(
            name
        )
        return None

    async def set_paused(self, request: Request, name: str, paused: bool) -> None:
        self.may_act()
        self.need_store()
        await self.queue(name)
        self._log(request, f'{"pause" if paused else "resume"} queue "{name}"')
        await (self.admin.apause if paused else self.admin.aresume)(name)
        self.depths.expire()

    async def read_dead(self, request: Request, name: str, limit: int = 1000) -> DeadListing:
        """List a queue's dead letters. Each has its redacted arguments in place of its body."""
        await self.queue(name)
        self._log(request, f'read the dead letters of "{name}"')
        listing = await io.arun(self.admin.dead(name)._list_in_brief(limit))
        self._listings[name] = time.monotonic() + _LISTING_LIFE, listing
        return listing

    def last_read(self, name: str) -> DeadListing | None:
        """Return the recent listing, if any, so that revisiting it receives no message again."""
        stale_at, listing = self._listings.get(name, (0, None))
        return listing if time.monotonic() < stale_at else None

    async def act_on_dead(
        self, request: Request, action: str, name: str, **where: Unpack[Where]
    ) -> DeadTally:
        self.may_act()
        await self.queue(name)
        ids = list(where.get("ids") or ())
        terms = [f"{key} {value!r}" for key, value in where.items() if value and key != "ids"]
        terms += [f"{counted(len(ids), 'id')}: {', '.join(ids[:20])}"] * bool(ids)
        which = f"the dead letters with {' and '.join(terms)}" if terms else "all dead letters"
        self._log(request, f'{action}, on "{name}", {which}')
        earlier = self._listings.pop(name, None)
        dead = self.admin.dead(name)
        try:
            tally = await (dead.aredrive if action == "redrive" else dead.adelete)(**where)
        finally:
            self.depths.expire()
        if earlier and tally.count == len(ids):
            self._listings[name] = earlier[0], _without(earlier[1], set(ids))
        return tally

    def may_act(self) -> None:
        """Refuse the request if the dashboard is read-only."""
        if self.read_only:
            raise Refused(403, "This dashboard is read-only.")

    async def _act_on_job(self, action: str, id: str) -> str | None:
        try:
            if not await self.admin.ajob(id):
                return f"The store has no record of {id!r:.100}."
            if not await (self.admin.acancel if action == "cancel" else self.admin.adelete)(id):
                return f"Job {id} had finished already."
        except StoreError:
            raise
        except SuishaError as error:
            return str(error)
        return None

    def _log(self, request: Request, what: str) -> None:
        """Log who asked for an action. Call this before the action, which may fail halfway.

        It is logged as a warning, so that it shows even with no logging set up.
        """
        who, where = request.scope["suisha.user"], request.client.host if request.client else "?"
        log.warning("Dashboard: %s", one_line(f"{who} at {where} asked to {what}.", 1000))


def _without(listing: DeadListing, ids: set[str]) -> DeadListing:
    left = [letter for letter in listing.letters if ids.isdisjoint((letter.id, letter.message_id))]
    gone = len(listing.letters) - len(left)
    return replace(listing, letters=left, seen=listing.seen - gone, depth=listing.depth - gone)
