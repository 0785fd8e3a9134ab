"""A message's next copy: a retry, a longer wait or a dead letter."""

from msgspec.structs import replace

from .._core import sqs
from .._core.outcomes import Kind, Outcome
from .._core.sqs import Attribute, Outgoing
from .._telemetry.logs import one_line
from .._wire import envelope
from .held import Held

REASON_ATTRIBUTE = "suisha.reason"
_REASON_LENGTH = 500


def later(held: Held, outcome: Outcome, now: float) -> list[Outgoing]:
    """A job's copy for its own queue. Like `dead_letter`, it gives forms to try in order."""
    assert held.job is not None
    due = now + outcome.delay
    plain = replace(_unchanged(held), delay=sqs.delay_until(due, now))
    if outcome.kind is Kind.EARLY:
        return [plain]
    if outcome.kind is Kind.UNKNOWN:
        since = held.job.extras.waiting_since or envelope.moment(now)
        return [replace(plain, body=envelope.rewrite(plain.body, now, {}, waiting_since=since))]
    retry = outcome.kind is Kind.RETRY
    keys = {"status": "retrying", "retry_count": held.attempt} if retry else {}
    return _forms(plain, now, keys, outcome, due=envelope.moment(due), waiting_since=None)


def dead_letter(held: Held, outcome: Outcome, now: float) -> list[Outgoing]:
    """The last form is the message as it came, which fits wherever the original did."""
    plain = _unchanged(held)
    if held.job and held.job.extras.v <= envelope.VERSION:
        keys = {"status": "queued", "retry_count": 0}
        generation = held.job.extras.generation + 1
        forms = _forms(
            plain, now, keys, outcome, generation=generation, due=None, waiting_since=None
        )
        return [*forms, plain]
    reason = Attribute("String", one_line(outcome.reason, _REASON_LENGTH))
    attributes = {**plain.attributes, REASON_ATTRIBUTE: reason}
    if len(attributes) > sqs.MAX_ATTRIBUTES:
        return [plain]
    return [replace(plain, attributes=attributes), plain]


def _unchanged(held: Held) -> Outgoing:
    delivery = held.delivery
    return Outgoing(delivery.body, delivery.attributes, group=delivery.group)


def _forms(
    plain: Outgoing, now: float, keys: dict[str, object], outcome: Outcome, **extras: object
) -> list[Outgoing]:
    """With the reason, and without it in case that makes the job too large."""
    reason = one_line(outcome.reason, _REASON_LENGTH)
    changes = [extras | {"error": reason}, extras | {"error": None}] if reason else [extras]
    return [replace(plain, body=envelope.rewrite(plain.body, now, keys, **c)) for c in changes]
