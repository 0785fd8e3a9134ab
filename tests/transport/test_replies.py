"""Replies that SQS would never give."""

import asyncio
import http.server
import json
import threading

import pytest

from suisha import App, BrokerError
from suisha._core import io

DATE = "Sat, 31 Jan 2026 08:00:00 GMT"
DEEP = '{"Other": ' + "[" * 100_000
LATE = {"MessageId": "1", "ReceiptHandle": "1", "Attributes": {"SentTimestamp": "9" * 400}}
TOO_OLD = json.dumps({"__type": "InvalidSignatureException", "message": "Too old"})


@pytest.mark.parametrize(
    ("status", "date", "body", "words"),
    [
        pytest.param(200, DATE, DEEP, "as SQS does", id="deep answer"),
        pytest.param(400, DATE, DEEP, "HTTP 400", id="deep refusal"),
        pytest.param(200, DATE, json.dumps({"Messages": [LATE]}), "as SQS does", id="huge time"),
        pytest.param(400, DATE.replace("2026", "9" * 20), TOO_OLD, "Too old", id="huge date"),
    ],
)
def test_a_reply_that_overflows_is_a_broker_error(status, date, body, words):
    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            self.rfile.read(int(self.headers["content-length"]))
            head = f"HTTP/1.1 {status} Words\r\nDate: {date}\r\nConnection: close\r\n"
            self.wfile.write(f"{head}Content-Length: {len(body)}\r\n\r\n{body}".encode())

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        address = f"http://127.0.0.1:{server.server_port}"
        broker = App(broker="sqs", endpoint_url=address)._wiring.services.broker
        try:
            with pytest.raises(BrokerError, match=words):
                io.run(broker.receive(f"{address}/000000000000/jobs", 1, 0, 30, asyncio.Event()))
        finally:
            server.shutdown()
