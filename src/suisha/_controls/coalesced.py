"""The worker's side of `debounce` and `unique_until="start"`. See `_producer/coalescing.py`.

A job takes its key's latest arguments and a lease in one write, so runs of one key never overlap.
"""

import asyncio
import contextlib
import logging
from collections.abc import Mapping

from msgspec.structs import replace

from .._core import io, outcomes
from .._core.background import Background
from .._core.errors import StoreError, SuishaError
from .._core.outage import chance
from .._core.outcomes import REDUNDANT, Kind, Outcome
from .._core.specs import QueueSpec, lease_in_store
from .._core.sqs import TIME_SLACK
from .._producer import coalescing
from .._producer.coalescing import Calls, Started, revise
from .._producer.sender import log_unexpected
from .._stores.documents import new_version
from .._wire import envelope
from .._wire.encryption import Keyring, UnknownKey
from .._wire.envelope import Envelope
from .._worker.features import Feature
from .._worker.inflight import InFlight
from .._worker.queue.router import unknown
from .._worker.reporting.reporter import label
from .._worker.services import Services

log = logging.getLogger("suisha")

_SUPERSEDED = Outcome(
    Kind.CANCELLED, reason="A later call with the same unique key took its place."
)
_LONGEST_WAIT = 15


def decide(
    calls: Calls, job: Envelope, own_body: str, owner: str, lease: float, now: float
) -> tuple[Calls, Outcome | None]:
    """Returns the document once the message has been received, and its outcome unless it starts.

    The message is of the job that calls join, of the job that started last, or of neither. In the
    last case it is dropped only for a call that is known to be later, since the store may have lost
    data. It always runs if an operator has redriven it.
    """
    pending, started, generation = calls.pending, calls.started, job.extras.generation
    is_busy = bool(started and started.lease > now)
    since = job.extras.limited_since.timestamp() if job.extras.limited_since else now
    delay = min(max((now - since) / 4, 1), _LONGEST_WAIT)
    wait = Outcome(Kind.WAIT, delay, cause=("debounce", ""))

    def start(body: str) -> Started:
        return Started(job.id, generation, body, _called(body), owner, now + lease)

    if pending and pending.id == job.id:
        if pending.due > now + TIME_SLACK:
            return calls.expecting(job.id, pending.due), Outcome(Kind.EARLY, pending.due - now)
        if is_busy:
            return calls.expecting(job.id, now + wait.delay), wait
        return Calls(None, start(pending.body)), None
    # A caller that died before its send has left a job with no message, which replaces nothing.
    next_call = _called(pending.body) if pending and pending.expected else 0
    if started and started.id == job.id:
        is_redriven = generation > started.generation
        if not (is_redriven or started.body):
            return calls, REDUNDANT
        if not is_redriven and job.retry_count and next_call > started.called:
            return calls, _SUPERSEDED
        # A worker that could not read it has dead-lettered it with the first call's arguments.
        own_body = started.body or own_body
    elif not generation and max(next_call, started.called if started else 0) > _called(own_body):
        return calls, _SUPERSEDED
    if is_busy:
        return calls, wait
    return replace(calls, started=start(own_body)), None


async def latest_call(services: Services, job: Envelope) -> Envelope:
    """Returns the job, decrypted, with the arguments that it would take if it started now."""
    if services.storage and (terms := job.extras.coalesced):
        found = await services.storage.document((coalescing.KIND, terms.key))
        job = (
            envelope.read(body)
            if (body := _body_for(coalescing.calls_in(found.value if found else ""), job.id))
            else job
        )
    return (services.keyring or Keyring()).open(job)


class CoalescedRuns(Feature):
    def __init__(self, services: Services, queues: Mapping[str, QueueSpec]) -> None:
        assert services.storage
        self._storage, self._now, self._queues = services.storage, services.clock.now, queues
        self._keyring = services.keyring or Keyring()
        self._background = Background(log_unexpected)
        self._leases: dict[InFlight, tuple[str, asyncio.Task[None]]] = {}

    async def admit(self, held: InFlight) -> None:
        job, outcome = held.job, None
        if not (job and (terms := job.extras.coalesced)):
            return
        owner, lease = new_version(), lease_in_store(self._queues.get(held.queue))

        def receive(calls: Calls) -> Calls:
            nonlocal outcome
            calls, outcome = decide(calls, job, held.open().body, owner, lease, self._now())
            return calls

        try:
            calls = await revise(self._storage, terms.key, self._now(), receive)
        except StoreError:  # A later call may have put the expiry off.
            held.job = replace(job, suisha=replace(job.extras, expires=None))
            held.outcome = outcomes.during_outage(chance())
            return
        if not outcome:
            renewing = self._background.spawn(
                "renew a key", self._renew(held, terms.key, owner, lease)
            )
            self._leases[held] = owner, renewing
        held.outcome = self._take_arguments(held, calls) or outcome

    async def before_settling(self, held: InFlight) -> None:
        """A job that ends without having started ends with the latest arguments, too."""
        job, outcome = held.job, held.outcome
        if not (job and outcome and (terms := job.extras.coalesced)):
            return
        owner, renewing = self._leases.pop(held, ("", None))
        if renewing:
            renewing.cancel()
        has_ended = outcome.kind in (Kind.DONE, Kind.DEAD, Kind.CANCELLED)

        def settle(calls: Calls) -> Calls:
            if has_ended and not owner:
                self._take_arguments(held, calls)
            started = calls.started
            if started and owner and started.owner == owner:
                started = replace(started, lease=0, body="" if has_ended else started.body)
            return replace(calls.without(job.id) if has_ended else calls, started=started)

        if owner or has_ended:
            with contextlib.suppress(StoreError):  # The lease lapses by itself.
                await revise(self._storage, terms.key, self._now(), settle)

    def _take_arguments(self, held: InFlight, calls: Calls) -> Outcome | None:
        """The message's later copies, and its dead letter, carry them too."""
        own, content, now = held.job, held.open(), self._now()
        assert own
        if not (latest := _body_for(calls, own.id)) or latest == content.body:
            return None
        keys = {
            "id": own.id,
            "retry_count": own.retry_count or 0,
            "created_at": envelope.created_at(content.body),
        }
        kept = {
            name: getattr(own.extras, name)
            for name in ("due", "generation", "limited_since", "waiting_since")
        }
        body = envelope.rewrite(latest, now, keys, **kept)
        try:
            held.job = self._keyring.open(envelope.read(body))
        except UnknownKey as error:
            return unknown(held, error, now)
        except SuishaError as error:
            return outcomes.dead(error)
        held.content = replace(content, body=body)
        return None

    async def _renew(self, held: InFlight, key: str, owner: str, lease: float) -> None:
        def renew(calls: Calls) -> Calls:
            if not (calls.started and calls.started.owner == owner):
                return calls
            return replace(calls, started=replace(calls.started, lease=self._now() + lease))

        while not held.settled:
            await io.sleep(lease / 3)
            with contextlib.suppress(StoreError):
                started = (await revise(self._storage, key, self._now(), renew)).started
                if not (started and started.owner == owner):
                    log.warning("%s has lost its key, so another run may overlap it.", label(held))
                    return


def _called(body: str) -> float:
    return time.timestamp() if (time := envelope.created_at(body)) else 0


def _body_for(calls: Calls, id: str) -> str:
    return next(
        (each.body for each in (calls.pending, calls.started) if each and each.id == id), ""
    )
