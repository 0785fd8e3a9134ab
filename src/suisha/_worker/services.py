"""What a worker borrows from its app."""

from dataclasses import dataclass

from .._brokers.protocol import Broker
from .._core.clock import Clock
from .._core.outage import Outage
from .._producer.outbox import Outbox
from .._telemetry.events import Events


@dataclass(frozen=True)
class Services:
    broker: Broker
    outbox: Outbox
    outage: Outage
    events: Events
    clock: Clock
