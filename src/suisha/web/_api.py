"""The JSON API. docs/dashboard.md lists its routes."""

import typing
from typing import Any

from msgspec import Struct
from msgspec.structs import asdict

from .._admin.dead_letters.letters import DeadLetter, Where, kind_of
from .._admin.insight.previews import Action
from .._admin.searching import MOST_SEARCHED
from .._core import io
from . import _charts, _reading
from ._actions import DEAD_ACTIONS, JOB_ACTIONS, SCHEDULE_ACTIONS
from ._pages.figures import ErrorFilter
from ._reading import ChartFilter, JobFilter, Refused, Time
from ._view import View


class _Ids(Struct, forbid_unknown_fields=True):
    ids: list[str]


class _Name(Struct, forbid_unknown_fields=True):
    name: str


class _Page(Struct, forbid_unknown_fields=True):
    after: str | None = None


class _Range(Struct, forbid_unknown_fields=True):
    since: Time | None = None
    until: Time | None = None


class _DeadFilter(Struct, forbid_unknown_fields=True):
    ids: list[str] | None = None
    job: str | None = None
    error: str | None = None
    kind: str | None = None
    all: bool = False


class _Signal(Struct, forbid_unknown_fields=True):
    name: str
    value: Any = None
    id: str | None = None


async def jobs(view: View) -> object:
    wanted = view.query(JobFilter)
    which = wanted.which(view.service.now())
    return await view.admin.asearch(wanted.q, limit=wanted.limit, **which)


async def job(view: View) -> object:
    return await view.service.job(view.request.path_params["id"])


async def why_waiting(view: View) -> object:
    record = await view.service.job(view.request.path_params["id"])
    queue = next((q for q in await view.depths() if q.name == record.queue), None)
    return await io.arun(view.service.waiting.of_job(record.id, queue))


async def preview(view: View) -> object:
    action = typing.cast(Action, _action(view, *JOB_ACTIONS))
    if len(ids := (await _reading.json(view.request, _Ids)).ids) > MOST_SEARCHED:
        raise Refused(400, f"Choose at most {MOST_SEARCHED:,} jobs.")
    return await view.admin.apreview(action, ids)


async def steps(view: View) -> object:
    return await view.admin.asteps((await view.service.job(view.request.path_params["id"])).id)


async def signal(view: View) -> object:
    view.service.may_act()
    sent = await _reading.json(view.request, _Signal)
    await view.actions.signal(view.request.path_params["id"], sent.name, sent.value, sent.id)
    return {"count": 1}


async def counts(view: View) -> object:
    selection = view.query(JobFilter).selection(view.service.now())
    return await io.arun(selection.counts(view.service.records))


async def history(view: View) -> object:
    wanted = view.query(ChartFilter)
    last, step = _reading.one_of(_charts.RANGES, wanted.range)
    return await view.admin.ahistory(last=last, step=step, queue=wanted.queue)


async def figures(view: View) -> object:
    return await view.admin.afigures(**asdict(view.query(_Range)))


async def errors(view: View) -> object:
    last, _ = _reading.one_of(_charts.RANGES, view.query(ErrorFilter).range)
    return await view.admin.aerrors(last=last)


async def workers(view: View) -> object:
    return await view.admin.aworkers()


async def lost_workers(view: View) -> object:
    return await view.admin.alost_workers()


async def outbox(view: View) -> object:
    if not view.service.has_outbox:
        raise Refused(409, "This app has no outbox.")
    found = await view.outbox()
    if outage := view.service.outbox.outage:
        raise Refused(503, f"The outbox cannot be read. {outage.cause}")
    return found


async def schedules(view: View) -> object:
    return await view.admin.aschedules()


async def stored_schedules(view: View) -> object:
    return await view.admin.astored_schedules(after=view.query(_Page).after)


async def on_schedule(view: View) -> object:
    action, name = _action(view, *SCHEDULE_ACTIONS), (await _reading.json(view.request, _Name)).name
    return {"id": await view.actions.on_schedule(action, name)}


async def queues(view: View) -> object:
    found = await view.queues()
    if not found and (outage := view.service.depths.outage):
        raise Refused(503, outage.cause)
    return found


async def on_job(view: View) -> object:
    id, action = view.request.path_params["id"], _action(view, *JOB_ACTIONS)
    view.service.may_act()
    await view.service.job(id)
    for reason in (await view.actions.on_jobs(action, [id])).values():
        raise Refused(409, reason)
    return {"count": 1, "refused": {}}


async def on_jobs(view: View) -> object:
    action, ids = _action(view, *JOB_ACTIONS), (await _reading.json(view.request, _Ids)).ids
    refusals = await view.actions.on_jobs(action, ids)
    return {"count": len(set(ids)) - len(refusals), "refused": refusals}


async def on_queue(view: View) -> object:
    name = view.request.path_params["queue"]
    await view.actions.set_paused(name, _action(view, "pause", "resume") == "pause")
    return next((each for each in await view.queues() if each.name == name), None)


async def on_dead(view: View) -> object:
    name, action = view.request.path_params["queue"], _action(view, "read", *DEAD_ACTIONS)
    if action == "read":
        await view.actions.before_reading_dead(name)
        listing = (await view.service.listings.since(name, view.service.now())).listing
        return asdict(listing) | {"letters": [_shown(each) for each in listing.letters]}
    view.service.may_act()
    wanted = await _reading.json(view.request, _DeadFilter)
    if wanted.all == bool(wanted.ids or wanted.job or wanted.error or wanted.kind):
        raise Refused(400, 'Give "ids", "job", "error" or "kind" for some, or else "all": true.')
    where = Where(ids=wanted.ids, job=wanted.job, error=wanted.error, kind=wanted.kind)
    return await view.actions.on_dead(action, name, **where)


def _shown(letter: DeadLetter) -> dict[str, Any]:
    names = ("id", "name", "consumer", "error", "group", "sent_at")
    facts = {name: getattr(letter, name) for name in names}
    return facts | {"arguments": letter.body, "kind": kind_of(letter)}


def _action(view: View, *known: str) -> str:
    if (action := str(view.request.path_params["action"])) not in known:
        raise Refused(404, f"No action {action!r:.100}. There are: {', '.join(known)}.")
    return action
