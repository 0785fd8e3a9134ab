"""The list of jobs, and the forms that act on jobs."""

import asyncio
import typing
from collections import Counter
from collections.abc import Sequence
from datetime import datetime
from typing import NamedTuple
from urllib.parse import quote, urlencode

from msgspec.structs import asdict, replace
from starlette.responses import Response

from ..._admin.following import MOST_MATCHES
from ..._admin.insight.previews import Action, Preview
from ..._admin.records import HEARING_LAG
from ..._admin.searching import MOST_SEARCHED
from ..._core import io
from ..._core.records import Status
from .. import _reading
from .._actions import JOB_ACTIONS, TAKEN_BY, offered
from .._formats import counted
from .._reading import Form, JobFilter, Refused
from .._view import View

_MOST_SELECTED = 500


class Effect(NamedTuple):
    """What an action would do to some of the jobs alike."""

    text: str
    size: int
    was_due: datetime | None


async def jobs(view: View) -> Response:
    wanted = view.query(JobFilter)

    async def kinds() -> set[tuple[str, str]]:
        return await io.arun(view.service.records.kinds())

    if wanted.q and (exact := await view.stored(view.admin.ajob(wanted.q))):
        return view.redirect(f"/jobs/{quote(exact.id)}")
    statuses = [wanted.status] if wanted.status else []
    found, known = await asyncio.gather(
        view.stored(view.service.searches.find(wanted, statuses, wanted.limit)),
        view.stored(kinds()),
    )
    return view.show(
        "jobs",
        wanted=wanted,
        filters=_filters(wanted),
        found=found,
        statuses=typing.get_args(Status),
        actions=offered(wanted.status),
        queues=sorted({queue for queue, _ in known or ()} | {wanted.queue or ""} - {""}),
        names=sorted(({name for _, name in known or ()} | {wanted.name or ""}) - {""}),
        spans=_reading.SPANS,
        most_matches=MOST_MATCHES,
    )


async def on_jobs(view: View) -> Response:
    form = await _reading.form(view.request)
    action, ids = form.get("confirmed") or form.get("action", ""), form.getlist("id")
    _reading.one_of(JOB_ACTIONS, action)
    view.service.may_act()
    await view.service.reach_store()
    if "confirmed" in form:
        return await _act(view, form, action, list(dict.fromkeys(ids)))
    if "all" in form:
        return view.redirect(f"/all/{action}?{urlencode(_filters(view.query(JobFilter)))}")
    if not 0 < len(ids) <= _MOST_SELECTED:
        if ids:
            raise Refused(400, f"Select at most {_MOST_SELECTED} jobs.")
        return view.redirect(form.get("back", "/jobs"), "No job was selected.")
    return await _confirm(view, action, ids, form.get("back", "/jobs"))


async def all_matches(view: View) -> Response:
    """Only statuses that allow the action are searched, so that repeating it makes progress."""
    action, wanted = view.request.path_params["action"], view.query(JobFilter)
    _reading.one_of(JOB_ACTIONS, action)
    view.service.may_act()
    await view.service.reach_store()
    statuses = [wanted.status] if wanted.status else TAKEN_BY[action]
    found = await view.service.searches.find(replace(wanted, after=None), statuses, MOST_SEARCHED)
    back = f"/jobs?{urlencode(_filters(wanted))}"
    if found.is_searching and not found.cursor:
        return view.show("confirm_jobs", action=action, found=found, return_to=back)
    ids = [job.id for job in found.jobs]
    return await _confirm(view, action, ids, back, has_more=bool(found.cursor or found.is_cut))


async def _confirm(
    view: View, action: str, ids: Sequence[str], back: str, *, has_more: bool = False
) -> Response:
    previews = await view.admin.apreview(typing.cast(Action, action), ids)
    fit = [each for each in previews if each.allowed]
    return view.show(
        "confirm_jobs",
        action=action,
        found=None,
        ids=[each.id for each in fit],
        names=Counter(each.name for each in fit).most_common(),
        effects=_effects(fit),
        refusals=_effects([each for each in previews if not each.allowed]),
        has_more=has_more,
        return_to=back,
    )


def _effects(previews: Sequence[Preview]) -> list[Effect]:
    dues = {each.text: each.was_due for each in previews if each.was_due}
    sizes = Counter(each.text for each in previews).most_common()
    return [Effect(text, size, dues.get(text)) for text, size in sizes]


async def _act(view: View, form: Form, action: str, ids: list[str]) -> Response:
    back = form.get("back", "/jobs")
    async with view.service.once(form.get("key"), action) as is_first:
        if not is_first:
            return view.redirect(back, "That form was sent before, so nothing more was done.")
        refusals = await view.actions.on_jobs(action, ids)
    done = [id for id in ids if id not in refusals]
    notice = f"{counted(len(done), 'job')} {JOB_ACTIONS[action]}."
    if action == "cancel" and done:
        notice = await _after_cancelling(view, done)
    for reason in list(refusals.values())[:1]:
        notice = reason if len(ids) == 1 else f"{notice} {len(refusals):,} left alone. {reason}"
    is_gone = action == "delete" and not refusals and back.startswith("/jobs/")
    return view.redirect("/jobs" if is_gone else back, notice)


async def _after_cancelling(view: View, ids: list[str]) -> str:
    """It waits until workers have heard, since one of the jobs may have started meanwhile."""
    await asyncio.sleep(HEARING_LAG)
    jobs = await io.arun(view.service.records.jobs(ids))
    running, late = sum(job.cancelling for job in jobs), sum(j.status == "success" for j in jobs)
    parts = {
        "cancelled.": len(ids) - running - late,
        "told to stop, and had not stopped yet.": running,
        "succeeded before it could be stopped.": late,
    }
    return " ".join(f"{counted(size, 'job')} {words}" for words, size in parts.items() if size)


def _filters(wanted: JobFilter) -> dict[str, str]:
    """Returns them as they stand in an address, less the place in the list."""
    usual, given = asdict(JobFilter()), asdict(replace(wanted, after=None))
    return {
        name: value.isoformat() if isinstance(value, datetime) else str(value)
        for name, value in given.items()
        if value != usual[name]
    }
