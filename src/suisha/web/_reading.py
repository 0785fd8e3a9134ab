"""Parses and checks requests."""

import contextlib
from collections.abc import Mapping
from datetime import UTC, datetime, timedelta
from typing import Annotated, TypeVar, cast
from urllib.parse import parse_qsl, quote, unquote, urlsplit

import msgspec
from msgspec import Meta, Struct
from starlette.datastructures import ImmutableMultiDict
from starlette.exceptions import HTTPException
from starlette.requests import Request

from .._admin.searching import MOST_SEARCHED, Selection, Which
from .._core.checks import did_you_mean
from .._core.records import Status
from .._wire import text

T = TypeVar("T")

Refused = HTTPException
Form = ImmutableMultiDict[str, str]

SPANS = {"15m": 900, "1h": 3600, "24h": 86_400, "7d": 7 * 86_400}
LARGEST_BODY = 2**21
Words = Annotated[str, Meta(max_length=500)]
Time = Annotated[datetime, Meta(tz=True)]
_EXPECTED = {
    **dict.fromkeys(("since", "until"), "a time with its zone, such as 2026-01-31T08:00:00Z"),
    **dict.fromkeys(("q", "name", "queue", "error", "after"), "500 characters at most"),
    "limit": f"a whole number from 1 to {MOST_SEARCHED // 10}",
    "read": "the number that the page's own button gives",
}


class JobFilter(Struct, forbid_unknown_fields=True):
    status: Words | None = None
    queue: Words | None = None
    name: Words | None = None
    q: Words = ""
    last: Words | None = None
    since: Time | None = None
    until: Time | None = None
    after: Words | None = None
    error: Words | None = None
    parent: Words | None = None
    limit: Annotated[int, Meta(ge=1, le=MOST_SEARCHED // 10)] = 50

    def which(self, now: float) -> Which:
        """Return this filter as the keyword arguments of an admin search."""
        since = self.since
        if self.last:
            since = datetime.fromtimestamp(now, UTC) - timedelta(seconds=one_of(SPANS, self.last))
        return Which(
            status=cast(Status | None, self.status),  # The search checks it against the store.
            queue=self.queue,
            name=self.name,
            since=since,
            until=self.until,
            after=self.after,
            error=self.error,
            parent=self.parent,
        )

    def selection(self, now: float) -> Selection:
        return Selection(self.q, **self.which(now))


class ChartFilter(Struct, forbid_unknown_fields=True):
    range: str = "hour"
    queue: str | None = None


def query(request: Request, shape: type[T]) -> T:
    """Parse the query string as `shape`. A field that was left empty counts as not given.

    A link to a page may have gained a field such as `utm_source` on its way. So a page ignores one
    that it does not know, unless that looks like a misspelt filter.
    """
    given = {name: v.strip() for name, v in request.query_params.items() if v.strip()}
    known = [field.name for field in msgspec.structs.fields(shape)]  # type: ignore[arg-type]
    for name in given.keys() - known:
        if hint := did_you_mean(name[:100], known):
            raise Refused(400, f"The address has no filter {name!r:.100}.{hint}")
        if not is_for_api(request):
            del given[name]
    try:
        return msgspec.convert(given, shape, strict=False)
    except msgspec.ValidationError as error:
        name = str(error).rpartition("`$.")[2].removesuffix("`")
        why = f"{name} must be {_EXPECTED[name]}" if name in _EXPECTED else f"{error!s:.300}"
        raise Refused(400, f"The address has a filter that is wrong: {why}.") from None


def one_of(choices: Mapping[str, T], chosen: str) -> T:
    if chosen not in choices:
        raise Refused(400, f"{chosen!r:.100} is not one of: {', '.join(choices)}.")
    return choices[chosen]


async def form(request: Request) -> Form:
    return Form(parse_qsl(await _body(request)))


async def json(request: Request, shape: type[T]) -> T:
    try:
        return msgspec.json.decode(text.checked(await _body(request) or "{}"), type=shape)
    except ValueError as error:
        raise Refused(400, f"The body is wrong: {error!s:.300}.") from None


def path(request: Request) -> str:
    """Return the request's path, relative to where the dashboard is mounted."""
    return "/" + str(request.scope["path"]).removeprefix(root(request)).lstrip("/")


def root(request: Request) -> str:
    return str(request.scope.get("root_path", "")).rstrip("/")


def came_from(request: Request) -> str:
    """Return the dashboard's page that the request was made from, or else the overview."""
    with contextlib.suppress(ValueError):
        source = urlsplit(request.headers.get("referer", ""))
        if (there := unquote(source.path)).startswith(f"{root(request)}/"):
            return f"{quote(there.removeprefix(root(request)))}?{source.query}".removesuffix("?")
    return "/"


def is_for_api(request: Request) -> bool:
    return path(request).startswith("/api/")


async def _body(request: Request) -> str:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > LARGEST_BODY:
            raise Refused(413, f"The body is over {LARGEST_BODY:,} bytes.")
    return body.decode("utf-8-sig", "replace")
