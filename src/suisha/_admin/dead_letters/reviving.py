"""Turns a dead letter back into a message that a worker will run."""

from collections.abc import Mapping

import msgspec

from ..._core import sqs
from ..._core.sqs import Delivery, Outgoing
from ..._wire import envelope
from ..._wire.content import unwrap
from ..._wire.envelope import Envelope
from ..._worker.queue.copies import REASON_ATTRIBUTE, SOURCE_ATTRIBUTE
from .letters import is_left_whole, job_in

_MOST_RETRIES = 1000


def next_generation(job: Envelope) -> int:
    """The generation that a dead letter's job has once it is redriven.

    A workflow or its job that only waited for a newer worker has not failed. It keeps its
    generation, since the next one would ask for a retry.
    """
    has_only_waited = job.is_of_workflow and job.extras.waiting_since
    is_readable = job.extras.v <= envelope.WITH_NEEDS
    return job.extras.generation + (is_readable and is_left_whole(job) and not has_only_waited)


def revived(delivery: Delivery, address: str, now: float) -> Outgoing:
    """Builds the message to redrive. If the letter was left whole, it gets its fresh start here."""
    job, body = job_in(delivery), delivery.body
    if job and (is_left_whole(job) or job.extras.expires) and job.extras.v <= envelope.WITH_NEEDS:
        keys, generation = {"status": "queued", "retry_count": 0}, next_generation(job)
        inner = unwrap(body, delivery.attributes).body
        extras: dict[str, object] = {**envelope.afresh(job, now), "generation": generation}
        if job.extras.parent and job.extras.waiting_since:
            # It may have ended already, and still owe the window's next job. This mark says so.
            extras["waiting_since"] = envelope.moment(now)
        body = job.rewritten(inner, now, keys, **extras)
    notes = (REASON_ATTRIBUTE, SOURCE_ATTRIBUTE)
    kept = {name: each for name, each in delivery.attributes.items() if name not in notes}
    dedup = f"redrive-{delivery.id}" if sqs.is_fifo(address) else None
    trace_header = delivery.trace_header_for_copy
    return Outgoing(body, kept, group=delivery.group, dedup=dedup, trace_header=trace_header)


def not_superseded(message: Outgoing, superseded: Mapping[str, int] | None, now: float) -> Outgoing:
    """Moves an imported job past each of its generations that a retry by hand has superseded.

    `superseded` has the highest such generation by job id. It is None if the store is down, and the
    job is then moved further than retries by hand would have taken it.
    """
    if not (job := job_in(message)) or job.extras.v > envelope.WITH_NEEDS:
        return message
    own = job.extras.generation
    highest = own + _MOST_RETRIES if superseded is None else superseded.get(job.lineage, -1)
    if own > highest:
        return message
    inner = unwrap(message.body, message.attributes).body
    body = job.rewritten(inner, now, {}, generation=highest + 1)
    return msgspec.structs.replace(message, body=body)
