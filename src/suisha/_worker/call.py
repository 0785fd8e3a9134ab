"""What a runner is given, what it returns, and what can be seen of a call while it runs."""

from collections.abc import Callable, Sequence
from typing import Any

from msgspec import Struct

from .._core.message import Message
from .._core.outcomes import Verdict
from .._core.specs import BoundCall, HandlerSpec
from .inflight import InFlight, Progress, RunReport


class Input(Struct, frozen=True):
    """One message of a call."""

    held: InFlight
    records: Sequence[Message[Any]] = ()
    """A consumed message, decoded. That is one `Message`, or one for each of its S3 records."""


class Foreign(Struct, frozen=True):
    """What another library's task is given, since that library decides how it is acknowledged."""

    delete_now: Callable[[InFlight], None]
    """Deletes the message ahead of its run, and blocks until the broker has answered."""
    is_cancelled: bool
    """The task is not to run, and its library is to tell whatever waits for it."""


class Call(Struct, frozen=True, eq=False):
    """A handler with its arguments, for one message or for one batch."""

    handler: HandlerSpec
    inputs: Sequence[Input]
    functions: Sequence[BoundCall] = ()
    """They are called in order. There is one, unless a message has several records."""
    foreign: "Foreign | None" = None

    @property
    def first(self) -> InFlight:
        """The message that stands for the call, in its context and in logs."""
        return self.inputs[0].held


class Result(Struct, frozen=True):
    """How a call ended. `execution/outcomes.py` turns it into an outcome for each message."""

    ending: Verdict
    """`DONE` if the handler returned, else what it raised, or the reason that it did not run."""
    value: object = None
    functions_done: int = 0
    began: float | None = None
    """By the wall clock. None means that the handler was never called."""
    duration: float | None = None
    progress: Progress | None = None
    was_cancelled: bool = False
    """Someone cancelled the job while it ran."""
    was_interrupted: bool = False
    """The worker cancelled its task, for that reason or at a shutdown."""
    was_abandoned: bool = False
    """It ran past the shutdown's deadline, when the lifespan closed under it."""
    report: RunReport | None = None
    """From a child process, which has to format errors and results itself."""
    completed: Sequence[bool] | None = None
    """From a child process: whether the work of each record is done, as far as `once` goes."""


class Activity(Struct, frozen=True):
    """A snapshot of a call that is running."""

    call: Call
    started_at: float
    """By `time.monotonic`."""
    began: float
    progress: Progress | None
    awaited_queue: str | None
    """The queue of the job for whose result the handler is waiting, if it is."""
    timeout_at: float | None
