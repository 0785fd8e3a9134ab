"""Builds a message's next copy: a retry, a further wait or a dead letter.

The functions return several forms of the copy, largest first, since a queue may refuse one as too
large.
"""

import itertools

from msgspec.structs import replace

from ..._core import sqs
from ..._core.outcomes import Kind, Outcome
from ..._core.sqs import Attribute, Outgoing
from ..._telemetry.logs import one_line
from ..._wire import envelope
from ..._wire.envelope import Envelope
from ..inflight import InFlight

REASON_ATTRIBUTE = "suisha.reason"
SOURCE_ATTRIBUTE = "suisha.source"
_REASON_LENGTH = 500


def later(held: InFlight, outcome: Outcome, now: float) -> list[Outgoing]:
    """Returns the forms of a job's copy that is to come back to its own queue later."""
    job = held.job
    assert job is not None
    due, extras = now + outcome.delay, job.extras
    delay = sqs.delay_until(due, now)
    if outcome.kind is Kind.EARLY and not extras.waiting_since:
        return [replace(_unchanged(held), delay=delay)]
    plain = replace(_bare_job(held), delay=delay)
    if outcome.kind is Kind.EARLY:
        # This worker can read it. Left set, two sightings an hour apart by workers that cannot
        # would dead-letter it.
        return _forms(job, plain, now, {}, outcome, waiting_since=None)
    if outcome.kind is Kind.UNKNOWN:
        since = extras.waiting_since or envelope.moment(now)
        return [replace(plain, body=job.rewritten(plain.body, now, {}, waiting_since=since))]
    retry, limited = outcome.kind is Kind.RETRY, outcome.kind is Kind.WAIT
    return _forms(
        job,
        plain,
        now,
        {"status": "retrying", "retry_count": held.attempt} if retry else {},
        outcome,
        due=envelope.moment(due),
        waiting_since=None,
        limited_since=(extras.limited_since or envelope.moment(now)) if limited else None,
    )


def dead_letter(
    held: InFlight, outcome: Outcome, now: float, source: str, target: str
) -> list[Outgoing]:
    """Returns the forms of a dead letter. The last is the message as it came, which fits wherever
    the original did."""
    plain = _unchanged(held)
    if held.job and not _stays_whole(held, held.job):
        keys = {"status": "queued", "retry_count": 0}
        extras = {"generation": held.job.extras.generation + 1, **envelope.afresh(held.job, now)}
        job = with_source(_bare_job(held), source, target)
        return [*_forms(held.job, job, now, keys, outcome, **extras), plain]
    reason = one_line(outcome.reason, _REASON_LENGTH)
    explained = _noted(with_source(plain, source, target), REASON_ATTRIBUTE, reason)
    return [plain] if explained is plain else [explained, plain]


def at_the_back(held: InFlight) -> list[Outgoing]:
    """Returns an exact copy, which joins the back of its FIFO group."""
    return [_unchanged(held)]


def with_source(message: Outgoing, source: str, target: str) -> Outgoing:
    """Notes which queue the message came from, unless the dead-letter queue is named after it. Any
    other dead-letter queue may be shared."""
    name = sqs.name_in(source)
    if sqs.is_named_after(target, source) and SOURCE_ATTRIBUTE not in message.attributes:
        return message
    return _noted(message, SOURCE_ATTRIBUTE, name)


def _stays_whole(held: InFlight, job: Envelope) -> bool:
    """A workflow's state has not heard of a message that this worker could not read. So that keeps
    its generation, since the next one would ask for a retry."""
    is_unread = job.is_of_workflow and job.extras.waiting_since and not held.features
    return bool(is_unread) or job.is_foreign or job.extras.v > envelope.WITH_NEEDS


def _noted(message: Outgoing, name: str, note: str) -> Outgoing:
    """Returns the message with that attribute added, or unchanged if there is no room for it."""
    noted = replace(message, attributes={**message.attributes, name: Attribute("String", note)})
    fits = len(noted.attributes) <= sqs.MAX_ATTRIBUTES and noted.size <= sqs.MAX_BYTES
    return noted if fits else message


def _unchanged(held: InFlight) -> Outgoing:
    """Returns an exact copy. On a FIFO queue the original's id is its deduplication id, so SQS
    drops a repeat of this send, but not a later move."""
    delivery = held.delivery
    dedup = None if held.fifo_group is None else delivery.id
    return Outgoing(
        delivery.body,
        delivery.attributes,
        group=delivery.group,
        dedup=dedup,
        trace_header=delivery.trace_header_for_copy,
    )


def _bare_job(held: InFlight) -> Outgoing:
    """Returns the job itself, without the SNS envelope or the S3 pointer that it may have come
    in."""
    plain, content = _unchanged(held), held.content
    if content is None:
        return plain
    fitting = itertools.islice(content.attributes.items(), sqs.MAX_ATTRIBUTES)
    return replace(plain, body=content.body, attributes=dict(fitting))


def _forms(
    job: Envelope,
    plain: Outgoing,
    now: float,
    keys: dict[str, object],
    outcome: Outcome,
    **extras: object,
) -> list[Outgoing]:
    """Returns the job with the reason added, and then without it, in case the reason makes it too
    large."""
    reason = one_line(outcome.reason, _REASON_LENGTH)
    changes = [extras | {"error": reason}, extras | {"error": None}] if reason else [extras]
    return [replace(plain, body=job.rewritten(plain.body, now, keys, **c)) for c in changes]
