"""What a running handler can ask about its own run."""

import asyncio
import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from .._core.errors import SuishaError
from .._core.message import Message
from .._core.running import running
from .._wire import envelope
from .._wire.content import message_of
from .call import Call
from .inflight import InFlight, Progress
from .shutdown import Shutdown


class Context(Struct, eq=False):
    """One run of a handler. `suisha.current()` returns it, and middleware is given it."""

    _call: Call
    _held: InFlight
    _shutdown: Shutdown
    _state: Any
    _began: float
    _started_at: float
    _task: asyncio.Task[Any] | None
    """The task that works for the call at the moment, and that can be interrupted."""
    _message: Message[Any] | None = None
    _progress: Progress | None = None
    _awaited_queue: str | None = None
    _steps: Sequence["Context"] = ()
    """Of a workflow's run, the steps that are running."""
    _is_cancelled: bool = False
    _is_interrupted: bool = False
    _saw_timeout: bool = False
    _saw_cancel: bool = False
    _step: str = ""
    """The name of the workflow's step, if this is the run of one."""

    def __repr__(self) -> str:
        return f"<Context of {self.name} {self.id}, attempt {self.attempt}>"

    @property
    def id(self) -> str:
        """The job's id, or a consumed message's. It is the same on every attempt."""
        return self._held.id

    @property
    def key(self) -> str:
        """An idempotency key. It is the same on every attempt of this job, or of this step."""
        return self.id

    @property
    def name(self) -> str:
        """The name of the job or the consumer."""
        return self._held.name

    @property
    def queue(self) -> str:
        """The queue that the message came from, as the app names it."""
        return self._held.queue

    @property
    def attempt(self) -> int:
        """The number of this attempt, counted from 1."""
        return self._held.attempt

    @property
    def message(self) -> Message[Any]:
        """The message that is being handled. Of a batch or of several S3 records, the first."""
        if records := self._call.inputs[0].records:
            return records[0]
        if self._message is None:
            content = self._held.open()
            self._message = message_of(self._held.delivery, content, content.body, content.body)
        return self._message

    @property
    def headers(self) -> Mapping[str, str]:
        """The headers that the job was enqueued with."""
        return (self._held.job and self._held.job.extras.headers) or {}

    @property
    def state(self) -> Any:
        """What the app's lifespan yielded."""
        return self._state

    @property
    def enqueued_at(self) -> datetime:
        """When the job was first enqueued, or a consumed message was sent."""
        held = self._held
        return (envelope.created_at(held.open().body) if held.job else None) or envelope.moment(
            held.delivery.sent_at
        )

    @property
    def scheduled_at(self) -> datetime | None:
        """For a cron job, the time of its tick. For a job that had to wait, when it fell due."""
        job = self._held.job
        return job.extras.tick or job.extras.due if job else None

    @property
    def time_left(self) -> float | None:
        """Seconds until the timeout, or until a shutdown cancels handlers. Otherwise None."""
        now, cut_off = self._now(), self._shutdown.cut_off
        ends = [end for end in (self._timeout_at, cut_off) if end]
        return max(min(ends) - now, 0) if ends else None

    @property
    def stopping(self) -> bool:
        """True once the worker is stopping, the timeout has passed, or the job is cancelled."""
        self._now()
        self._saw_cancel |= self._is_cancelled
        return self._saw_timeout or self._saw_cancel or self._shutdown.stopping

    def progress(self, fraction: float, note: str = "") -> None:
        """Show how far it has come, from 0 to 1. It never waits, and with no store does nothing."""
        self._progress = (min(float(fraction), 1.0) if fraction > 0 else 0.0, str(note))

    @property
    def _timeout_at(self) -> float | None:
        timeout = self._call.handler.timeout
        return timeout and self._started_at + timeout

    def _now(self) -> float:
        """A handler that looks at the time may act on its timeout, and so leave work undone."""
        now = time.monotonic()
        self._saw_timeout |= bool(self._timeout_at and now >= self._timeout_at)
        return now


def current() -> Context:
    """Returns the context of the handler that is running."""
    try:
        context: Context = running.get()
        return context
    except LookupError:
        raise SuishaError(
            "suisha.current() works only inside a handler that a worker is running. A job that is "
            "called as a plain function has no context, and nor has a thread that a job starts."
        ) from None
