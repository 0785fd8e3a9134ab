"""Builds a job's message. `enqueue`, cron and a retry by hand all use it, so that they agree."""

from typing import TYPE_CHECKING

from .._core import sqs
from .._core.sqs import Outgoing
from .._wire import envelope
from .._wire.envelope import Extras

if TYPE_CHECKING:
    from .._wire.encryption import Keyring


def job_message(
    id: str,
    name: str,
    payload: str,
    caller: str,
    now: float,
    extras: Extras | None,
    group: str | None = None,
    dedup: str | None = None,
    keyring: "Keyring | None" = None,
) -> Outgoing:
    """Return the message that carries a job.

    A FIFO queue needs both `group` and `dedup`. On a standard queue, `group` is the tenant. A job
    that is not due yet is delayed by as much of its wait as SQS allows.
    """
    if keyring:
        payload, extras = "", keyring.seal(name, payload, extras or Extras())
    body = envelope.write(id, name, payload, caller, now, extras)
    delay = sqs.delay_until(extras.due.timestamp(), now) if extras and extras.due else 0
    attributes = envelope.NEEDS_ATTRIBUTES if extras and extras.needs else sqs.NO_ATTRIBUTES
    return Outgoing(body, attributes, delay, group, dedup)
