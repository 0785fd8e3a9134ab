"""A message from its receive to its settlement, and what a run has left for its logs and record."""

import asyncio
from collections.abc import Sequence
from typing import Any

from msgspec import Struct

from .._core.outcomes import Outcome
from .._core.specs import HandlerSpec
from .._core.sqs import Delivery
from .._wire import redaction
from .._wire.content import Content, unwrap
from .._wire.envelope import Envelope

Progress = tuple[float, str]


class Saved(Struct, array_like=True, frozen=True, gc=False):
    """A result as a workflow keeps it: whole, and unredacted."""

    json: str = "null"
    notes: Any = None
    problem: str = ""
    """Why it cannot be kept."""


class RunReport(Struct, frozen=True):
    """What a run has left to be told. It is all plain data, so telling it runs no user code."""

    began: float | None = None
    """By the wall clock. None means that the handler was never called."""
    duration: float | None = None
    progress: Progress | None = None
    trace: str = ""
    is_printable: bool = True
    """False if Python's own formatting of the error's traceback fails."""
    result: str | None = None
    result_notes: Any = None
    no_result: str = ""
    """Why what the handler returned was not kept."""
    secrets: redaction.Redacted | None = None
    """The redacted values of the whole batch, since one error may quote any of them."""
    saved: Saved = Saved()
    """The result of a workflow, or of its child."""
    waiting_for: str = ""
    is_in_sentry: bool = False
    """Its failure for good has been reported there, by the handler's side."""


NOT_RUN = RunReport()


class InFlight(Struct, eq=False):
    """A message that this worker holds. Only the I/O thread changes it, or a stream's reader."""

    delivery: Delivery
    queue: str

    # Kept by `queue/leases.py`. Times are by the clock's monotonic time.
    asked_at: float
    expires_at: float
    renewal: asyncio.Future[None] | None = None
    lost: bool = False
    deleting: bool = False
    settled: bool = False
    is_deleted: bool = False
    """It was deleted before its run, as another library's task may ask."""

    # Kept by `queue/fifo.py`, on a FIFO queue.
    fifo_group: str | None = None
    behind: bool = False
    """It came behind another message of its group, so no earlier receive has started it."""
    away: bool = False
    """It is with its handler, or waits for an answer from S3 or the store."""

    # Kept by `queue/attempts.py`, for a message that waits in place.
    failures: int = 0
    excused: int = 0
    """How many of its earlier receives are known to have been no failure."""
    is_last_attempt: bool | None = None

    # Set by `queue/router.py`.
    content: Content | None = None
    job: Envelope | None = None
    handler: HandlerSpec | None = None
    attempt: int = 1
    suspect: bool = False
    features: Sequence[Any] = ()
    """Each `Feature` that it needs."""
    wake: int = 0
    """The number of a workflow's run, which takes the place of `attempt` in its record."""

    # Set when it is known what is to become of it.
    outcome: Outcome | None = None
    run: RunReport = NOT_RUN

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
        """Whether it waits by staying hidden in its queue, rather than as a new copy."""
        return self.job is None or self.fifo_group is not None

    @property
    def receives(self) -> int:
        """The receives that may have started it, this one included."""
        return max(self.delivery.receive_count - self.excused, 1)

    @property
    def rank(self) -> int:
        """What orders its record's writes. A wake that ran outranks any message that did not."""
        return self.wake + 1 if self.wake else self.attempt

    @property
    def unique(self) -> str | None:
        return self.job.suisha.unique if self.job and self.job.suisha else None

    @property
    def arguments(self) -> str:
        return self.job.payload or "{}" if self.job else self.open().body

    @property
    def carrier(self) -> dict[str, str]:
        """Where its sender has put the trace context."""
        if self.job:
            return self.job.extras.trace or {}
        return {n: a.value for n, a in self.open().attributes.items() if isinstance(a.value, str)}

    def copy_key(self, generations_ago: int = 0) -> str:
        """How the store names this copy of a job, once a retry by hand has superseded it."""
        job = self.job
        return f"{job.extras.generation - generations_ago}:{job.lineage}" if job else ""

    @property
    def secrets(self) -> redaction.Redacted | None:
        names = self.handler and self.handler.redact
        return (self.run.secrets or redaction.redact(self.arguments, names)) if names else None

    def scrub(self, words: str) -> str:
        """Returns the text without the values of the message's redacted arguments."""
        return secrets.scrub_pieces(words) if words and (secrets := self.secrets) else words

    def open(self) -> Content:
        """Returns what its author sent, taken out of any SNS envelope."""
        if self.content is None:
            self.content = unwrap(self.delivery.body, self.delivery.attributes)
        return self.content
