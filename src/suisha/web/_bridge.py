"""Runs the dashboard inside a view of Django or Flask, which have done the signing in."""

import inspect
from collections.abc import Callable, Iterable
from typing import NamedTuple

from starlette.requests import Request
from starlette.types import ASGIApp, Message

from .._app.app import App
from .._core import io
from .._core.errors import ConfigError
from ._auth import Basic, Token, Verdict
from ._reading import LARGEST_BODY
from ._site import check, dashboard

_loop = io.PerProcess(lambda: io.start_loop("suisha-dashboard"))
"""Searches and shared readings outlive a request, so every request runs on the same loop."""


class Asked(NamedTuple):
    method: str
    scheme: str
    path: str
    rest: str
    """The end of `path`, which is below where the dashboard is mounted."""
    query: bytes
    headers: Iterable[tuple[str, str]]
    client: str | None
    body: Callable[[], bytes]


class Answer(NamedTuple):
    status: int
    headers: list[tuple[str, str]]
    body: bytes


class Bridge:
    def __init__(self, app: App, auth: object, read_only: bool) -> None:
        check(app, auth)
        if isinstance(auth, Token | Basic) or inspect.iscoroutinefunction(auth):
            raise ConfigError(
                "Here auth must be a plain function, which is given your framework's request."
            )
        self._app = app
        self._site = io.PerProcess[ASGIApp](
            lambda: dashboard(app, auth=_verdict, read_only=read_only)
        )

    def answer(self, asked: Asked, verdict: object) -> Answer:
        """It blocks. `verdict` is what the user's function has made of the request."""
        self._app._wiring.registry.load()  # Django lets no module query from an event loop.
        headers = {name.lower(): value for name, value in asked.headers}
        length = headers.get("content-length", "")
        is_too_large = length.isdecimal() and len(length) < 20 and int(length) > LARGEST_BODY
        is_let_in = verdict is True or (isinstance(verdict, str) and verdict)
        body = bytes(LARGEST_BODY + 1) if is_too_large else asked.body() if is_let_in else b""
        scope: dict[str, object] = {
            "type": "http",
            "method": asked.method,
            "scheme": asked.scheme,
            "path": asked.path,
            "root_path": asked.path.removesuffix(asked.rest).rstrip("/"),
            "query_string": asked.query,
            "headers": [(k.encode(), v.encode("latin-1", "replace")) for k, v in headers.items()],
            "client": (asked.client, 0) if asked.client else None,
            "suisha.verdict": is_let_in,
        }
        return io.submit(_call(self._site.get(), scope, body), _loop.get()).result()


async def _verdict(request: Request) -> Verdict:
    verdict: Verdict = request.scope["suisha.verdict"]
    return verdict


async def _call(site: ASGIApp, scope: dict[str, object], body: bytes) -> Answer:
    sent: list[Message] = []

    async def receive() -> Message:
        return {"type": "http.request", "body": body}

    async def send(message: Message) -> None:
        sent.append(message)

    await site(scope, receive, send)
    headers = [(k.decode("latin-1"), v.decode("latin-1")) for k, v in sent[0]["headers"]]
    return Answer(sent[0]["status"], headers, b"".join(each.get("body", b"") for each in sent[1:]))
