"""The JSON API. docs/dashboard.md lists its routes."""

from typing import Any

from msgspec import Struct
from msgspec.structs import asdict
from starlette.requests import Request

from .._admin.dead_letters.letters import DeadLetter, Where, kind_of
from . import _charts, _reading
from ._pages import ChartFilter, Page
from ._reading import JobFilter, Refused
from ._service import DEAD_ACTIONS, JOB_ACTIONS, SCHEDULE_ACTIONS, Service


class _Ids(Struct, forbid_unknown_fields=True):
    ids: list[str]


class _Name(Struct, forbid_unknown_fields=True):
    name: str


class _CountFilter(Struct, forbid_unknown_fields=True):
    queue: str | None = None
    name: str | None = None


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


async def jobs(service: Service, request: Request) -> object:
    return await service.search(_reading.query(request, JobFilter))


async def job(service: Service, request: Request) -> object:
    return await service.job(request.path_params["id"])


async def steps(service: Service, request: Request) -> object:
    return await service.admin.asteps((await service.job(request.path_params["id"])).id)


async def signal(service: Service, request: Request) -> object:
    service.may_act()
    sent = await _reading.json(request, _Signal)
    await service.signal(request, request.path_params["id"], sent.name, sent.value, sent.id)
    return {"count": 1}


async def counts(service: Service, request: Request) -> object:
    wanted = _reading.query(request, _CountFilter)
    return await service.admin.acounts(queue=wanted.queue, name=wanted.name)


async def history(service: Service, request: Request) -> object:
    wanted = _reading.query(request, ChartFilter)
    last, step = _reading.one_of(_charts.RANGES, wanted.range)
    return await service.admin.ahistory(last=last, step=step, queue=wanted.queue)


async def workers(service: Service, request: Request) -> object:
    return await service.admin.aworkers()


async def schedules(service: Service, request: Request) -> object:
    return await service.admin.aschedules()


async def stored_schedules(service: Service, request: Request) -> object:
    return await service.admin.astored_schedules(after=_reading.query(request, Page).after)


async def on_schedule(service: Service, request: Request) -> object:
    action, name = _action(request, *SCHEDULE_ACTIONS), (await _reading.json(request, _Name)).name
    return {"id": await service.act_on_schedule(request, action, name)}


async def queues(service: Service, request: Request) -> object:
    return await service.depths.get()


async def on_job(service: Service, request: Request) -> object:
    id, action = request.path_params["id"], _action(request, *JOB_ACTIONS)
    service.may_act()
    await service.job(id)
    for reason in (await service.act_on_jobs(request, action, [id])).values():
        raise Refused(409, reason)
    return {"count": 1, "refused": {}}


async def on_jobs(service: Service, request: Request) -> object:
    action, ids = _action(request, *JOB_ACTIONS), (await _reading.json(request, _Ids)).ids
    refusals = await service.act_on_jobs(request, action, ids)
    return {"count": len(set(ids)) - len(refusals), "refused": refusals}


async def on_queue(service: Service, request: Request) -> object:
    name = request.path_params["queue"]
    await service.set_paused(request, name, _action(request, "pause", "resume") == "pause")
    return await service.queue(name)


async def on_dead(service: Service, request: Request) -> object:
    name, action = request.path_params["queue"], _action(request, "read", *DEAD_ACTIONS)
    if action == "read":
        listing = await service.read_dead(request, name)
        return asdict(listing) | {"letters": [_shown(each) for each in listing.letters]}
    service.may_act()
    wanted = await _reading.json(request, _DeadFilter)
    if wanted.all == bool(wanted.ids or wanted.job or wanted.error or wanted.kind):
        raise Refused(400, 'Give "ids", "job", "error" or "kind" for some, or else "all": true.')
    where = Where(ids=wanted.ids, job=wanted.job, error=wanted.error, kind=wanted.kind)
    return await service.act_on_dead(request, action, name, **where)


def _shown(letter: DeadLetter) -> dict[str, Any]:
    facts = {name: getattr(letter, name) for name in ("id", "name", "error", "group", "sent_at")}
    return facts | {"arguments": letter.body, "kind": kind_of(letter)}


def _action(request: Request, *known: str) -> str:
    if (action := str(request.path_params["action"])) not in known:
        raise Refused(404, f"No action {action!r:.100}. There are: {', '.join(known)}.")
    return action
