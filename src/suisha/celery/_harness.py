"""Inside a test harness, sends a Celery app's tasks to the harness's broker, by its clock."""

import contextlib
import os
from collections.abc import Callable, Iterator
from datetime import datetime
from typing import Any

from kombu import Connection, Producer
from kombu.transport import virtual
from kombu.utils.json import dumps

from .._app.wiring import Wiring
from .._core import io, sqs
from .._core.errors import BrokerError
from .._wire import kombu


@contextlib.contextmanager
def diverted(app: Any, wiring: Wiring, add_queue: Callable[[str], None]) -> Iterator[None]:
    def put(queue: str, message: dict[str, Any]) -> None:
        add_queue(queue)
        address, properties = wiring.address(queue), message["properties"]
        outgoing = sqs.Outgoing(kombu.encoded(dumps(message)))
        if sqs.is_fifo(address):
            outgoing.group = properties.get("MessageGroupId", "default")
            outgoing.dedup = properties.get("MessageDeduplicationId") or os.urandom(16).hex()
        if isinstance(result := io.run(_send(wiring, address, outgoing)), BrokerError):
            raise result

    def send_task_message(_producer: Any, *args: Any, **options: Any) -> Any:
        return send(Producer(connection), *args, **options)

    connection = Connection(transport=_Transport, transport_options={"put": put})
    send, was_eager = app.amqp.send_task_message, app.conf.task_always_eager
    app.amqp.send_task_message = send_task_message
    app.conf.task_always_eager = False
    app.now = lambda: datetime.fromtimestamp(wiring.clock.now(), app.timezone)
    try:
        yield
    finally:
        app.amqp.send_task_message, app.conf.task_always_eager = send, was_eager
        del app.now
        connection.close()


async def _send(wiring: Wiring, address: str, message: sqs.Outgoing) -> str | BrokerError:
    return await wiring.services.sender.send(address, message)


class _Channel(virtual.Channel):
    def _put(self, queue: str, message: dict[str, Any], **_: object) -> None:
        self.connection.client.transport_options["put"](queue, message)


class _Transport(virtual.Transport):
    Channel = _Channel
    driver_type = driver_name = "suisha"
