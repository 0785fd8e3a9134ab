"""From a call of a job to its parcel."""

import functools
import os
import sys
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from datetime import datetime
from pathlib import Path

from .._core import checks, sqs
from .._core.checks import Duration
from .._core.errors import ArgumentError, ConfigError
from .._core.sqs import Outgoing
from .._producer.parcel import Parcel
from .._wire import envelope
from .wiring import Wiring


@dataclass(frozen=True, slots=True)
class Options:
    """How a job is sent: what `using` changes."""

    queue: str
    remote: bool = False
    delay: float | None = None
    at: float | None = None
    headers: Mapping[str, str] = field(default_factory=dict)

    def changed(
        self,
        delay: Duration | None,
        at: datetime | None,
        queue: str | None,
        headers: Mapping[str, str] | None,
    ) -> "Options":
        if delay is not None and at is not None:
            raise ConfigError("Give delay or at, not both.")
        options = self
        if delay is not None:
            options = replace(options, delay=checks.seconds("delay", delay), at=None)
        if at is not None:
            options = replace(options, delay=None, at=checks.moment("at", at))
        if queue is not None:
            options = replace(options, queue=checks.queue_name(queue))
        if headers is not None:
            options = replace(
                options, headers={**self.headers, **checks.strings("headers", headers)}
            )
        return options


class PreparedJob:
    """One call of a job, checked and ready for `app.enqueue_many`. Each sending is a new job."""

    __slots__ = ("_caller", "_headers", "_name", "_options", "_payload", "_wiring")

    def __init__(self, wiring: Wiring, name: str, options: Options, payload: str) -> None:
        """Called from a public method, in the enqueuer's own thread and context."""
        self._wiring, self._name, self._options, self._payload = wiring, name, options, payload
        self._headers = options.headers
        if makers := wiring.registry.header_makers:
            made = [checks.strings("An @app.headers result", make()) for make in makers]
            self._headers = {k: v for part in (*made, options.headers) for k, v in part.items()}
        self._caller = _caller()

    def __repr__(self) -> str:
        return f"<PreparedJob {self._name}>"

    def _parcel(self) -> Parcel:
        options, now = self._options, self._wiring.clock.now()
        address = self._wiring.address(options.queue)
        if sqs.is_fifo(address):
            raise ConfigError(f'Queue "{options.queue}" is FIFO, which is not supported yet.')
        due = now + options.delay if options.delay else options.at
        if due and options.remote and due > now + sqs.MAX_DELAY:
            raise ConfigError(
                f'Remote job "{self._name}" can wait at most {sqs.MAX_DELAY} seconds: that is all '
                "SQS holds back, and another service's worker would not send it on."
            )
        id = envelope.new_id(now)
        try:
            body = envelope.write(
                id, self._name, self._payload, self._caller, now, due, self._headers
            )
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{self._name}(): a header is not valid text: {error}.") from None
        message = Outgoing(body, delay=sqs.delay_until(due, now) if due else 0)
        return Parcel(options.queue, address, message, id, self._name)


_OWN_CODE = os.path.dirname(__file__)


def _caller() -> str:
    """The nearest frame that is the user's, or asyncio's for a task made from `aenqueue`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.f_back
    return f"{_short(frame.f_code.co_filename)}:{frame.f_lineno}"


@functools.lru_cache(maxsize=1024)
def _short(filename: str) -> str:
    path = Path(filename)
    roots = [root for entry in sys.path if path.is_relative_to(root := os.path.abspath(entry))]
    short = path.relative_to(max(roots, key=len)) if roots else path
    return short.as_posix().encode(errors="replace").decode()
