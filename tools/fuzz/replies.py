"""What a server or a proxy may answer, over a real connection."""

import asyncio
import contextlib
import http.server
import json
import threading
from collections.abc import Iterator

from hypothesis import strategies as st

from suisha import App, BrokerError
from suisha._core import io
from suisha._core.sqs import Outgoing

from .damage import TO_JSON, TO_TEXT, Damage
from .target import Target

_MESSAGE = {
    "MessageId": "1",
    "ReceiptHandle": "r",
    "Body": "{}",
    "Attributes": {"ApproximateReceiveCount": "1", "SentTimestamp": "1769846400000"},
    "MessageAttributes": {"blob": {"DataType": "Binary", "BinaryValue": "AAE="}},
}
_SETTINGS = {
    "VisibilityTimeout": "30",
    "MessageRetentionPeriod": "60",
    "MaximumMessageSize": "1024",
    "RedrivePolicy": json.dumps({"deadLetterTargetArn": "arn", "maxReceiveCount": 5}),
    **{f"ApproximateNumberOfMessages{kind}": "0" for kind in ("", "NotVisible", "Delayed")},
}
_BATCH = {
    "Successful": [{"Id": "0", "MessageId": "1"}],
    "Failed": [{"Id": "1", "Code": "InternalError", "Message": "No", "SenderFault": False}],
}
_CALLS = [
    (lambda broker, q: broker.receive(q, 10, 0, 30, asyncio.Event()), {"Messages": [_MESSAGE]}),
    (lambda broker, q: broker.send(q, [Outgoing("a"), Outgoing("b")]), _BATCH),
    (lambda broker, q: broker.delete(q, ["a", "b"]), _BATCH),
    (lambda broker, q: broker.describe(q), {"Attributes": _SETTINGS}),
    (lambda broker, q: broker.depth(q), {"Attributes": _SETTINGS}),
]
_REFUSAL = json.dumps({"__type": "com.amazon#InvalidSignatureException", "message": "Too old"})
_HEAD = "HTTP/1.1 {} Words\r\nDate: Sat, 31 Jan 2026 08:00:00 GMT\r\nConnection: close\r\n"


class _Server(http.server.BaseHTTPRequestHandler):
    reply = b""

    def do_POST(self) -> None:
        self.rfile.read(int(self.headers["content-length"]))
        with contextlib.suppress(OSError):
            self.wfile.write(self.reply)


def _framings(status: int, body: str) -> list[str]:
    head, size = _HEAD.format(status), len(body.encode())
    return [
        f"{head}Content-Length: {size}\r\nx-amzn-query-error: Throttling;Sender\r\n\r\n{body}",
        f"{head}Transfer-Encoding: chunked\r\n\r\n{size:x}\r\n{body}\r\n0\r\n\r\n",
        f"HTTP/1.1 100 Continue\r\n\r\n{head}\r\n{body}",
    ]


@contextlib.contextmanager
def http_replies() -> Iterator[Target]:
    server = http.server.HTTPServer(("127.0.0.1", 0), _Server)
    threading.Thread(target=server.serve_forever, daemon=True).start()
    address = f"http://127.0.0.1:{server.server_port}"
    broker = App(broker="sqs", endpoint_url=address)._wiring.services.broker

    def feed(chosen: tuple[int, int, bool, Damage]) -> bool:
        which, status, is_in_body, damage = chosen
        call, answer = _CALLS[which]
        body = json.dumps(answer) if status == 200 else _REFUSAL
        framings = _framings(status, damage.to([body]) if is_in_body else body)
        _Server.reply = (framings[0] if is_in_body else damage.to(framings)).encode()
        try:
            io.run(call(broker, f"{address}/000000000000/jobs"))
        except BrokerError:
            return False
        return True

    calls, statuses = st.integers(0, len(_CALLS) - 1), st.sampled_from([200, 200, 400, 503])
    in_body = st.tuples(calls, statuses, st.just(True), TO_JSON)
    try:
        yield Target(in_body | st.tuples(calls, statuses, st.just(False), TO_TEXT), feed)
    finally:
        server.shutdown()
        server.server_close()
