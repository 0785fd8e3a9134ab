"""Messages and queues as SQS sees them, and its limits. Every broker keeps to these."""

import math
import re
from collections.abc import Mapping
from types import MappingProxyType

from msgspec import Struct

MAX_BATCH = 10
MAX_BYTES = 1_048_576
"""Of one message, and of one batch."""
OLD_MAX_BYTES = 262_144
"""What queues that were made before the limit rose may still have."""
MAX_PAYLOAD = 64 * MAX_BYTES
"""Suisha's own limit, on a body that goes through S3."""
MAX_ATTRIBUTES = 10
MAX_DELAY = 900
MAX_WAIT = 20
MAX_VISIBILITY = 43_200
"""Counted from the receive, however often it is extended."""
TIME_SLACK = 1e-5
"""Due times are written to the microsecond, so a smaller gap than this is only rounding."""
FORBIDDEN_CHARACTER = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


class Attribute(Struct, frozen=True, gc=False):
    type: str
    """`String`, `Number` or `Binary`, perhaps followed by a dot and a label."""
    value: str | bytes


Attributes = Mapping[str, Attribute]
NO_ATTRIBUTES: Attributes = MappingProxyType({})


class Outgoing(Struct, gc=False):
    body: str
    attributes: Attributes = NO_ATTRIBUTES
    delay: int = 0
    group: str | None = None
    dedup: str | None = None

    @property
    def size(self) -> int:
        """The bytes that count toward `MAX_BYTES`."""
        size = _length(self.body)
        for name, attribute in self.attributes.items():
            size += _length(name) + _length(attribute.type) + _length(attribute.value)
        return size


class Delivery(Struct, gc=False):
    """One receive of one message."""

    id: str
    receipt: str
    body: str
    receive_count: int
    sent_at: float
    attributes: Attributes = NO_ATTRIBUTES
    group: str | None = None
    dedup: str | None = None
    source: str | None = None
    """The address of the queue whose redrive policy moved it here."""


class QueueInfo(Struct, frozen=True):
    visibility: int = 30
    retention: int = 4 * 86_400
    max_bytes: int = MAX_BYTES
    dead_letters: str | None = None
    """The address of the redrive policy's target."""
    max_receives: int | None = None


class Depth(Struct, frozen=True):
    ready: int
    in_flight: int
    delayed: int


def dead_letter_layout(name: str, visibility: int = 30, max_receives: int = 100) -> QueueInfo:
    """The settings of a queue that Suisha makes."""
    stem = name.removesuffix(".fifo")
    return QueueInfo(
        visibility, dead_letters=f"{stem}-dead{name[len(stem) :]}", max_receives=max_receives
    )


def is_named_after(target: str, source: str) -> bool:
    return name_in(target) == dead_letter_layout(name_in(source)).dead_letters


DEAD_LETTER_QUEUE = QueueInfo(retention=14 * 86_400)


def delay_until(due: float, now: float) -> int:
    """As much of the wait as one message can carry, rounded so that it never ends early."""
    return min(max(math.ceil(due - now - TIME_SLACK / 10), 0), MAX_DELAY)


def is_fifo(address: str) -> bool:
    return address.endswith(".fifo")


def name_in(address: str) -> str:
    """The queue's own name, from an address: a name, a URL or an ARN."""
    return address.rpartition("/")[2].rpartition(":")[2]


def _length(value: str | bytes) -> int:
    return len(value) if isinstance(value, bytes) or value.isascii() else len(value.encode())
