"""Responses: pages, JSON, redirects that carry a notice, and the assets."""

import base64
import hashlib
from http import HTTPStatus
from importlib import resources
from typing import Any
from urllib.parse import parse_qsl, quote, unquote, urlencode

import jinja2
import msgspec
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from . import _charts, _formats, _reading
from ._formats import clip

_TYPES = {
    "dashboard.css": "text/css",
    "dashboard.js": "text/javascript",
    "icon.svg": "image/svg+xml",
}
_ASSETS = {
    name: (resources.files(__package__) / "static" / name).read_text("utf-8") for name in _TYPES
}
_VERSION = hashlib.sha256("".join(_ASSETS.values()).encode()).hexdigest()[:12]
_STYLE = _ASSETS["dashboard.css"]
STYLE_HASH = f"sha256-{base64.b64encode(hashlib.sha256(_STYLE.encode()).digest()).decode()}"
"""An error page has the style sheet inline, since its reader may not be allowed to fetch it."""

_LONGEST_LINK = 16_384
"""A client or a proxy would refuse a longer redirect, and so hide that the action was done."""
_NOTICE = "suisha-notice"

_templates = jinja2.Environment(
    loader=jinja2.PackageLoader(str(__package__)),
    autoescape=True,
    undefined=jinja2.StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    auto_reload=False,
)
_templates.filters.update(_formats.FILTERS, columns=_charts.columns)


def link(request: Request, path: str = "/", /, **query: object) -> str:
    page, _, id = path[1:].partition("/")
    if page in ("jobs", "signals") and {".", "..", ""} & set(id.split("/")) and id:
        path, query = f"/{page}/", {"id": id}  # A browser or a proxy would tidy such a path.
    given = urlencode({name: value for name, value in query.items() if value})
    return quote(_reading.root(request) + path) + (f"?{given}" if given else "")


def page(request: Request, template: str, status: int = 200, /, **facts: Any) -> Response:
    """Render a page. A notice is shown only once, so a live update must not use it up."""
    notice = "" if "x-suisha-live" in request.headers else request.cookies.get(_NOTICE, "")
    html = _templates.get_template(f"{template}.html").render(
        link=lambda path="/", /, **query: link(request, path, **query),
        own=lambda back: own(request, back),
        here=_reading.path(request),
        notice=unquote(notice),
        back=here_again(request),
        came_from=own(request, _reading.came_from(request)),
        is_posted=request.method == "POST",
        version=_VERSION,
        **facts,
    )
    response = HTMLResponse(html.encode(errors="replace"), status)
    if notice:
        set_cookie(request, response, _NOTICE, "", 0)
    return response


def json(value: object, status: int = 200) -> Response:
    return Response(msgspec.json.encode(value), status, media_type="application/json")


def refusal(request: Request, status: int, message: str, *, asks_token: bool = False) -> Response:
    """Return an error page, or JSON for the API. It reveals nothing about the app."""
    if _reading.is_for_api(request):
        return json({"error": message}, status)
    title = "Sign in" if asks_token else HTTPStatus(status).phrase
    is_page = request.method != "POST" or "sign-in" in request.query_params
    path, _, query = (here_again(request) if is_page else _reading.came_from(request)).partition(
        "?"
    )
    rest = [(k, v) for k, v in parse_qsl(query) if k not in ("token", "sign-in")]
    sign_in = asks_token and own(request, f"{path}?{urlencode([*rest, ('sign-in', 1)])}")
    return page(
        request, "refusal", status, title=title, message=message, sign_in=sign_in, style=_STYLE
    )


def here_again(request: Request) -> str:
    """Return the request's own path and query, in the form that `own` takes."""
    query = urlencode([(k, v) for k, v in request.query_params.items() if v.strip()])
    return f"{quote(_reading.path(request))}?{query}".removesuffix("?")


def own(request: Request, back: str) -> str:
    """Turn a quoted path and query into a link that cannot lead out of the dashboard."""
    path, _, query = back.partition("?")
    target = link(request, "/" + unquote(path).lstrip("/"))
    whole = f"{target}?{quote(query, safe='=&%+')}".removesuffix("?")
    return whole if len(whole) <= _LONGEST_LINK else link(request, "/")


def redirect(request: Request, back: str, notice: str) -> Response:
    response = RedirectResponse(own(request, back), 303)
    if notice:
        set_cookie(request, response, _NOTICE, quote(clip(notice, 400), errors="replace"), 30)
    return response


def set_cookie(request: Request, response: Response, name: str, value: str, life: int) -> None:
    path, secure = quote(_reading.root(request)) or "/", request.url.scheme == "https"
    response.set_cookie(name, value, life, path=path, secure=secure, httponly=True, samesite="lax")


async def asset(request: Request) -> Response:
    if (name := request.path_params["name"]) not in _ASSETS:
        raise _reading.Refused(404)
    headers = {"cache-control": "private, max-age=31536000, immutable"}
    return Response(_ASSETS[name], headers=headers, media_type=_TYPES[name])
