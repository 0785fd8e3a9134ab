"""A message as a handler sees it."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import UTC, datetime
from decimal import Decimal
from typing import Generic, TypeVar

T_co = TypeVar("T_co", covariant=True)

AttributeValue = str | int | float | Decimal | bytes


@dataclass(kw_only=True, slots=True, eq=False)
class Message(Generic[T_co]):
    """One received message. `value` is its body, decoded."""

    value: T_co
    id: str = ""
    body: str = field(default="", repr=False)
    raw_body: str = field(default="", repr=False)
    attributes: Mapping[str, AttributeValue] = field(default_factory=dict)
    group: str | None = None
    dedup: str | None = None
    receive_count: int = 1
    sent_at: datetime = field(default_factory=lambda: datetime.now(UTC))
