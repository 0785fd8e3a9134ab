"""Lambda's Runtime API on loopback, for AWS's own runtime client to run a function against."""

import json
import queue
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any, NamedTuple

_ARN = "arn:aws:lambda:us-east-1:000000000000:function:f"


class Answer(NamedTuple):
    kind: str
    """`response` or `error`."""
    body: Any
    in_time: bool


class RuntimeApi:
    """Give `env` to `python -m awslambdaric module.handler`, then `invoke` it."""

    def __init__(self) -> None:
        events = self._events = queue.SimpleQueue[tuple[object, float] | None]()
        answers = self._answers = queue.SimpleQueue[tuple[str, Any, float]]()

        class Handler(BaseHTTPRequestHandler):
            def do_GET(self) -> None:
                if invocation := events.get():
                    event, deadline = invocation
                    headers = {
                        "Lambda-Runtime-Aws-Request-Id": "request",
                        "Lambda-Runtime-Deadline-Ms": str(int(deadline * 1000)),
                        "Lambda-Runtime-Invoked-Function-Arn": _ARN,
                    }
                    self.reply(200, headers, json.dumps(event).encode())

            def do_POST(self) -> None:
                body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
                answers.put((self.path.rpartition("/")[2], body, time.time()))
                self.reply(202, {}, b"{}")

            def reply(self, status: int, headers: dict[str, str], body: bytes) -> None:
                self.send_response(status)
                headers |= {"Content-Type": "application/json", "Content-Length": str(len(body))}
                for name, value in headers.items():
                    self.send_header(name, value)
                self.end_headers()
                self.wfile.write(body)

            def log_message(self, *_: object) -> None:
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self._server.handle_error = lambda *_: None  # A function that is killed hangs up.
        self._deadline = 0.0
        self.env = {
            "AWS_LAMBDA_RUNTIME_API": f"127.0.0.1:{self._server.server_port}",
            "AWS_LAMBDA_FUNCTION_NAME": "f",
        }

    def __enter__(self) -> "RuntimeApi":
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        self._events.put(None)
        self._server.shutdown()
        self._server.server_close()

    def begin(self, event: object, seconds: float = 30) -> None:
        self._deadline = time.time() + seconds
        self._events.put((event, self._deadline))

    def invoke(self, event: object, seconds: float = 30) -> Answer:
        self.begin(event, seconds)
        kind, body, at = self._answers.get(timeout=seconds + 30)
        return Answer(kind, body, at < self._deadline)


def sqs_event(queue: str, messages: list[dict[str, Any]]) -> dict[str, Any]:
    """What a mapping makes of the messages that ReceiveMessage gave it."""
    records = [
        {
            "messageId": message["MessageId"],
            "receiptHandle": message["ReceiptHandle"],
            "body": message["Body"],
            "attributes": message["Attributes"],
            "messageAttributes": {},
            "eventSource": "aws:sqs",
            "eventSourceARN": f"arn:aws:sqs:us-east-1:000000000000:{queue}",
            "awsRegion": "us-east-1",
        }
        for message in messages
    ]
    return {"Records": records}
