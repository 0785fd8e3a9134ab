"""A dead letter: how it is read, chosen, grouped and shown."""

import contextlib
from collections import defaultdict
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import TypedDict

import msgspec
from msgspec import Struct

from ..._core import checks, sqs
from ..._core.checks import Duration
from ..._core.errors import ArgumentError, ConfigError
from ..._core.message import AttributeValue
from ..._core.specs import Plan
from ..._core.sqs import Delivery, Outgoing
from ..._stores import entries
from ..._stores.statistics import kinds
from ..._wire import attributes, envelope, kombu, redaction
from ..._wire.content import unwrap
from ..._wire.encryption import Keyring, is_token
from ..._wire.envelope import Envelope
from ..._worker.queue.copies import REASON_ATTRIBUTE, SOURCE_ATTRIBUTE
from ..._worker.queue.router import consumer_for

NO_REASON = "No reason is recorded: SQS's redrive policy moved it, or there was no room for one."
_ENCRYPTED = "The reason is encrypted with a key that this process does not have."
_MOST_SHOWN = 2500


class DeadLetter(Struct, frozen=True, kw_only=True):
    """One message in a dead-letter queue."""

    id: str
    """The job's id, or the message's id if it is not a job."""
    name: str | None
    """The job's name, or None if the message is not a job."""
    error: str
    body: str
    attributes: Mapping[str, AttributeValue]
    group: str | None
    sent_at: datetime
    """When it was dead-lettered. If SQS moved it out of a standard queue, when it was first
    sent."""
    message_id: str
    arguments: str | None = None
    """For a Celery task, whose body people cannot read: its arguments as Celery shows them."""
    consumer: str | None = None
    """The name of the app's consumer that takes such a message, if it is not a job."""


class DeadGroup(Struct, frozen=True, kw_only=True):
    """The dead letters of one job that failed with the same kind of error."""

    name: str | None
    error: str
    """The newest letter's error. The others differ from it only in ids, times and quoted values."""
    count: int
    newest: DeadLetter
    kind: str = ""
    """Pass it as the filter `kind` to select exactly the letters of this group."""


class DeadListing(Struct, frozen=True, kw_only=True):
    """The dead letters that were read from a queue."""

    letters: list[DeadLetter]
    """The letters that match, newest first."""
    seen: int
    depth: int
    is_sample: bool
    already_retried: int = 0
    """How many more matched, but are left out because their jobs were already retried by hand."""

    @property
    def groups(self) -> list[DeadGroup]:
        """The letters, grouped by job and by kind of error."""
        return grouped(self.letters)


class Where(TypedDict, total=False):
    job: str | None
    error: str | None
    kind: str | None
    ids: Iterable[str] | None
    older_than: Duration | None
    newer_than: Duration | None


class Filter:
    def __init__(self, where: Where, now: float) -> None:
        for name in where.keys() - Where.__annotations__.keys():
            raise ConfigError(f'No filter "{name}". There are: {", ".join(Where.__annotations__)}.')
        ids, older, newer = where.get("ids"), where.get("older_than"), where.get("newer_than")
        self._job, self._error = where.get("job"), (where.get("error") or "").casefold()
        self._kind = where.get("kind")
        if self._kind is not None and not kinds.KEY.fullmatch(str(self._kind)):
            raise ConfigError(
                f"{self._kind!r:.100} is not the kind of a group. A kind is the eight characters "
                "that a listing of dead letters shows under KIND."
            )
        self._ids = None if ids is None else set(checks.names("ids", ids))
        self._latest = None if older is None else now - checks.seconds("older_than", older)
        self._earliest = None if newer is None else now - checks.seconds("newer_than", newer)

    @property
    def names_ids(self) -> bool:
        return self._ids is not None

    def takes(self, letter: DeadLetter) -> bool:
        time = letter.sent_at.timestamp()
        return (
            self._job in (None, letter.name, letter.consumer)
            and self._error in letter.error.casefold()
            and (self._ids is None or not self._ids.isdisjoint((letter.id, letter.message_id)))
            and (self._latest is None or time <= self._latest)
            and (self._earliest is None or time >= self._earliest)
            and (self._kind is None or self._is_of_kind(letter))
        )

    def _is_of_kind(self, letter: DeadLetter) -> bool:
        """A listing that was made without the app knows no consumer's name."""
        return self._kind in (kind_of(letter), kinds.key_of(letter.name, letter.error))


def live_count(listing: DeadListing) -> int:
    """Estimates the number of dead letters from a listing that has no filter.

    It leaves out those that were seen to be retried by hand, or to come from another queue.
    """
    return max(listing.depth - listing.seen, 0) + len(listing.letters)


def job_in(delivery: Delivery | Outgoing) -> Envelope | None:
    body = unwrap(delivery.body, delivery.attributes).body
    with contextlib.suppress(ArgumentError):
        return envelope.read(body)
    return kombu.read(body)


def is_left_whole(job: Envelope) -> bool:
    """A worker gives a job's dead letter a fresh start. It leaves whole a Celery task and a job
    that it cannot read, and so does SQS with whatever it moves."""
    return bool(job.is_foreign or job.retry_count or job.extras.waiting_since)


def source_of(delivery: Delivery) -> str | None:
    """The name of the queue that it came from, where that is known."""
    noted = delivery.attributes.get(SOURCE_ATTRIBUTE)
    return sqs.name_in(delivery.source or (str(noted.value) if noted else "")) or None


def readable(delivery: Delivery, keyring: Keyring | None) -> Delivery:
    """Returns it decrypted, to be shown. An export and a redrive use the message as it is."""
    if not keyring:
        return delivery
    return msgspec.structs.replace(delivery, body=keyring.shown(delivery.body, delivery.sent_at))


def letter_of(delivery: Delivery) -> DeadLetter:
    job, plain = job_in(delivery), attributes.decode(delivery.attributes)
    reason = plain.pop(REASON_ATTRIBUTE, None)
    plain.pop(SOURCE_ATTRIBUTE, None)
    if job and not is_left_whole(job):  # Otherwise the error is only that of its last retry.
        reason = _ENCRYPTED if is_token(job.extras.error) else job.extras.error or reason
    return DeadLetter(
        id=job.id if job else delivery.id,
        name=job.type if job else None,
        error=str(reason or NO_REASON),
        body=delivery.body,
        attributes=plain,
        group=delivery.group,
        sent_at=envelope.moment(delivery.sent_at),
        message_id=delivery.id,
        arguments=entries.cut(job.payload or "", _MOST_SHOWN) if job and job.is_foreign else None,
    )


def with_consumer(letter: DeadLetter, delivery: Delivery, plan: Plan) -> DeadLetter:
    consumers = [each for each in plan.consumers if each.queue == plan.queues[0].name]
    if not consumers:
        return letter
    values = attributes.decode(unwrap(delivery.body, delivery.attributes).attributes)
    handler = consumer_for(values, consumers)
    return msgspec.structs.replace(letter, consumer=handler.name) if handler else letter


def arguments_of(letter: DeadLetter, plan: Plan) -> str:
    """Returns the redacted arguments, or nothing if no handler says what must be redacted."""
    if letter.arguments:  # The task's sender has hidden whatever is secret.
        return letter.arguments
    body = unwrap(letter.body, {}).body
    handlers = [each for each in plan.consumers if each.queue == plan.queues[0].name]
    if letter.name:
        handlers = [job] if (job := plan.by_any_name().get(letter.name)) else []
        with contextlib.suppress(ArgumentError):
            body = envelope.read(body).payload or "{}"
    names = {name for handler in handlers for name in handler.redact}
    return "" if not handlers else redaction.redact(body, names).json if names else body


def without_secrets(letter: DeadLetter, plan: Plan) -> DeadLetter:
    """Replaces the body with the redacted arguments, if any handler of its queue redacts."""
    handlers = [*plan.handlers_on(plan.queues[0].name), plan.by_any_name().get(letter.name or "")]
    if not any(handler and handler.redact for handler in handlers):
        return letter
    return msgspec.structs.replace(letter, body=arguments_of(letter, plan))


def in_brief(letter: DeadLetter, plan: Plan | None = None) -> DeadLetter:
    """Shrinks a letter so that thousands can be kept in memory.

    Its body is replaced by the truncated, redacted arguments. Without a plan, the body is empty.
    """
    body = entries.cut(arguments_of(letter, plan), entries.MAX_ARGUMENTS) if plan else ""
    error = letter.error[: kinds.LOOKED_AT]
    return msgspec.structs.replace(letter, body=body, error=error, attributes={})


def kind_of(letter: DeadLetter) -> str:
    return kinds.key_of(letter.name or letter.consumer, letter.error)


def by_kind(letters: Iterable[DeadLetter]) -> list[list[DeadLetter]]:
    """Groups the letters, with the largest group first and each group's newest letter first."""
    groups = defaultdict[str, list[DeadLetter]](list)
    for letter in sorted(letters, key=lambda letter: letter.sent_at, reverse=True):
        groups[kind_of(letter)].append(letter)
    return sorted(groups.values(), key=len, reverse=True)


def grouped(letters: Iterable[DeadLetter]) -> list[DeadGroup]:
    return [
        DeadGroup(
            name=newest.name,
            error=newest.error,
            count=len(rest) + 1,
            newest=newest,
            kind=kind_of(newest),
        )
        for newest, *rest in by_kind(letters)
    ]
