"""Handles the pages' forms. An action on several messages, or one with no undo, asks first.

A confirmation carries the ids that it has counted, so that the action touches nothing that the user
has not agreed to.
"""

import asyncio

from msgspec.structs import replace
from starlette.responses import Response

from .._admin import workflows
from .._admin.searching import MOST_SEARCHED
from .._core.records import JobRecord
from . import _reading, _writing
from ._formats import counted
from ._pages import View
from ._reading import Form, JobFilter, Refused
from ._service import DEAD_ACTIONS, JOB_ACTIONS, SCHEDULE_ACTIONS, TAKEN_BY

_MOST_SELECTED = 500
_MOST_DEAD_LETTERS = 10_000


async def on_jobs(view: View) -> Response:
    request, form = view.request, await _reading.form(view.request)
    action, ids = form.get("confirmed") or form.get("action", ""), form.getlist("id")
    done = _reading.one_of(JOB_ACTIONS, action)
    view.service.may_act()
    view.service.need_store()
    if "confirmed" not in form:
        return await _confirm_jobs(view, form, action)
    refusals = await view.service.act_on_jobs(request, action, ids)
    notice = f"{counted(len(set(ids)) - len(refusals), 'job')} {done}."
    for reason in list(refusals.values())[:1]:
        notice = reason if len(ids) == 1 else f"{notice} {len(refusals):,} left alone. {reason}"
    is_gone = action == "delete" and not refusals and form.get("back", "").startswith("/jobs/")
    return _writing.redirect(request, "/jobs" if is_gone else form.get("back", "/jobs"), notice)


async def _confirm_jobs(view: View, form: Form, action: str) -> Response:
    service, back, has_more = view.service, form.get("back", "/jobs"), False
    if "all" in form:
        chosen, has_more = await _all_matches(view, action)
    elif len(ids := set(form.getlist("id"))) <= _MOST_SELECTED:
        chosen = list(filter(None, await asyncio.gather(*map(service.admin.ajob, ids))))
    else:
        raise Refused(400, f"Select at most {_MOST_SELECTED} jobs.")
    fit = [job for job in chosen if action in service.actions_for(job.status, is_job=job.is_job)]
    if not fit:
        why = f"None of those can be {JOB_ACTIONS[action]}." if chosen else "No job was selected."
        return _writing.redirect(view.request, back, why)
    unfit = len(chosen) - len(fit)
    ways_back = {"back": back, "back_link": _writing.own(view.request, back)}
    return view.show(
        "confirm_jobs", action=action, jobs=fit, unfit=unfit, has_more=has_more, **ways_back
    )


async def _all_matches(view: View, action: str) -> tuple[list[JobRecord], bool]:
    """Return the jobs that match the filter, and whether there may be more.

    Only statuses that allow the action are searched, so that repeating the action makes progress.
    """
    wanted, found = _reading.query(view.request, JobFilter), []
    for status in [wanted.status] if wanted.status else TAKEN_BY[action]:
        narrowed = replace(wanted, status=status, after=None)
        found.append(await view.service.search(narrowed, MOST_SEARCHED))
    jobs = [job for search in found for job in search.jobs]
    return jobs[:MOST_SEARCHED], len(jobs) > MOST_SEARCHED or any(each.cursor for each in found)


async def on_signal(view: View) -> Response:
    """The form's key makes a second click, or a reload, the same signal."""
    request, form = view.request, await _reading.form(view.request)
    id, name = request.path_params["id"], form.get("name", "")
    value = workflows.parsed(form.get("value", ""))
    await view.service.signal(request, id, name, value, form.get("key") or None)
    return _writing.redirect(request, f"/jobs/{id}", f'Signal "{name}" is sent.')


async def on_schedule(view: View) -> Response:
    request, form = view.request, await _reading.form(view.request)
    name, action = form.get("name", ""), form.get("action", "")
    done = _reading.one_of(SCHEDULE_ACTIONS, action)
    await view.service.act_on_schedule(request, action, name)
    return _writing.redirect(request, "/schedules", f"{name} is {done}.")


async def on_queue(view: View) -> Response:
    request, form = view.request, await _reading.form(view.request)
    name = request.path_params["queue"]
    paused = _reading.one_of({"pause": True, "resume": False}, form.get("action", ""))
    await view.service.set_paused(request, name, paused)
    notice = f"{name} is paused. What is running will finish." if paused else f"{name} is resumed."
    return _writing.redirect(request, form.get("back", "/queues"), notice)


async def on_dead(view: View) -> Response:
    service, request, form = view.service, view.request, await _reading.form(view.request)
    queue, action = await service.queue(request.path_params["queue"]), form.get("action", "")
    listed = f"/dead/{queue.name}?read=1"
    if action == "read":
        await service.read_dead(request, queue.name)
        return _writing.redirect(request, listed, "")
    done = _reading.one_of(DEAD_ACTIONS, action)
    service.may_act()
    ids, has_more = form.get("ids", "").split(), False
    if not ids and "confirmed" not in form:
        listing = await service.read_dead(request, queue.name, _MOST_DEAD_LETTERS)
        ids, has_more = [letter.message_id for letter in listing.letters], listing.is_sample
    if not ids:
        return _writing.redirect(request, listed, f"No dead letter could be {done}.")
    if "confirmed" not in form:
        return view.show("confirm_dead", action=action, queue=queue, ids=ids, has_more=has_more)
    tally = await service.act_on_dead(request, action, queue.name, ids=ids)
    notice = f"{counted(tally.count, 'dead letter')} {done}."
    if tally.count < len(ids):
        notice += f" {len(ids) - tally.count:,} were gone, or could not be reached."
    return _writing.redirect(request, listed, notice)
