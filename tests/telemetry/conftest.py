"""A Sentry server on loopback. The SDK patches its process, so it runs only in subprocesses."""

import gzip
import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Sentry(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Envelopes)
        self.dsn = f"http://key@127.0.0.1:{self.server_port}/1"
        self.items = []

    def events(self, name=None):
        events = [item for kind, item in self.items if kind == "event"]
        return [each for each in events if name in (None, each.get("tags", {}).get("job.name"))]

    def transactions(self):
        """The name, trace and success of each. Version 2 sends transactions, and 3 spans."""
        spans = [span for kind, item in self.items if kind == "span" for span in item["items"]]
        found = [(s["name"], s["trace_id"], s["status"] == "ok") for s in spans if s["is_segment"]]
        for item in [item for kind, item in self.items if kind == "transaction"]:
            trace = item["contexts"]["trace"]
            found.append((item["transaction"], trace["trace_id"], trace.get("status") == "ok"))
        return found


class _Envelopes(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["Content-Length"]))
        body = gzip.decompress(body) if self.headers["Content-Encoding"] == "gzip" else body
        _, *lines = map(json.loads, body.splitlines())
        self.server.items += zip([head["type"] for head in lines[::2]], lines[1::2], strict=True)
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture
def sentry(monkeypatch):
    with Sentry() as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        monkeypatch.setenv("SENTRY_DSN", server.dsn)
        monkeypatch.setenv("SENTRY_RELEASE", "1")
        yield server
        server.shutdown()
