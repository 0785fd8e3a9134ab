"""Running failed or cancelled jobs again, once each, however many people ask at the same time."""

import asyncio
import os
from collections import defaultdict
from collections.abc import Sequence

from .._core import io, sqs
from .._core.errors import BrokerError, StoreError, SuishaError
from .._core.outage import log
from .._core.outcomes import NEWER
from .._core.sqs import Outgoing
from .._producer.jobs import job_message
from .._producer.sender import held_back
from .._stores import entries
from .._stores.broadcasts import CANCEL, SUPERSEDED, UNTIL_WORKERS_HAVE_HEARD
from .._stores.entries import bucket_in
from .._stores.protocol import Stored
from .._stores.storage import UNIQUE_LIFE, Storage, succeeds
from .._wire import envelope, kombu
from .._worker.services import Services
from .claims import Claims, Ending, to_its_end
from .dead_letters.actions import DeadLetters
from .dead_letters.letters import Filter
from .dead_letters.removing import Redrive, Sweep
from .decoding import detail_in, head_in, is_cancelled_by_hand, record, was_unknown
from .records import Records
from .setup import Setup
from .workflows import Workflows

_AT_ONCE = 500


async def retry(
    ids: Sequence[str], setup: Setup, storage: Storage, records: Records
) -> dict[str, str]:
    """Returns, by id, the reason for each job that was not retried."""
    refusals: dict[str, str] = {}
    by_queue = defaultdict[str, dict[str, Stored]](dict)
    for first in range(0, len(ids), _AT_ONCE):
        for id, stored in (await records.read_many(ids[first : first + _AT_ONCE])).items():
            if why := obstacle(id, stored):
                refusals[id] = why
            elif stored:
                by_queue[bucket_in(stored.bucket).queue][id] = stored
    for queue, jobs in by_queue.items():
        refusals |= await _Retrial(DeadLetters(setup, queue), storage, records).run(jobs)
    await storage.journal.flush()
    return refusals


class _Retrial:
    """Retries one queue's jobs, from their records if those are complete, or else their dead
    letters."""

    def __init__(self, dead: DeadLetters, storage: Storage, records: Records) -> None:
        self._dead = dead
        self._services, self._queue = dead._services, dead._queue
        self._storage = storage
        self._records = records
        self._refusals: dict[str, str] = {}
        self._stopped_groups: set[str | None] = set()

    async def run(self, jobs: dict[str, Stored]) -> dict[str, str]:
        # Only its letter tells when such a job is due, and a workflow has not heard of its death.
        if unread := {id: stored for id, stored in jobs.items() if was_unknown(stored)}:
            await self._from_dead_letters(unread)
            spared = {id for id, stored in unread.items() if not _needs_its_letter(stored)}
            from_record = {id for id in spared if self._refusals.pop(id, "")}
            jobs = {id: jobs[id] for id in jobs if id not in unread or id in from_record}
        heads = {id: head_in(stored) for id, stored in jobs.items()}
        if flows := {id: jobs[id] for id, h in heads.items() if h.is_workflow or h.parent}:
            await self._through_workflows(flows)
            jobs = {id: stored for id, stored in jobs.items() if id not in flows}
        # Oldest first, which keeps a FIFO group's order.
        order = sorted(jobs, key=lambda id: heads[id].created)
        whole = [id for id in order if is_whole(jobs[id])]
        for first in range(0, len(whole), _AT_ONCE):
            part = {id: jobs[id] for id in whole[first : first + _AT_ONCE]}
            await to_its_end(self._from_records(part))
        if rest := {id: jobs[id] for id in jobs.keys() - whole}:
            await self._from_dead_letters(rest)
        if died := [id for id in whole if id not in self._refusals and has_died(id, jobs[id])]:
            await self._delete_dead_letters(died)
        return self._refusals

    async def _through_workflows(self, jobs: dict[str, Stored]) -> None:
        """A workflow's state says what is to run again, and lets only one retry through."""
        flows, wakes = Workflows(self._services), {}
        for id, stored in jobs.items():
            try:
                wakes[id] = await flows.retry(id, stored)
            except StoreError:
                raise
            except SuishaError as error:
                is_named = id in str(error)
                self._refusals[id] = (
                    str(error) if is_named else f"Job {id} was not retried. {error}"
                )
        await self._lift_cancellations({id: jobs[id] for id, wake in wakes.items() if wake})
        for id, wake in wakes.items():
            stored, generation = jobs[id], _ending(id, jobs[id]).generation
            self._storage.requeued(id, generation + 1, *bucket_in(stored.bucket)[1:])
            await succeeds(self._storage.post((_old_copies(id, stored)[1], UNIQUE_LIFE)))
            if wake:  # If that fails, a sweep wakes it.
                await succeeds(wake())
        if died := [id for id in wakes if has_died(id, jobs[id])]:
            await self._delete_dead_letters(died)

    async def _from_records(self, jobs: dict[str, Stored]) -> None:
        """A record is read again under its claim, since another retry may have just ended."""
        claims = Claims(self._storage, [_ending(id, stored) for id, stored in jobs.items()])
        await claims.take(insist=True)
        try:
            ours = {}
            for id, now in (await self._records.read_many(list(jobs))).items():
                if now and now.rank == jobs[id].rank and _ending(id, now) in claims.held:
                    ours[id] = now
                else:
                    self._refusals[id] = _overtaken(id, now)
            await self._lift_cancellations(ours)
            await asyncio.gather(*[self._send(id, stored, claims) for id, stored in ours.items()])
            await self._storage.journal.flush()
        finally:
            await claims.give_up()

    async def _lift_cancellations(self, jobs: dict[str, Stored]) -> None:
        """The cancelled copy is superseded in the same step, so that it cannot start meanwhile.

        If this process dies now, that copy stays stopped, as the job's record says.
        """
        if lifted := [
            entry
            for id, stored in jobs.items()
            if is_cancelled_by_hand(stored)
            for entry in ((_old_copies(id, stored)[0], UNIQUE_LIFE), (CANCEL + id, 0))
        ]:
            await self._storage.coordination.ask(lambda store: store.post(lifted), insist=True)
            await io.sleep(UNTIL_WORKERS_HAVE_HEARD)

    async def _send(self, id: str, stored: Stored, claims: Claims) -> None:
        """The dead letter is superseded only after the send: until then it is the only copy."""
        storage, address, ending = self._storage, self._queue.address, _ending(id, stored)
        message = _message(id, stored, ending.generation + 2, address, self._services)
        is_behind = message.dedup and message.group in self._stopped_groups
        result = held_back() if is_behind else await self._services.sender.send(address, message)
        if isinstance(result, BrokerError):
            self._stopped_groups.add(message.group)
            await self._take_back(id, stored, result)
            return
        claims.sent.add(ending)
        storage.requeued(id, ending.generation + 2, *bucket_in(stored.bucket)[1:])
        posts = [storage.post((entry, UNIQUE_LIFE)) for entry in _old_copies(id, stored)]
        if not await succeeds(*posts):
            log.warning(
                "Job %s is retried, but the store could not be told. If its dead letter is "
                "redriven, it will run again.",
                id,
            )

    async def _take_back(self, id: str, stored: Stored, error: BrokerError) -> None:
        """A cancelled job is cancelled again, which also stops a copy that was sent after all."""
        fate = "may or may not have been sent" if error.maybe_applied else "could not be sent"
        if is_cancelled_by_hand(stored):
            post = self._storage.post
            if await succeeds(post((CANCEL + id, UNIQUE_LIFE))):
                await succeeds(post((_old_copies(id, stored)[0], 0)))
                fate = "could not be sent, so it stays cancelled"
        self._refusals[id] = f"Job {id} {fate}. {error}"

    async def _from_dead_letters(self, jobs: dict[str, Stored]) -> None:
        why = "its record is cut, redacted or incomplete, and no dead letter of it was found."
        redrive = Redrive(self._services, self._queue, jobs)
        try:
            await self._dead._pass(Filter({"ids": jobs}, 0), redrive)
        except SuishaError as error:
            why = str(error)
        for id, now in (await self._records.read_many(list(redrive.missing or ()))).items():
            is_as_it_was = now and now.rank == jobs[id].rank
            self._refusals[id] = (
                f"Job {id} was not retried: {why}" if is_as_it_was else _overtaken(id, now)
            )

    async def _delete_dead_letters(self, ids: Sequence[str]) -> None:
        """The jobs have already been sent, so a failure here is only logged."""
        sweep = Sweep(self._services, self._queue, ids)
        try:
            await self._dead._pass(Filter({"ids": ids}, 0), sweep)
        except SuishaError as error:
            log.warning(
                'The jobs are retried, but their dead letters stay in the count of queue "%s". '
                "They will not be listed or run again. %s",
                self._queue.name,
                error,
            )


def obstacle(id: str, stored: Stored | None) -> str | None:
    if not stored:
        return f"The store has no record of {id!r}. It may have expired."
    if (status := bucket_in(stored.bucket).status) not in ("failed", "cancelled"):
        return f"Job {id} is {status}. Only a failed or cancelled one can be retried."
    if not head_in(stored).is_job:
        return f"{id} is a consumed message. Send it back with: suisha dead redrive"
    return None


def _overtaken(id: str, now: Stored | None) -> str:
    """Explains why a job that could be retried a moment ago no longer can."""
    if now is None or bucket_in(now.bucket).status == "success":
        return str(obstacle(id, now))
    return f"Job {id} is already being retried, by another retry or by a redrive."


def is_whole(stored: Stored) -> bool:
    head = head_in(stored)
    is_intact = head.is_whole or not head.altered
    return bool(detail_in(stored).message) or (is_intact and head.arguments is not None)


def _needs_its_letter(stored: Stored) -> bool:
    """An old worker's record of a newer job lacks some of it, such as a debounced job's key."""
    return NEWER in detail_in(stored).error


def has_died(id: str, stored: Stored) -> bool:
    """A job that was cancelled just as it failed has a dead letter too."""
    job = record(id, stored)
    return not detail_in(stored).message and "failed" in (
        job.status,
        *(attempt.outcome for attempt in job.attempts[-1:]),
    )


def _ending(id: str, stored: Stored) -> Ending:
    return Ending(id, entries.generation_in(stored.rank))


def _old_copies(id: str, stored: Stored) -> list[str]:
    """Names the copies to supersede: a cancelled message, and the dead letter one generation
    later."""
    old = entries.generation_in(stored.rank)
    task = kombu.read(detail_in(stored).message)
    return [f"{SUPERSEDED}{n}:{task.lineage if task else id}" for n in (old, old + 1)]


def _message(
    id: str, stored: Stored, generation: int, address: str, services: Services
) -> Outgoing:
    """A job that is retried by hand no longer expires, and gathers no other calls."""
    head, name, now = head_in(stored), bucket_in(stored.bucket).name, services.clock.now()
    dedup = os.urandom(16).hex() if sqs.is_fifo(address) else None
    if task := kombu.read(message := detail_in(stored).message):
        body = task.rewritten(message, now, {}, generation=generation)
        return Outgoing(body, group=head.group, dedup=dedup)
    extras = envelope.Extras(
        generation=generation, headers=dict(head.headers or {}), exact=head.exact
    )
    payload, caller = head.arguments or "", head.caller or "retry"
    return job_message(id, name, payload, caller, now, extras, head.group, dedup, services.keyring)
