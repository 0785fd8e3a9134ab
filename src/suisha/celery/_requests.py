"""Turns a message into the `Request` that Celery's own worker would make of it."""

import base64
from collections.abc import Callable
from typing import Any

from celery.exceptions import NotRegistered
from celery.utils.imports import symbol_by_name
from celery.worker.strategy import hybrid_to_proto2, proto1_to_proto2
from kombu import Message
from kombu.serialization import prepare_accept_content
from kombu.utils.json import loads

from .._wire import kombu
from .._worker.inflight import InFlight


class Requests:
    def __init__(self, celery: Any, hostname: str, url_of: Callable[[str], str]) -> None:
        self._url_of = url_of
        self._celery = celery
        self._tasks = celery.tasks
        self._hostname = hostname
        self._accepted = prepare_accept_content(celery.conf.accept_content)
        self._is_utc = celery.uses_utc_timezone()
        self._classes: dict[Any, Any] = {}

    def of(self, held: InFlight, on_ack: Any, on_reject: Any) -> Any:
        message = message_in(held.open().body, self._accepted)
        info = message.properties["delivery_info"] = message.delivery_info
        info |= {"sqs_message": _as_boto_gives(held), "sqs_queue": self._url_of(held.queue)}
        message.delivery_tag = message.properties["delivery_tag"] = held.delivery.receipt
        if held.delivery.receive_count > 1 or (held.job and held.job.extras.error):
            info["redelivered"] = True
        body, headers, utc = message.decode(), message.headers, self._is_utc
        if isinstance(body, dict):
            convert = hybrid_to_proto2 if "args" in body else proto1_to_proto2
            body, headers, _, utc = convert(message, body)
        if (task := self._tasks.get(headers["task"])) is None:
            raise NotRegistered(headers["task"])
        hash(headers["id"])  # This refuses an id, such as a list, that Celery cannot use as a key.
        if task.Request not in self._classes:
            self._classes[task.Request] = symbol_by_name(task.Request)
        return self._classes[task.Request](
            message,
            on_ack=on_ack,
            on_reject=on_reject,
            app=self._celery,
            hostname=self._hostname,
            task=task,
            body=body,
            headers=headers,
            decoded=True,
            utc=utc,
        )


def message_in(body: str, accepted: set[str]) -> Any:
    """Returns kombu's message. It refuses to decode a content type that is not `accepted`."""
    envelope = loads(kombu.text_of(body))
    properties, body = envelope["properties"], envelope["body"]
    message = Message(
        base64.b64decode(body) if properties.get("body_encoding") == "base64" else body,
        content_type=envelope.get("content-type"),
        content_encoding=envelope.get("content-encoding"),
        headers=envelope.get("headers"),
        properties=properties,
        delivery_info=properties.get("delivery_info"),
        postencode="utf-8",
        accept=accepted,
    )
    if message.errors:  # It could not be decompressed.
        raise message.errors[0][1]
    return message


def _as_boto_gives(held: InFlight) -> dict[str, Any]:
    delivery = held.delivery
    facts = {
        "ApproximateReceiveCount": str(delivery.receive_count),
        "SentTimestamp": str(round(delivery.sent_at * 1000)),
    }
    if delivery.group:
        facts["MessageGroupId"] = delivery.group
    return {
        "MessageId": delivery.id,
        "ReceiptHandle": delivery.receipt,
        "Body": delivery.body,
        "Attributes": facts,
        "MessageAttributes": {
            name: {
                "DataType": each.type,
                "StringValue" if isinstance(each.value, str) else "BinaryValue": each.value,
            }
            for name, each in delivery.attributes.items()
        },
    }
