"""`examples/webhooks`, against a server on loopback."""

import errno
import hmac
import json
import runpy
import socket
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest
from cryptography.fernet import Fernet

from suisha.testing import harness
from tests.support import ROOT, logged

EXAMPLE = ROOT / "examples/webhooks/webhooks.py"


@pytest.fixture
def example(monkeypatch):
    monkeypatch.setenv("WEBHOOK_KEYS", Fernet.generate_key().decode())
    monkeypatch.setenv("SUISHA_BROKER", "sqs")
    names = runpy.run_path(str(EXAMPLE))
    with harness(names["app"]) as h:
        yield h, names["deliver"]


@pytest.fixture
def receiver():
    """It answers with the status that the event asks for."""
    received = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            body = self.rfile.read(int(self.headers["Content-Length"]))
            signature = hmac.new(b"hush", body, "sha256").hexdigest()
            received.append((self.path, self.headers["Webhook-Signature"] == signature))
            self.send_response(json.loads(body)["status"])
            self.end_headers()

    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"http://127.0.0.1:{server.server_port}", received
        server.shutdown()


def test_each_tenant_gets_signed_events_at_its_own_rate(example, receiver):
    (h, deliver), (url, received) = example, receiver
    for tenant in ["small", "big-shop"] * 5:
        deliver.enqueue(tenant, f"{url}/{tenant}", "hush", {"status": 200})
    assert "hush" not in repr([each.body for each in h.sent("webhooks")])
    h.run(delayed=False)
    assert sorted(received) == [("/big-shop", True)] * 5 + [("/small", True)] * 2
    assert h.run().success == 3


def test_only_an_answer_that_may_pass_is_retried(example, receiver):
    (h, deliver), (url, received) = example, receiver
    for status in (301, 410, 503):
        deliver.enqueue("small", f"{url}/{status}", "hush", {"status": status})
    h.run(raises=False)
    assert [received.count((f"/{status}", True)) for status in (301, 410, 503)] == [1, 1, 12]


def test_one_tenants_outage_leaves_the_breaker_closed(example):
    h, deliver = example
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        for _ in range(30):
            deliver.enqueue("big-shop", f"http://127.0.0.1:{closed.getsockname()[1]}", "hush", {})
        assert h.run(delayed=False).retrying == 30


def test_with_no_network_the_breaker_opens_and_events_expire(example, caplog, monkeypatch):
    def unreachable(*_):
        raise OSError(errno.ENETUNREACH, "Network is unreachable")

    h, deliver = example
    monkeypatch.setattr(socket, "create_connection", unreachable)
    handles = [deliver.enqueue("big-shop", "http://127.0.0.1", "hush", {}) for _ in range(30)]
    h.run(delayed=False)
    h.advance(6 * 3600)
    h.run(raises=False)
    assert "Network is unreachable. It expired" in h.dead()[0].error
    assert logged(caplog, "has opened after 20 failures")
    assert [each.status() for each in handles] == ["failed"] * 20 + ["cancelled"] * 10


def test_it_fits_on_one_screen():
    assert len(EXAMPLE.read_text().splitlines()) <= 45
