"""The page of schedules, and its forms."""

import asyncio

from msgspec import Struct
from starlette.responses import Response

from .. import _reading
from .._actions import SCHEDULE_ACTIONS
from .._reading import Words
from .._view import View

_SHOWN = 50


class _Wanted(Struct):
    q: Words = ""
    after: Words | None = None


async def schedules(view: View) -> Response:
    admin, wanted = view.admin, view.query(_Wanted)
    declared, stored = await asyncio.gather(
        view.stored(admin.aschedules()),
        view.stored(
            admin.astored_schedules(after=wanted.after or _before(wanted.q), limit=_SHOWN + 1)
        ),
    )
    if declared is None or stored is None:
        return view.show("schedules", wanted=wanted, schedules=None)
    stored = [each for each in stored if each.name.startswith(wanted.q)]
    declared = [each for each in declared if each.name.startswith(wanted.q) and not wanted.after]
    following = stored[_SHOWN - 1].name if stored[_SHOWN:] else None
    found = declared + stored[:_SHOWN]
    return view.show("schedules", wanted=wanted, schedules=found, following=following)


async def on_schedule(view: View) -> Response:
    form = await _reading.form(view.request)
    name, action, back = (
        form.get("name", ""),
        form.get("action", ""),
        form.get("back", "/schedules"),
    )
    done = _reading.one_of(SCHEDULE_ACTIONS, action)
    view.service.may_act()
    await view.service.reach_store()
    async with view.service.once(form.get("key") if action == "run" else None, name) as is_first:
        if not is_first:
            return view.redirect(back, f"{name} was enqueued by that click already.")
        await view.actions.on_schedule(action, name)
    return view.redirect(back, f"{name} is {done}.")


def _before(start: str) -> str:
    """Returns a name that comes just before all those which begin with `start`."""
    return start and f"{start[:-1]}{chr(max(ord(start[-1]) - 1, 0))}\U0010ffff"
