"""The pages of dead letters, and their forms."""

from typing import Annotated
from urllib.parse import quote, urlencode

from msgspec import Meta, Struct
from starlette.responses import Response

from ..._admin.dead_letters import letters
from ..._admin.dead_letters.letters import DeadLetter
from ..._admin.queues import dead_count
from .. import _reading
from .._actions import DEAD_ACTIONS
from .._formats import counted, unescaped
from .._listings import USUAL_LIMIT
from .._reading import Refused, Words
from .._view import View

_MOST_AT_ONCE = 10_000
_SKEW = 300


class _Wanted(Struct):
    read: Annotated[float, Meta(gt=0)] | None = None
    """The listing must not be older than this time."""
    error: Words = ""


async def dead(view: View) -> Response:
    found = await view.depths()
    return view.show("dead", queues=found, depths={q.name: dead_count(q, found) for q in found})


async def of_queue(view: View) -> Response:
    service, name, wanted = view.service, view.request.path_params["queue"], view.query(_Wanted)
    await service.check_queue(name)
    if wanted.read and wanted.read > service.now() + _SKEW:
        raise Refused(400, "The address asks for a reading that is in the future.")
    queues = await view.depths()
    [queue] = [each for each in queues if each.name == name]
    listed = service.listings.kept(name, wanted.read) if wanted.read else None
    if wanted.read and not (listed or queue.error or queue.dead is None):
        await view.actions.before_reading_dead(name)
        listed = await service.listings.since(name, wanted.read)
    count, listing = dead_count(queue, queues), listed.listing if listed else None
    is_counted_since = listed and queue.counted_at and queue.counted_at.timestamp() > listed.ended
    shown = [each for each in listing.letters if _fits(each, wanted.error)] if listing else []
    return view.show(
        "dead_of_queue",
        queue=queue,
        wanted=wanted,
        count=count,
        listed=listed,
        is_stale=bool(listing and is_counted_since and count != listing.depth),
        depth=letters.live_count(listing) if listing else count,
        shown=shown,
        groups=letters.by_kind(shown),
        limit=USUAL_LIMIT,
    )


async def on_dead(view: View) -> Response:
    service, name, form = (
        view.service,
        view.request.path_params["queue"],
        await _reading.form(view.request),
    )
    action, error = form.get("action", ""), view.query(_Wanted).error

    def listed(notice: str = "") -> Response:
        query = {"read": f"{service.now():.3f}"} | ({"error": error} if error else {})
        return view.redirect(f"/dead/{quote(name)}?{urlencode(query)}", notice)

    await service.check_queue(name)
    if action == "read":
        await service.reach_broker()
        return listed()
    done = _reading.one_of(DEAD_ACTIONS, action)
    service.may_act()
    ids, has_more = form.get("ids", "").split(), False
    if not ids and "confirmed" not in form:
        await view.actions.before_reading_dead(name)
        listing = await service.listings.read(name, _MOST_AT_ONCE)
        ids = [letter.message_id for letter in listing.letters if _fits(letter, error)]
        has_more = listing.is_sample
    if not ids:
        return listed(f"No dead letter could be {done}.")
    if "confirmed" not in form:
        facts = {"action": action, "name": name, "ids": ids, "has_more": has_more, "error": error}
        return view.show("confirm_dead", **facts)
    tally = await view.actions.on_dead(action, name, ids=ids)
    notice = f"{counted(tally.count, 'dead letter')} {done}."
    if tally.refused:
        notice += f" {tally.refused:,} stay, since their workflows cannot safely run them again."
    if missing := max(len(ids) - tally.count - tally.refused, 0):
        notice += f" Another {missing:,} had gone, or could not be reached."
    return listed(notice)


def _fits(letter: DeadLetter, text: str) -> bool:
    return (
        text.casefold() in f"{letter.name or letter.consumer} {unescaped(letter.error)}".casefold()
    )
