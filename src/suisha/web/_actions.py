"""The pages' forms. Whatever takes several messages, or cannot be undone, asks first.

A confirmation carries the ids that it has counted, or the moment at which it counted, so that the
action touches nothing that the reader has not agreed to.
"""

import asyncio

from starlette.responses import Response

from .._admin import letters
from .._admin.letters import Where
from .._admin.searching import MOST_SEARCHED
from .._core.records import FINISHED, JobRecord
from . import _reading, _writing
from ._desk import DEAD_ACTIONS, JOB_ACTIONS
from ._formats import counted
from ._pages import View
from ._reading import Form, JobFilter, Refused

_MOST_SELECTED = 500


async def on_jobs(view: View) -> Response:
    request, form = view.request, await _reading.form(view.request)
    action, ids = form.get("confirmed") or form.get("action", ""), form.getlist("id")
    done = _reading.one_of(JOB_ACTIONS, action)
    view.desk.may_act()
    view.desk.need_store()
    if "confirmed" not in form:
        return await _confirm_jobs(view, form, action)
    refusals = await view.desk.act_on_jobs(request, action, ids)
    notice = f"{counted(len(set(ids)) - len(refusals), 'job')} {done}."
    for reason in list(refusals.values())[:1]:
        notice = reason if len(ids) == 1 else f"{notice} {len(refusals):,} left alone. {reason}"
    is_gone = action == "delete" and not refusals and form.get("back", "").startswith("/jobs/")
    return _writing.redirect(request, "/jobs" if is_gone else form.get("back", "/jobs"), notice)


async def _confirm_jobs(view: View, form: Form, action: str) -> Response:
    desk, back, has_more = view.desk, form.get("back", "/jobs"), False
    if "all" in form:
        wanted = _reading.query(view.request, JobFilter)
        wanted.after = None
        found = await desk.search(wanted, MOST_SEARCHED)
        chosen, has_more = found.jobs, bool(found.cursor)
    elif len(ids := set(form.getlist("id"))) <= _MOST_SELECTED:
        chosen = list(filter(None, await asyncio.gather(*map(desk.admin.ajob, ids))))
    else:
        raise Refused(400, f"Select at most {_MOST_SELECTED} jobs.")
    fit = [job for job in chosen if _can_take(job, action)]
    if not fit:
        why = f"None of those can be {JOB_ACTIONS[action]}." if chosen else "No job was selected."
        return _writing.redirect(view.request, back, why)
    unfit = len(chosen) - len(fit)
    ways_back = {"back": back, "back_link": _writing.own(view.request, back)}
    return view.show(
        "confirm_jobs", action=action, jobs=fit, unfit=unfit, has_more=has_more, **ways_back
    )


def _can_take(job: JobRecord, action: str) -> bool:
    if action == "retry":
        return job.status in ("failed", "cancelled")
    return (job.status in FINISHED) == (action == "delete")


async def on_queue(view: View) -> Response:
    request, form = view.request, await _reading.form(view.request)
    name = request.path_params["queue"]
    paused = _reading.one_of({"pause": True, "resume": False}, form.get("action", ""))
    await view.desk.set_paused(request, name, paused)
    notice = f"{name} is paused. What is running will finish." if paused else f"{name} is resumed."
    return _writing.redirect(request, form.get("back", "/queues"), notice)


async def on_dead(view: View) -> Response:
    desk, request, form = view.desk, view.request, await _reading.form(view.request)
    queue, action = await desk.queue(request.path_params["queue"]), form.get("action", "")
    if action == "read":
        listing = await desk.read_dead(request, queue.name)
        groups = letters.by_kind(listing.letters)
        return view.show("dead_of_queue", queue=queue, listing=listing, groups=groups)
    done = _reading.one_of(DEAD_ACTIONS, action)
    desk.may_act()
    ids = form.get("ids", "").split()
    if "confirmed" not in form:
        return view.show("confirm_dead", action=action, queue=queue, ids=ids)
    where = Where(ids=ids) if ids else Where(older_than=max(desk.now() - _moment(form), 0))
    tally = await desk.act_on_dead(request, action, queue.name, **where)
    notice = f"{counted(tally.count, 'dead letter')} {done}."
    if tally.is_sample:
        notice += f" Only {tally.seen:,} of about {tally.depth:,} could be reached."
    return _writing.redirect(request, f"/dead/{queue.name}", notice)


def _moment(form: Form) -> float:
    try:
        return float(form["confirmed"])
    except ValueError:
        raise Refused(400, "The confirmation has no time in it.") from None
