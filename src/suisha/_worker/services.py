"""What the parts of a worker share, and what they borrow from its app."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Protocol

from .._brokers.protocol import Broker
from .._core.clock import Clock
from .._core.crew import Crew
from .._core.outage import Outage
from .._core.specs import Plan
from .._producer.outbox import Outbox
from .._telemetry.events import Events
from .held import Held
from .horizon import Horizon
from .report import Reporter


@dataclass(frozen=True)
class Services:
    broker: Broker
    outbox: Outbox
    outage: Outage
    events: Events
    clock: Clock


@dataclass(frozen=True)
class Works:
    plan: Plan
    services: Services
    crew: Crew
    horizon: Horizon
    reporter: Reporter


class Outlet(Protocol):
    """Where a line's messages go when they may start: to handlers, or to a stream's reader."""

    def width(self, head: Held) -> int:
        """How many messages of one FIFO group it takes together, beginning with this one."""

    def offer(self, messages: Sequence[Held]) -> None:
        """Each must come back through `Line.take_back`."""
