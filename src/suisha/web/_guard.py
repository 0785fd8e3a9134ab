"""Authenticates every request, and adds security headers to every response."""

from urllib.parse import urlencode

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from . import _reading, _writing
from ._auth import PASS_LIFE, Auth, Basic, Token, identify

_HEADERS = {
    "content-security-policy": (
        f"default-src 'none'; script-src 'self'; style-src 'self' '{_writing.STYLE_HASH}'; "
        "img-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
    "cache-control": "no-store",
}
_CROSS_SITE = (
    "This request did not come from the dashboard's own pages. A program must send a bearer token "
    "or Content-Type: application/json."
)
_SIGNED_OUT = "You were signed out, so nothing was done."


class Guard:
    def __init__(self, app: ASGIApp, auth: Auth) -> None:
        self._app = app
        self._auth = auth

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_guarded(message: Message) -> None:
            if message["type"] == "http.response.start":
                headers = MutableHeaders(scope=message)
                for name, value in _HEADERS.items():
                    headers.setdefault(name, value)
            await send(message)

        refusal = await self._refusal(Request(scope, receive)) if scope["type"] == "http" else None
        await (refusal or self._app)(scope, receive, send_guarded)

    async def _refusal(self, request: Request) -> Response | None:
        auth = self._auth
        if request.method not in ("GET", "HEAD") and not _is_own(request):
            return _writing.refusal(request, 403, _CROSS_SITE)
        if isinstance(auth, Token) and (given := await _token_in(request)) is not None:
            return _sign_in(request, auth, given)
        if isinstance(auth, Token) and _is_signing_out(request):
            return _sign_out(request, auth)
        verdict = await identify(auth, request)
        if isinstance(verdict, Response):
            return verdict
        # Nothing else counts as yes: a method that someone forgot to call would be true.
        if verdict is True or (isinstance(verdict, str) and verdict):
            request.scope["suisha.user"] = "someone" if verdict is True else verdict
            return None
        if isinstance(auth, Token):
            if request.method == "POST" and request.headers.get("sec-fetch-mode") == "navigate":
                return _writing.redirect(request, _reading.came_from(request), _SIGNED_OUT)
            return _ask_for_token(request, "This dashboard needs its token.")
        if isinstance(auth, Basic):
            response = _writing.refusal(request, 401, "A username and password are needed.")
            response.headers["www-authenticate"] = 'Basic realm="Suisha", charset="UTF-8"'
            return response
        return _writing.refusal(request, 403, "You may not see this dashboard.")


def _is_own(request: Request) -> bool:
    """Return whether the request comes from the dashboard's own pages, or from a program.

    A browser says where a request began, and a page elsewhere cannot forge that.
    """
    headers = request.headers
    if site := headers.get("sec-fetch-site"):
        return site == "same-origin"
    if origin := headers.get("origin"):
        return origin.partition("://")[2] == headers.get("host")
    is_bearer = headers.get("authorization", "").lower().startswith("bearer ")
    return is_bearer or headers.get("content-type", "").startswith("application/json")


async def _token_in(request: Request) -> str | None:
    if request.method == "POST" and "sign-in" in request.query_params:
        try:
            return (await _reading.form(request)).get("token", "")
        except _reading.Refused:
            return ""
    is_page = request.method == "GET" and not _reading.is_for_api(request)
    return request.query_params.get("token") if is_page else None


def _sign_in(request: Request, auth: Token, given: str) -> Response:
    """Check the token, set the cookie, and redirect to take the token out of the address bar."""
    if not auth._is(given):
        return _ask_for_token(request, "That is not the token.")
    rest = [(k, v) for k, v in request.query_params.multi_items() if k not in ("token", "sign-in")]
    target = _writing.link(request, _reading.path(request)) + f"?{urlencode(rest)}"
    response = RedirectResponse(target.removesuffix("?"), 303)
    _writing.set_cookie(request, response, auth._cookie, auth._new_pass(), PASS_LIFE)
    return response


def _is_signing_out(request: Request) -> bool:
    return request.method == "POST" and _reading.path(request) == "/sign-out"


def _sign_out(request: Request, auth: Token) -> Response:
    response = _writing.redirect(request, "/", "You are signed out.")
    _writing.set_cookie(request, response, auth._cookie, "", 0)
    return response


def _ask_for_token(request: Request, message: str) -> Response:
    response = _writing.refusal(request, 401, message, asks_token=True)
    response.headers["www-authenticate"] = "Bearer"
    return response
