"""A message from its receive to its settlement."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from .._core.message import Message
from .._core.outcomes import Outcome
from .._core.specs import HandlerSpec
from .._core.sqs import Delivery
from .._wire import redaction
from .._wire.content import Content, unwrap
from .._wire.envelope import Envelope


class Held(Struct, eq=False):
    """The I/O thread owns it, but whoever runs it sets `messages`, `outcome` and `duration`."""

    delivery: Delivery
    queue: str

    # Kept by the lease keeper, by the clock's monotonic time.
    asked_at: float
    expires_at: float
    renewal: asyncio.Future[None] | None = None
    lost: bool = False
    deleting: bool = False
    settled: bool = False

    # Kept by the lanes, on a FIFO queue.
    lane: str | None = None
    behind: bool = False
    """It came behind another of its group, so no earlier receive has started it."""
    away: bool = False
    """With its handler, or being fetched."""
    failures: int = 0
    """Since this receive."""

    # Set by the router.
    content: Content | None = None
    job: Envelope | None = None
    handler: HandlerSpec | None = None
    attempt: int = 1
    suspect: bool = False

    messages: Sequence[Message[Any]] = ()
    outcome: Outcome | None = None
    duration: float | None = None

    # Set with them, but only for a store.
    began: float | None = None
    progress: tuple[float, str] | None = None
    trace: str = ""
    result: str | None = None
    no_result: str = ""
    secrets: redaction.Redacted | None = None
    """Those of its whole batch, which one error may quote."""

    @property
    def id(self) -> str:
        return self.job.id if self.job else self.delivery.id

    @property
    def name(self) -> str:
        if self.job:
            return self.job.type
        return self.handler.name if self.handler else ""

    @property
    def in_place(self) -> bool:
        """Whether it waits as itself, by visibility, rather than as a new copy."""
        return self.job is None or self.lane is not None

    @property
    def unique(self) -> str | None:
        return self.job.extras.unique if self.job else None

    @property
    def arguments(self) -> str:
        return self.job.payload or "{}" if self.job else self.open().body

    def scrub(self, words: str) -> str:
        """Without the values of its redacted arguments."""
        names = self.handler and self.handler.redact
        if not names:
            return words
        return (self.secrets or redaction.redact(self.arguments, names)).scrub(words)

    def start_over(self) -> None:
        self.outcome = self.duration = self.began = self.progress = None
        self.messages, self.trace = (), ""

    def open(self) -> Content:
        if self.content is None:
            self.content = unwrap(self.delivery.body, self.delivery.attributes)
        return self.content
