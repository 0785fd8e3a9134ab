"""Builds the messages of a workflow's wake-ups, and of its children."""

import hashlib
import uuid

from .._core.sqs import Outgoing
from .._producer.jobs import job_message
from .._stores.broadcasts import UNTIL_WORKERS_HAVE_HEARD
from .._wire import envelope
from .._wire.encryption import Keyring
from .._wire.envelope import CHILD, EXPIRES, WITH_NEEDS, WORKFLOW, Envelope, Extras, Parent
from .state import Child


def derived_id(workflow: str, *parts: object) -> str:
    """Returns a UUID that is the same whenever it is worked out."""
    digest = hashlib.sha256("\n".join(map(str, (workflow, *parts))).encode()).digest()
    return str(uuid.UUID(bytes=digest[:16], version=5))


def child_id(parent: Parent) -> str:
    return derived_id(*parent.place)


def generation_of(parent: Parent) -> int:
    """A child's dead letter has the next generation, so its next round takes the one after."""
    return 2 * parent.round.number


def wake_body(job: Envelope, body: str, now: float, generation: int) -> str:
    """Returns the workflow's own message, less what only described its last trip."""
    needs = list(dict.fromkeys([WORKFLOW, *job.extras.needs]))
    cleared = envelope.afresh(job, now) | {"due": None, "error": None}
    keys = {"status": "queued", "retry_count": 0}
    return job.rewritten(
        body, now, keys, v=WITH_NEEDS, needs=needs, wake=True, generation=generation, **cleared
    )


def wake(body: str, tenant: str, delay: int) -> Outgoing:
    """It has no trace header. So Lambda, which stops a chain of about 16 calls, sees no chain."""
    return Outgoing(body, envelope.NEEDS_ATTRIBUTES, delay, tenant or None)


def wait_of(parent: Parent, child: Child, now: float) -> float:
    """A child that runs again may have been cancelled, and workers must hear that it is not."""
    least = UNTIL_WORKERS_HAVE_HEARD if parent.round.number else 0
    return max(child.delay, child.at - now, least)


def child_message(
    parent: Parent, child: Child, id: str, now: float, keyring: Keyring | None = None
) -> Outgoing:
    wait = wait_of(parent, child, now)
    expires = (
        now + wait + child.expires
        if child.expires
        else child.expires_at * (not parent.round.number)
    )
    extras = Extras(
        due=envelope.moment(now + wait) if wait else None,
        generation=generation_of(parent),
        headers=child.headers,
        trace=child.trace,
        exact=child.exact,
        needs=[CHILD, *[WORKFLOW] * child.is_workflow, *[EXPIRES] * bool(expires)],
        expires=envelope.moment(expires) if expires else None,
        parent=parent,
    )
    return job_message(
        id, child.name, child.payload, child.caller, now, extras, child.tenant, None, keyring
    )
