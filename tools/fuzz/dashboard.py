"""Requests to a real dashboard on each store. None may be answered with a server's error."""

import contextlib
import http.client
import json
import tempfile
from collections.abc import Iterator
from typing import NamedTuple
from urllib.parse import quote, urlencode

from hypothesis import strategies as st

from loopback import free_port
from postgreslab import Postgres
from redislab import Redis
from suisha import App, Flow, Reject, Signal
from suisha._cli import web
from suisha.web import Token, dashboard

from .damage import FRAGMENTS, TO_JSON, Damage, Splice
from .target import Target

_TOKEN = "only-on-loopback"
_JOB, _WORKFLOW = (f"00000000-0000-4000-8000-00000000000{n}" for n in (1, 2))
_TIME = "2026-01-31T08:00:00Z"
_FILTER = {
    "status": "failed",
    "queue": "default",
    "name": "ship",
    "q": "no",
    "last": "1h",
    "since": _TIME,
    "until": "2100-01-01T00:00:00Z",
    "limit": "5",
    "after": "1769846400000000-a",
    "error": "0123abcd",
    "parent": _WORKFLOW,
}


class Sample(NamedTuple):
    """`fields` go in a GET's query, and otherwise in a form, or for the API in JSON."""

    method: str
    path: str
    fields: dict[str, object]


_SAMPLES = [
    *(
        Sample("GET", path, {name: value})
        for path in ("/jobs", "/api/jobs", "/api/counts", "/all/retry")
        for name, value in _FILTER.items()
    ),
    *(Sample("GET", path, {"range": "day", "queue": "default"}) for path in ("/", "/api/history")),
    *(Sample("GET", path, {"range": "day"}) for path in ("/errors", "/api/errors")),
    Sample("GET", "/figures", {"range": "day", "sort": "slower"}),
    Sample("GET", "/api/figures", {"since": _TIME}),
    Sample("GET", "/api/figures", {"until": _TIME}),
    Sample("GET", "/schedules", {"q": "night", "after": "a"}),
    Sample("GET", "/api/schedules/stored", {"after": "a"}),
    Sample("GET", "/dead/default", {"read": "1", "error": "no"}),
    Sample("GET", "/workflows", {"token": "wrong"}),
    *(
        Sample("GET", path, {})
        for id in (_JOB, _WORKFLOW)
        for path in (f"/jobs/{id}", f"/api/waiting/{id}", f"/api/workflows/{id}/steps")
    ),
    Sample("GET", "/static/dashboard.css", {}),
    Sample("POST", "/jobs", {"action": "retry", "id": _JOB, "back": "/jobs"}),
    Sample("POST", "/jobs", {"confirmed": "cancel", "id": _JOB, "key": "k", "back": "/jobs"}),
    Sample("POST", f"/signals/{_WORKFLOW}", {"name": "other", "value": "[1]", "key": "k"}),
    Sample("POST", "/queues/default", {"action": "resume", "back": "/queues"}),
    Sample("POST", "/schedules", {"action": "run", "name": "nightly", "key": "k", "back": "/"}),
    Sample("POST", "/dead/default", {"action": "delete", "ids": "a b"}),
    Sample("POST", "/api/jobs/cancel", {"ids": [_JOB]}),
    Sample("POST", "/api/previews/retry", {"ids": [_JOB]}),
    Sample("POST", f"/api/workflows/{_WORKFLOW}/signal", {"name": "other", "value": 1, "id": "k"}),
    Sample("POST", "/api/schedules/pause", {"name": "nightly"}),
]


def _requests(sample: Sample) -> st.SearchStrategy[tuple[str, str, str]]:
    """Returns the method, the address and the body, with damage in one place."""
    is_json = sample.method == "POST" and sample.path.startswith("/api/")
    splices = st.builds(Splice, st.integers(0, 99), st.sampled_from([0, 1, 4]), FRAGMENTS)
    splices |= st.builds(Splice, st.just(0), st.just(10**6), FRAGMENTS)

    def written(path: str, fields: dict[str, object]) -> tuple[str, str, str]:
        if sample.method == "GET":
            return "GET", f"{quote(path)}?{urlencode(fields)}", ""
        return "POST", quote(path), json.dumps(fields) if is_json else urlencode(fields)

    def in_json(damage: Damage) -> tuple[str, str, str]:
        return "POST", sample.path, damage.to([json.dumps(sample.fields)])

    def in_field(name: str, splice: Splice) -> tuple[str, str, str]:
        return written(sample.path, sample.fields | {name: splice(sample.fields[name])})

    if not sample.fields:
        return splices.map(lambda splice: written(f"/{splice(sample.path[1:])}", {}))
    if is_json:
        return TO_JSON.map(in_json)
    return st.builds(in_field, st.sampled_from(list(sample.fields)), splices)


def _busy(app: App) -> App:
    @app.job
    def ship(order: int = 1) -> None:
        raise Reject("No such order.")

    @app.workflow
    def fulfil(flow: Flow) -> None:
        flow.wait("review", Signal("reviewed"))

    ship.using(id=_JOB).enqueue()
    fulfil.using(id=_WORKFLOW).enqueue()
    app.drain()
    app.admin.schedule("nightly", ship.prepare(), cron="@daily")
    return app


@contextlib.contextmanager
def dashboard_requests() -> Iterator[Target]:
    with contextlib.ExitStack() as stack:
        servers = map(stack.enter_context, [Redis(), Postgres(free_port(), quiet=True)])
        ports = []
        for store in (None, *(each.url for each in servers)):
            folder = stack.enter_context(tempfile.TemporaryDirectory())
            app = _busy(App(broker=f"local:{folder}", store=store))
            stack.callback(app.close)
            listener = stack.enter_context(web.listen("127.0.0.1", 0))
            stack.enter_context(web.on_thread(dashboard(app, auth=Token(_TOKEN)), listener))
            ports.append(listener.getsockname()[1])

        def feed(request: tuple[str, str, str]) -> bool:
            return max(_status(port, *request) for port in ports) < 400

        yield Target(st.sampled_from(_SAMPLES).flatmap(_requests), feed)


def _status(port: int, method: str, address: str, body: str) -> int:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", port, timeout=30)) as server:
        try:
            server.request(method, address, body.encode(), {"Authorization": f"Bearer {_TOKEN}"})
            response = server.getresponse()
            page = response.read()
        except ConnectionError:
            assert len(address) > 2**16, "It hung up."  # The HTTP server refuses such an address.
            return 414
    assert response.status < 500, page[-3000:]
    return response.status
