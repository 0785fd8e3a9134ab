"""Builds the dashboard's ASGI app from its routes."""

from collections.abc import Awaitable, Callable

from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import Request
from starlette.responses import Response
from starlette.routing import Route
from starlette.types import ASGIApp

from .._app.app import App
from .._core.errors import BrokerError, ConfigError, StoreError, SuishaError
from . import _actions, _api, _auth, _pages, _writing
from ._guard import Guard
from ._pages import View
from ._reading import Refused
from ._service import Service


def dashboard(app: App, *, auth: _auth.Auth, read_only: bool = False) -> ASGIApp:
    """Return the dashboard as an ASGI app, to serve or to mount under any path.

    `auth` is a `Token`, a `Basic`, or a function, sync or async, that takes the Starlette request.
    The function returns True or the user's name to let the request in, False to refuse it, or a
    response such as a redirect. With `read_only`, the dashboard offers no actions.
    """
    if not isinstance(app, App):
        raise ConfigError(f"The dashboard needs a suisha.App, not a {type(app).__name__}.")
    _auth.checked(auth)
    service = Service(app, read_only)

    def page(path: str, show: Callable[[View], Awaitable[Response]], method: str = "GET") -> Route:
        async def endpoint(request: Request) -> Response:
            return await show(View(service, request))

        return Route(path, endpoint, methods=[method])

    def api(
        path: str, ask: Callable[[Service, Request], Awaitable[object]], method: str = "GET"
    ) -> Route:
        async def endpoint(request: Request) -> Response:
            if not path.startswith("/queues"):
                service.need_store()
            return _writing.json(await ask(service, request))

        return Route(f"/api{path}", endpoint, methods=[method])

    routes = [
        page("/", _pages.overview),
        page("/jobs", _pages.jobs),
        page("/jobs", _actions.on_jobs, "POST"),
        page("/jobs/{id:path}", _pages.job),
        page("/signals/{id:path}", _actions.on_signal, "POST"),
        page("/queues", _pages.queues),
        page("/queues/{queue}", _actions.on_queue, "POST"),
        page("/dead", _pages.dead),
        page("/dead/{queue}", _pages.dead_of_queue),
        page("/dead/{queue}", _actions.on_dead, "POST"),
        page("/workers", _pages.workers),
        page("/schedules", _pages.schedules),
        page("/schedules", _actions.on_schedule, "POST"),
        Route("/static/{name}", _writing.asset),
        api("/jobs", _api.jobs),
        api("/jobs/{action}", _api.on_jobs, "POST"),
        api("/jobs/{id:path}", _api.job),
        api("/jobs/{id:path}/{action}", _api.on_job, "POST"),
        api("/workflows/{id:path}/steps", _api.steps),
        api("/workflows/{id:path}/signal", _api.signal, "POST"),
        api("/counts", _api.counts),
        api("/history", _api.history),
        api("/workers", _api.workers),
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
        exception_handlers={Refused: _explain, SuishaError: _explain},
    )


async def _explain(request: Request, error: Exception) -> Response:
    if isinstance(error, Refused):
        message = "There is no such page." if error.detail == "Not Found" else error.detail
        return _writing.refusal(request, error.status_code, message)
    is_outage = isinstance(error, BrokerError | StoreError)
    return _writing.refusal(request, 503 if is_outage else 400, str(error))
