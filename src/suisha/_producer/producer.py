"""Passes submissions from any thread or event loop to the sender."""

from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from functools import partial
from typing import TYPE_CHECKING

from .._core import io, sqs
from .._core.background import Background
from .._core.clock import Clock
from .._core.errors import BrokerError, EnqueueError, describe
from .._core.records import Status
from .._core.specs import HandlerSpec
from .._core.sqs import Outgoing
from .._telemetry.events import Event, Events
from .sender import Result, Sender, log_unexpected, too_large
from .submission import Submission

if TYPE_CHECKING:
    from .._stores.storage import Storage
    from .._wire.encryption import Keyring
    from .coalescing import Coalescer

_ROOM_TO_GROW = 1024
"""A job's retry or dead letter is a little larger than the job, and must fit too."""
_NEVER_THROUGH_S3 = "A remote job never goes through S3, since its worker may not look there."


class _AfterSending(BrokerError):
    """The broker confirmed the message, but a later step failed."""


class Producer:
    """Checks and sends submissions, then records each job and tells the hooks."""

    def __init__(
        self,
        sender: Sender,
        events: Events,
        storage: "Storage | None",
        clock: Clock,
        jobs: Mapping[str, HandlerSpec],
        keyring: "Keyring | None",
    ) -> None:
        self._clock, self._jobs, self._keyring = clock, jobs, keyring
        self._coalescer: Coalescer | None = None
        self._storage = storage
        self._background = Background(log_unexpected)
        self._sender = sender
        self._events = events

    def check(self, submission: Submission) -> int:
        """Return the submission's size, or raise `EnqueueError` if it is too large."""
        size = submission.message.size
        most = sqs.MAX_BYTES - (_ROOM_TO_GROW if submission.job_id else 0)
        may_stow = not (submission.is_remote or submission.coalesces)
        if size > most and self._sender.payloads and may_stow:
            most = sqs.MAX_PAYLOAD - _ROOM_TO_GROW
        if size > most:
            could_stow = may_stow and not self._sender.payloads
            other_way = ", or set large_payloads." if could_stow else "."
            other_way = f". {_NEVER_THROUGH_S3}" if submission.is_remote else other_way
            raise EnqueueError(
                f"{submission} is {size:,} bytes and the limit is {most:,}, so it was not sent. "
                f"Store the data elsewhere and pass its key{other_way}"
            )
        return size

    def send(self, submission: Submission) -> Future[str]:
        """Start sending, and return a future that gives the message's id or `EnqueueError`."""
        self.check(submission)
        future: Future[str] = io.promise()

        def done(_: int, result: Result) -> None:
            if isinstance(result, BrokerError):
                future.set_exception(failure(submission, result))
            else:
                future.set_result(result)

        io.call(self.post, [submission], done)
        return future

    def post(
        self,
        submissions: Sequence[Submission],
        done: Callable[[int, Result], None],
        patient: bool = False,
    ) -> None:
        """Send submissions. Call this on the I/O thread.

        `done` gets each submission's position and result, whatever goes wrong. If `done` raises
        when given a success, it is called again with that error.
        """

        def posted(position: int, _: Outgoing, result: Result) -> None:
            submission, told = submissions[position], result
            if submission.job_id and isinstance(result, str) and not submission.exists:
                try:
                    self._announce(submission)
                except Exception as error:
                    told = _after_error(submission, result, error)
            if submission.unique and self._storage:
                self._background.spawn("settle unique", settle_unique(position, result, told))
            else:
                tell(position, told)

        async def settle_unique(position: int, result: Result, told: Result) -> None:
            try:
                from . import unique

                assert self._storage
                await unique.settle(self._storage, submissions[position], result)
            except Exception as error:
                told = _after_error(submissions[position], told, error)
            tell(position, told)

        def tell(position: int, result: Result) -> None:
            try:
                done(position, result)
            except Exception as error:
                spoiled = _after_error(submissions[position], result, error)
                if spoiled is not result:
                    done(position, spoiled)

        for position, submission in enumerate(submissions):
            try:
                self._sender.post(
                    submission.address,
                    submission.message,
                    partial(posted, position),
                    patient=patient,
                    veto=partial(self._veto, submission)
                    if submission.unique or submission.first or submission.coalesces
                    else None,
                    inline=bool(self._sender.payloads) and submission.is_remote,
                )
            except Exception as error:
                tell(position, _after_error(submission, BrokerError(describe(error)), error))

    async def _veto(self, submission: Submission) -> Result | None:
        from . import coalescing, unique

        if not self._storage:  # Another process wrote it to the outbox.
            return BrokerError("It has a unique key, and this app has no store.", transient=True)
        if submission.coalesces:
            parts = self._storage, self._sender, self._clock.now
            self._coalescer = self._coalescer or coalescing.Coalescer(*parts)
            return await self._coalescer.call(submission)
        result = await unique.claim(self._storage, submission) if submission.unique else None
        return await submission.first(submission) if submission.first and not result else result

    def _announce(self, submission: Submission) -> None:
        status: Status = "scheduled" if submission.wait else "queued"
        if submission.head and self._storage:
            self._storage.enqueued(
                submission.job_id,
                status,
                submission.queue,
                submission.job_name,
                submission.head,
                submission.wait,
            )
        if status in self._events.hooks:
            from .._wire.details import SentDetails

            job = self._jobs.get(submission.job_name)
            redact = job.redact if job else () if submission.is_remote else None
            self._events.emit(
                Event(
                    status=status,
                    id=submission.job_id,
                    name=submission.job_name,
                    queue=submission.queue,
                ),
                SentDetails(submission.message.body, redact, self._keyring),
            )


def _after_error(submission: Submission, result: Result, error: Exception) -> BrokerError:
    """Log an unexpected error, and return a result that still says whether the message was sent."""
    log_unexpected(error)
    if isinstance(result, BrokerError):
        return result
    if submission.exists:
        spoiled = BrokerError(describe(error))
    else:
        spoiled = _AfterSending(describe(error), maybe_applied=True)
    spoiled.__cause__ = error
    return spoiled


def failure(submission: Submission, cause: BrokerError) -> EnqueueError:
    """Return the `EnqueueError` that tells the caller what became of a submission."""
    fate = "may or may not have been sent" if cause.maybe_applied else "was not sent"
    if isinstance(cause, _AfterSending):
        fate = "was sent, but an error followed"
    why = f"{cause} {_NEVER_THROUGH_S3}" if submission.is_remote and too_large(cause) else cause
    error = EnqueueError(f"{submission} {fate}. {why}", maybe_sent=cause.maybe_applied)
    error.__cause__ = cause
    return error
