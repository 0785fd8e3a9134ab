"""The overview, and the pages of queues, workers and the outbox."""

import asyncio

from starlette.responses import Response

from ..._admin.queues import QueueRecord
from ..._admin.serving import LATELY
from ..._core import io
from ..._stores.statistics import history
from .. import _attention, _charts, _reading
from .._reading import ChartFilter
from .._view import View


async def overview(view: View) -> Response:
    service, admin, wanted = view.service, view.admin, view.query(ChartFilter)
    last, step = _reading.one_of(_charts.RANGES, wanted.range)

    async def schedules() -> list[_attention.Alert]:
        found = await io.arun(admin._schedules.declared_without_runs())
        return list(_attention.of_schedules(found))

    outbox, (queues, waits), (counts, points, workers, lost, errors, missed) = await asyncio.gather(
        view.outbox(),
        _queues_and_waits(view),
        asyncio.gather(
            view.stored(admin.acounts(queue=wanted.queue)),
            view.stored(admin.ahistory(last=last, step=step, queue=wanted.queue)),
            view.stored(admin.aworkers()),
            view.stored(admin.alost_workers()),
            view.stored(admin.aerrors(last=LATELY)),
            view.stored(schedules()),
        ),
    )
    if wanted.queue and queues and not any((counts or {}).values()):
        await service.check_queue(wanted.queue)
    readable = [] if service.depths.outage else queues
    alerts = [
        *_attention.of_errors(errors or ()),
        *_attention.of_outbox(outbox),
        *_attention.of_queues(readable, service.depths.growing, workers, waits),
        *_attention.of_lost(lost or (), service.now()),
        *(missed or ()),
    ]
    return view.show(
        "overview",
        wanted=wanted,
        ranges=_charts.RANGES,
        counts=counts,
        charts=points and _charts.of(points),
        queues=queues,
        waits=waits,
        alerts=sorted(alerts, key=lambda alert: alert.level),
    )


async def queues(view: View) -> Response:
    found, waits = await _queues_and_waits(view)
    return view.show("queues", queues=found, waits=waits)


async def on_queue(view: View) -> Response:
    name, form = view.request.path_params["queue"], await _reading.form(view.request)
    paused = _reading.one_of({"pause": True, "resume": False}, form.get("action", ""))
    await view.actions.set_paused(name, paused)
    notice = f"{name} is paused. What is running will finish." if paused else f"{name} is resumed."
    return view.redirect(form.get("back", "/queues"), notice)


async def workers(view: View) -> Response:
    alive, lost = await asyncio.gather(
        view.stored(view.admin.aworkers()), view.stored(view.admin.alost_workers())
    )
    return view.show("workers", workers=alive, lost=lost or [])


async def outbox(view: View) -> Response:
    return view.show("outbox", databases=await view.outbox())


async def _queues_and_waits(view: View) -> tuple[list[QueueRecord], dict[str, float | None]]:
    """The waits are the means of the queues in which anything has ended lately."""

    async def waits() -> dict[str, float | None]:
        link, now = view.service.setup.storage("This").records, view.service.now()
        points = await io.arun(history.by_queue(link, now - LATELY, now))
        return {queue: point.waiting_time for queue, point in points.items()}

    found, means = await asyncio.gather(view.queues(), view.stored(waits()))
    return found, means or {}
