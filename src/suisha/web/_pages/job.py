"""The page of one job or workflow, and the list of workflows."""

import asyncio
from collections import Counter, defaultdict
from urllib.parse import quote

from starlette.responses import Response

from ..._admin import workflows
from ..._core import io
from ..._core.records import FINISHED, Cause, JobRecord, StepRecord
from ..._stores import entries
from ..._stores.protocol import NEVER
from .. import _reading, _timeline
from .._actions import offered
from .._view import View

_MOST_STEPS = 200
_MOST_UNFINISHED = 50


async def job(view: View) -> Response:
    record = await view.stored(view.service.job(_id(view)))
    if not record:
        return view.show("job", job=None)
    actions = [] if record.cancelling else offered(record.status, is_job=record.is_job)
    steps, causes, retry = await asyncio.gather(
        view.stored(_steps(view, record)),
        view.stored(_causes(view, record)),
        view.stored(view.admin.apreview("retry", [record.id] * ("retry" in actions))),
    )
    return view.show(
        "job",
        job=record,
        actions=actions,
        retry=retry[0] if retry else None,
        causes=causes or [],
        events=_timeline.events(record),
        steps=steps or [],
        bars=_timeline.bars((steps or [])[-_MOST_STEPS:], record, view.service.now()),
        limits=entries,
    )


async def on_signal(view: View) -> Response:
    """The form's key makes a second click, or a reload, the same signal."""
    id, form = _id(view), await _reading.form(view.request)
    name, step, back = form.get("name", ""), form.get("step"), f"/jobs/{quote(id)}"
    value = workflows.parsed(form.get("value", ""))
    view.service.may_act()
    await view.service.reach_store()
    waiting = [each.name for each in await view.admin.asteps(id) if each.status == "scheduled"]
    if step and step not in waiting:  # A later step would take the signal.
        return view.redirect(back, f'Step "{step}" no longer waits, so the signal was not sent.')
    await view.actions.signal(id, name, value, form.get("key") or None)
    return view.redirect(back, f'Signal "{name}" is sent.')


async def listing(view: View) -> Response:
    names = sorted(name for name, each in view.service.plan.jobs.items() if each.driver)

    async def read() -> tuple[dict[str, Counter[str]], list[JobRecord]]:
        records, counts, unfinished = (
            view.service.records,
            defaultdict[str, Counter[str]](Counter),
            [],
        )
        for bucket, size in (await io.arun(records.sizes((None, None, None)))).items():
            status, _, name = entries.bucket_in(bucket)
            counts[name][status] += size
            unfinished += [bucket] * (name in names and status not in ("success", "cancelled"))
        page, _ = await io.arun(records.stored_page(unfinished, 0, (NEVER, ""), _MOST_UNFINISHED))
        return {name: counts[name] for name in names}, await io.arun(records.decoded(page))

    counts, latest = await view.stored(read()) or (None, [])
    return view.show("workflows", counts=counts, latest=latest, most=_MOST_UNFINISHED)


def _id(view: View) -> str:
    return str(view.request.path_params["id"] or view.request.query_params.get("id", ""))


async def _steps(view: View, record: JobRecord) -> list[StepRecord]:
    return await view.admin.asteps(record.id) if record.is_workflow else []


async def _causes(view: View, record: JobRecord) -> list[Cause]:
    if record.status in (*FINISHED, "processing"):
        return []
    queue = next((each for each in await view.depths() if each.name == record.queue), None)
    return await io.arun(view.service.waiting.of_job(record.id, queue))
