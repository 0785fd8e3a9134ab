"""Builds the dashboard's ASGI app from its routes."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from .._app.app import App
from .._core.errors import BrokerError, ConfigError, EnqueueError, StoreError, SuishaError
from .._stores.protocol import WritesRefused
from . import _api, _auth, _reading, _writing
from ._guard import Guard
from ._pages import dead, figures, job, jobs, overview, schedules
from ._reading import Refused
from ._service import Service
from ._view import View

_PLAINER = {
    "Not Found": "There is no such page.",
    "Method Not Allowed": "This address does not take that kind of request.",
}
_TITLES = {403: "Not allowed", 404: "Not found", 405: "Not found", 503: "Something is down"}


def dashboard(app: App, *, auth: _auth.Auth, read_only: bool = False) -> ASGIApp:
    """Return the dashboard as an ASGI app, to serve or to mount under any path.

    `auth` is a `Token`, a `Basic`, or a function, sync or async, that takes the Starlette request.
    The function returns True or the user's name to let the request in, False to refuse it, or a
    response such as a redirect. With `read_only`, the dashboard offers no actions.
    """
    check(app, auth)
    service = Service(app, read_only, can_sign_out=isinstance(auth, _auth.Token))

    def page(path: str, show: Callable[[View], Awaitable[Response]], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            return await show(View(service, request))

        return Route(path, endpoint, methods=[method])

    def api(path: str, ask: Callable[[View], Awaitable[object]], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            if not path.startswith(("/queues", "/outbox")):
                service.need_store()
            return _writing.json(await ask(View(service, request)))

        return Route(f"/api{path}", endpoint, methods=[method])

    async def explain(request: Request, error: Exception) -> Response:
        return _explain(View(service, request), error)

    routes = [
        page("/", overview.overview),
        page("/jobs", jobs.jobs),
        page("/jobs", jobs.on_jobs, "POST"),
        page("/all/{action}", jobs.all_matches),
        page("/jobs/{id:path}", job.job),
        page("/signals/{id:path}", job.on_signal, "POST"),
        page("/workflows", job.listing),
        page("/errors", figures.errors),
        page("/figures", figures.figures),
        page("/queues", overview.queues),
        page("/queues/{queue}", overview.on_queue, "POST"),
        page("/dead", dead.dead),
        page("/dead/{queue}", dead.of_queue),
        page("/dead/{queue}", dead.on_dead, "POST"),
        page("/workers", overview.workers),
        page("/schedules", schedules.schedules),
        page("/schedules", schedules.on_schedule, "POST"),
        page("/outbox", overview.outbox),
        Route("/static/{name}", _writing.asset),
        api("/jobs", _api.jobs),
        api("/jobs/{action}", _api.on_jobs, "POST"),
        api("/jobs/{id:path}", _api.job),
        api("/jobs/{id:path}/{action}", _api.on_job, "POST"),
        api("/waiting/{id:path}", _api.why_waiting),
        api("/previews/{action}", _api.preview, "POST"),
        api("/workflows/{id:path}/steps", _api.steps),
        api("/workflows/{id:path}/signal", _api.signal, "POST"),
        api("/counts", _api.counts),
        api("/history", _api.history),
        api("/figures", _api.figures),
        api("/errors", _api.errors),
        api("/workers", _api.workers),
        api("/workers/lost", _api.lost_workers),
        api("/outbox", _api.outbox),
        api("/schedules", _api.schedules),
        api("/schedules/stored", _api.stored_schedules),
        api("/schedules/{action}", _api.on_schedule, "POST"),
        api("/queues", _api.queues),
        api("/queues/{queue}/{action}", _api.on_queue, "POST"),
        api("/queues/{queue}/dead/{action}", _api.on_dead, "POST"),
    ]
    return Starlette(
        routes=routes,
        middleware=[Middleware(Guard, auth)],
        exception_handlers={Refused: explain, SuishaError: explain},
    )


def check(app: object, auth: object) -> None:
    if not isinstance(app, App):
        raise ConfigError(f"The dashboard needs a suisha.App, not a {type(app).__name__}.")
    _auth.checked(auth)


def _explain(view: View, error: Exception) -> Response:
    """The guard has let this request in, so its error page has the way to the other pages."""
    status, message = 400, str(error)
    if isinstance(error, Refused):
        status, message = error.status_code, _PLAINER.get(error.detail, error.detail)
    elif isinstance(error, BrokerError | StoreError | EnqueueError):
        status = 503
    is_outage = isinstance(error, StoreError) and not isinstance(error, WritesRefused)
    if is_outage and not view.service.store.outage:
        view.service.store.failed(error, view.service.now())
        message += " Any action may have been done in part." * (view.request.method == "POST")
    if _reading.is_for_api(view.request):
        return _writing.json({"error": message}, status)
    return view.show(
        "problem", status, title=_TITLES.get(status, "That did not work"), message=message
    )
