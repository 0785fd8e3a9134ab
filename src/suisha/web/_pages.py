"""The pages that show things and change nothing."""

import asyncio
import os
from collections.abc import Coroutine, Sequence
from typing import Any, TypeVar

from msgspec import Struct
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response

from .._admin.dead_letters import letters
from .._admin.queues import QueueRecord, dead_count
from .._admin.serving import LATELY
from .._core.errors import BrokerError, StoreError
from .._stores import entries
from . import _attention, _charts, _reading, _writing
from ._reading import JobFilter
from ._service import Service

T = TypeVar("T")

_SCHEDULES_SHOWN = 50


class ChartFilter(Struct, forbid_unknown_fields=True):
    range: str = "hour"
    queue: str | None = None


class Page(Struct, forbid_unknown_fields=True):
    after: str | None = None


class View:
    """Gathers the data for one page. What cannot be read is left out, and a banner says why."""

    def __init__(self, service: Service, request: Request) -> None:
        self.service = service
        self.request = request
        self._outages: dict[str, str] = {}

    async def stored(self, reading: Coroutine[Any, Any, T]) -> T | None:
        """Await a reading from the store. Return None if there is no store, or it is down."""
        try:
            if self.service.has_store:
                return await reading
            reading.close()
        except StoreError as error:
            self._outages["The store is down. Work goes on, but its records are missing."] = str(
                error
            )
        return None

    async def queues(self) -> list[QueueRecord]:
        try:
            return await self.service.depths.get()
        except BrokerError as error:
            self._outages["The broker cannot be read."] = str(error)
            return []

    async def waits(self, queues: Sequence[QueueRecord]) -> dict[str, float]:
        """Return the mean waiting time of each queue that has finished runs lately."""
        history = self.service.admin.ahistory
        readings = [self.stored(history(last=LATELY, queue=queue.name)) for queue in queues]
        means = {
            queue.name: _charts.mean(points, [point.waiting_time for point in points])
            for queue, points in zip(queues, await asyncio.gather(*readings), strict=True)
            if points
        }
        return {name: mean for name, mean in means.items() if mean is not None}

    def show(self, template: str, /, **facts: Any) -> Response:
        return _writing.page(
            self.request, template, service=self.service, outages=self._outages, **facts
        )


async def overview(view: View) -> Response:
    admin, wanted = view.service.admin, _reading.query(view.request, ChartFilter)
    last, step = _reading.one_of(_charts.RANGES, wanted.range)
    outbox, counts, points, workers, (queues, waits) = await asyncio.gather(
        view.service.outbox(),
        view.stored(admin.acounts(queue=wanted.queue)),
        view.stored(admin.ahistory(last=last, step=step, queue=wanted.queue)),
        view.stored(admin.aworkers()),
        _queues_and_waits(view),
    )
    if wanted.queue and queues and not any((counts or {}).values()):
        await view.service.queue(wanted.queue)
    return view.show(
        "overview",
        wanted=wanted,
        ranges=_charts.RANGES,
        counts=counts,
        charts=points and _charts.of(points),
        queues=queues,
        waits=waits,
        alerts=[
            *_attention.outbox_alerts(outbox),
            *_attention.alerts(queues, view.service.depths.growing, workers, waits),
        ],
    )


async def jobs(view: View) -> Response:
    service, wanted = view.service, _reading.query(view.request, JobFilter)
    exact, found, counts, kinds = await asyncio.gather(
        view.stored(service.admin.ajob(wanted.q)),
        view.stored(service.search(wanted)),
        view.stored(service.admin.acounts(queue=wanted.queue, name=wanted.name)),
        view.stored(service.kinds()),
    )
    if exact:
        return RedirectResponse(_writing.link(view.request, f"/jobs/{exact.id}"), 303)
    return view.show(
        "jobs",
        wanted=wanted,
        found=found,
        counts=counts,
        queues=sorted({queue for queue, _ in kinds or ()} | {wanted.queue or ""} - {""}),
        names=sorted(({name for _, name in kinds or ()} | {wanted.name or ""}) - {""}),
        spans=_reading.SPANS,
    )


async def job(view: View) -> Response:
    record = await view.stored(view.service.job(view.request.path_params["id"]))
    is_workflow = record and record.is_workflow
    steps = (
        await view.stored(view.service.admin.asteps(record.id)) if record and is_workflow else None
    )
    return view.show("job", job=record, steps=steps or [], key=os.urandom(12).hex(), limits=entries)


async def queues(view: View) -> Response:
    found, waits = await _queues_and_waits(view)
    return view.show("queues", queues=found, waits=waits)


async def dead(view: View) -> Response:
    found = await view.queues()
    return view.show("dead", queues=found, depths={q.name: dead_count(q, found) for q in found})


async def dead_of_queue(view: View) -> Response:
    queue = await view.service.queue(view.request.path_params["queue"])
    listing = view.service.last_read(queue.name) if "read" in view.request.query_params else None
    groups = letters.by_kind(listing.letters) if listing else []
    depth = letters.live_count(listing) if listing else dead_count(queue, await view.queues())
    return view.show("dead_of_queue", queue=queue, listing=listing, groups=groups, depth=depth)


async def workers(view: View) -> Response:
    return view.show("workers", workers=await view.stored(view.service.admin.aworkers()))


async def schedules(view: View) -> Response:
    admin, after = view.service.admin, _reading.query(view.request, Page).after
    declared = [] if after else await view.stored(admin.aschedules())
    stored = await view.stored(admin.astored_schedules(after=after, limit=_SCHEDULES_SHOWN))
    found = None if declared is None or stored is None else declared + stored
    lasts = await asyncio.gather(*[view.stored(admin.ajob(s.last_id or "")) for s in found or ()])
    following = stored[-1].name if stored and len(stored) == _SCHEDULES_SHOWN else None
    return view.show("schedules", schedules=found, lasts=lasts, following=following)


async def _queues_and_waits(view: View) -> tuple[list[QueueRecord], dict[str, float]]:
    found = await view.queues()
    return found, await view.waits(found)
