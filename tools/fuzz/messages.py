"""Messages, which take a worker's whole way in the harness. Each must run, wait or die clearly."""

import contextlib
import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any
from uuid import UUID
from zoneinfo import ZoneInfo

import suisha.celery
from suisha import App, Flow, Message, SuishaError
from suisha._core import io
from suisha._core.sqs import FORBIDDEN_CHARACTER
from suisha._wire import content, lambda_event, pointer
from suisha._wire.encryption import new_key
from suisha.aws import EventBridgeEvent, S3Event
from suisha.testing import Harness, harness

from .damage import TO_JSON, Damage
from .target import Target

_CLEAR = re.compile(
    r"(ArgumentError|SuishaError|UnknownArgument|UnknownKey|WorkflowError|StepFailed): "
)
_NOW = "2026-01-31T08:00:00Z"
_S3 = {"bucket": {"name": "scans"}, "object": {"key": "a+b%2F", "size": 3, "eTag": "f"}}


@dataclass
class Order:
    id: UUID
    total: Decimal
    placed: datetime
    tags: dict[str, list[int]]


_ORDER = Order(UUID(int=7), Decimal("1.5"), datetime(2026, 1, 31, tzinfo=UTC), {"a": [1]})
_ORDER_JSON = {"id": str(_ORDER.id), "total": "1.5", "placed": _NOW, "tags": {"a": [1]}}


def _through(
    app: App, queue: str, samples: Callable[[Harness], list[str]]
) -> Callable[[Damage], bool]:
    def feed(damage: Damage) -> bool:
        with harness(app) as h:
            body = FORBIDDEN_CHARACTER.sub("", damage.to(samples(h)))
            io.run(app._wiring.services.broker.purge(app._wiring.address(queue)))
            app.queue(queue).send(body or " ")
            report = h.run(raises=False, delayed=False, max_messages=50)
            for letter in (dead := h.dead()):
                assert _CLEAR.match(letter.error), letter.error
            app.admin.jobs()  # Its record can be read.
            # Only a job with a feature, or a task, can be dropped for having expired or ended.
            may_drop = '"needs"' in body or queue == "celery"
            assert may_drop or report.success or dead or h.sent(queue), "It has vanished."
            return not dead

    return feed


@contextlib.contextmanager
def jobs() -> Iterator[Target]:
    app, keyed = App(), App(encrypt=[new_key()])

    def ship(order: Order, when: datetime | None = None, note: Any = None) -> int:
        return 1

    def fulfil(flow: Flow, count: int) -> None:
        flow.map("parts", [job.prepare(_ORDER)] * 2, window=1)

    job, workflow = app.job(redact=["note"])(ship), app.workflow(fulfil)
    secret = keyed.job(ship)

    def encrypted(h: Harness) -> list[str]:
        secret.enqueue(_ORDER)
        return [each.body for each in h.sent("default")]

    def samples(h: Harness) -> list[str]:
        """The originals leave in the store what the damaged copy refers to."""
        workflow.enqueue(2)
        h.run(max_messages=1)
        workflow.enqueue(2)
        job.enqueue(_ORDER, datetime(2026, 1, 31, tzinfo=ZoneInfo("Asia/Tokyo")), note="secret")
        job.using(delay=5, expires=60, headers={"a": "b"}, unique="u").enqueue(_ORDER)
        job.using(unique="d", debounce=1, debounce_max=2).enqueue(_ORDER)
        bodies = [each.body for each in h.sent("default")]
        every_key = json.loads(bodies[2])
        unset = "due", "headers", "waiting_since", "trace", "tick", "error", "limited_since"
        every_key["suisha"] |= dict.fromkeys(unset)
        every_key["suisha"] |= {"generation": 0, "expires": "2100-01-01T00:00:00Z", "needs": []}
        return [*bodies, json.dumps(every_key)]

    plainly, secretly = _through(app, "default", samples), _through(keyed, "default", encrypted)
    yield Target(TO_JSON, lambda damage: (plainly if damage.sample % 5 else secretly)(damage))


@contextlib.contextmanager
def celery_tasks() -> Iterator[Target]:
    import celery

    app, tasks = App(), celery.Celery("fuzz", broker="sqs://", backend="cache+memory://")
    suisha.celery.install(app, tasks)

    @tasks.task(name="add")
    def add(*args: object, **keywords: object) -> int:
        return 1

    def samples(h: Harness) -> list[str]:
        add.apply_async((1, 2), {"c": [3]}, expires=3600, time_limit=5, link=add.s())
        add.apply_async((1, 2), countdown=5, compression="zlib", shadow="sum")
        (add.s(1) | add.s(2)).apply_async()
        message = tasks.amqp.as_task_v1(str(_ORDER.id), "add", (1,), {}, now=tasks.now())
        tasks.amqp.send_task_message(None, "add", message, queue="celery")
        return [each.body for each in h.sent("celery")]

    yield Target(TO_JSON, _through(app, "celery", samples))


@contextlib.contextmanager
def envelopes() -> Iterator[Target]:
    app = App()

    @app.consumer("orders")
    def on_order(message: Message[Order]) -> None: ...

    @app.consumer("scans")
    def on_scan(event: S3Event) -> None: ...

    @app.consumer("bus")
    def on_event(event: EventBridgeEvent[Order]) -> None: ...

    scan = {"Records": [{"eventName": "ObjectCreated:Put", "eventTime": _NOW, "s3": _S3}]}
    event = {"id": "1", "detail-type": "Placed", "source": "aws.s3", "time": _NOW, "resources": []}
    bodies = {
        "orders": [_ORDER_JSON],
        "scans": [scan, event | {"detail": _S3}],
        "bus": [event | {"detail": _ORDER_JSON}, event | {"detail": json.dumps(_ORDER_JSON)}],
    }
    feeds = [
        _through(app, queue, lambda _, texts=texts: [*texts, *map(_from_sns, texts)])
        for queue, texts in ((queue, list(map(json.dumps, own))) for queue, own in bodies.items())
    ]
    yield Target(TO_JSON, lambda damage: feeds[damage.sample // 10 % len(feeds)](damage))


@contextlib.contextmanager
def lambda_events() -> Iterator[Target]:
    record = {
        "messageId": "1",
        "receiptHandle": "r",
        "eventSourceARN": "arn:aws:sqs:us-east-1:000000000000:orders",
        "attributes": {"ApproximateReceiveCount": "1", "SentTimestamp": "1769846400000"},
        "messageAttributes": {
            "ExtendedPayloadSize": {"dataType": "Number", "stringValue": "5"},
            "blob": {"dataType": "Binary", "binaryValue": "AAE="},
        },
    }
    stowed = ["software.amazon.payloadoffloading.PayloadS3Pointer"]
    stowed.append({"s3BucketName": "b", "s3Key": "k"})
    bodies = json.dumps(stowed), _from_sns("{}")
    samples = [json.dumps({"Records": [record | {"body": body}]}) for body in bodies]

    def feed(damage: Damage) -> bool:
        try:
            event = json.loads(damage.to(samples))
        except (ValueError, RecursionError):
            return False  # Lambda's runtime refuses it first.
        try:
            queues = lambda_event.deliveries(event)
        except SuishaError:
            return False
        for delivery in (each for deliveries in queues.values() for each in deliveries):
            opened = content.unwrap(delivery.body, delivery.attributes)
            content.message_of(delivery, opened, opened.body, None)
            pointer.read(opened)
        return True

    yield Target(TO_JSON, feed)


def _from_sns(body: str) -> str:
    kinds = {"Number": "1.5", "Binary": "AAE=", "String.Array": '["a"]'}
    return json.dumps(
        {
            "Type": "Notification",
            "MessageId": "1",
            "TopicArn": "arn:aws:sns:us-east-1:000000000000:orders",
            "Subject": "Placed",
            "Message": body,
            "Timestamp": _NOW,
            "MessageAttributes": {k[:6]: {"Type": k, "Value": v} for k, v in kinds.items()},
        }
    )
