"""A message from its receive to its settlement."""

import asyncio

from msgspec import Struct

from .._core.outcomes import Outcome
from .._core.specs import HandlerSpec
from .._core.sqs import Delivery
from .._wire.envelope import Envelope


class Held(Struct, eq=False):
    """The I/O thread owns it, but for the runner, which sets `outcome` and `duration`."""

    delivery: Delivery
    queue: str

    # Kept by the lease keeper, by the clock's monotonic time.
    asked_at: float
    expires_at: float
    renewal: asyncio.Future[None] | None = None
    lost: bool = False
    deleting: bool = False
    settled: bool = False

    # Set by the router.
    job: Envelope | None = None
    handler: HandlerSpec | None = None
    attempt: int = 1
    suspect: bool = False

    outcome: Outcome | None = None
    duration: float | None = None

    @property
    def id(self) -> str:
        return self.job.id if self.job else self.delivery.id

    @property
    def name(self) -> str:
        if self.job:
            return self.job.type
        return self.handler.name if self.handler else ""
