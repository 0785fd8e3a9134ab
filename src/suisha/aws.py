"""AWS's own events. Annotate a consumer with one to have it decoded."""

from dataclasses import dataclass
from datetime import datetime
from typing import Generic, TypeVar

__all__ = ["EventBridgeEvent", "S3Event"]

_Detail_co = TypeVar("_Detail_co", covariant=True)


@dataclass(frozen=True, kw_only=True, slots=True)
class S3Event:
    """What happened to one object, from an S3 notification or from S3 by way of EventBridge."""

    bucket: str
    key: str
    """Decoded, so it can go straight to `get_object`."""
    name: str
    """As sent: `ObjectCreated:Put` in a notification, `Object Created` from EventBridge."""
    time: datetime
    size: int | None = None
    etag: str | None = None
    version_id: str | None = None
    sequencer: str | None = None


@dataclass(frozen=True, kw_only=True, slots=True)
class EventBridgeEvent(Generic[_Detail_co]):
    detail: _Detail_co
    detail_type: str
    source: str
    id: str
    time: datetime
    account: str = ""
    region: str = ""
    resources: tuple[str, ...] = ()
