"""What a few messages must ask S3 or the store before they can run."""

import contextlib
from typing import TYPE_CHECKING

import msgspec
from msgspec.structs import replace

from ..._core import outcomes
from ..._core.clock import Clock
from ..._core.errors import BrokerError, StoreError, SuishaError
from ..._core.outage import chance, log
from ..._core.outcomes import Kind, Outcome
from ..._core.records import WorkerRecord
from ..._core.retry import Retry, backoff
from ..._wire import pointer
from ..inflight import InFlight
from ..reporting.reporter import label
from . import attempts

if TYPE_CHECKING:
    from ..._brokers.payloads import Payloads
    from ..._stores.entries import AttemptEntry
    from ..._stores.storage import Storage

_LONGEST_WAIT_FOR_A_RUN = 30
_TOO_NEW_TO_BE_LISTED = 10


def points_to_s3(held: InFlight) -> bool:
    return "S3Pointer" in held.delivery.body and pointer.read(held.open()) is not None


class Lookups:
    """Lives on the I/O thread. A message that is not to run now is given its outcome."""

    def __init__(
        self, payloads: "Payloads | None", storage: "Storage | None", retry: Retry, clock: Clock
    ) -> None:
        self._payloads = payloads
        self._storage = storage
        self._superseded = storage.broadcasts.superseded if storage else {}
        self._retry = retry
        self._now = clock.now

    async def fetch_body(self, held: InFlight) -> None:
        """Replaces a pointer with the body that it points to."""
        attempts.number(held, self._retry)
        content, payloads = held.open(), self._payloads
        where = pointer.read(content)
        assert where is not None
        if payloads is None or where.bucket != payloads.bucket:
            # The sender chooses the bucket, and must not get to spend this role's access.
            reason = f"The body is at {where}, and large_payloads does not name that bucket."
            held.outcome = outcomes.dead(SuishaError(reason))
            return
        try:
            body = await payloads.fetch(where)
        except BrokerError as error:
            held.outcome = outcomes.dead(error)
            if error.transient and not held.is_last_attempt:
                delay = backoff(self._retry, held.attempt, chance())
                held.outcome = replace(held.outcome, kind=Kind.RETRY, delay=delay)
        else:
            attributes = pointer.unmarked(content.attributes)
            held.content = replace(content, body=body, attributes=attributes)

    def is_retry_by_hand(self, held: InFlight) -> bool:
        """A retry by hand sends the job two generations on, and supersedes the old copies."""
        return bool(self._superseded) and held.attempt == 1 and held.copy_key(2) in self._superseded

    async def check_earlier_run(self, held: InFlight) -> None:
        """A job that was cancelled and then retried waits while its first run is still ending.

        That is so if its record has an open attempt on a live worker. While the store is down it
        cannot be known, and the job runs.
        """
        from ..._stores import entries

        assert held.job
        assert self._storage
        now, ask = self._now(), self._storage.records.ask
        with contextlib.suppress(StoreError, msgspec.DecodeError):
            [stored] = await ask(lambda store: store.read([held.id], entries.microseconds(now)))
            texts = stored.attempts if stored else []
            runs = [msgspec.json.decode(text, type=entries.AttemptEntry) for text in texts]
            if open_runs := [run for run in runs if run.ended is None]:
                workers = await ask(lambda store: store.workers())
                living = {worker: text for worker, text, is_alive in workers if is_alive}
                if any(_is_running(held, run, living.get(run.worker), now) for run in open_runs):
                    held.outcome = _wait(held, now)


def _is_running(held: InFlight, run: "AttemptEntry", description: str | None, now: float) -> bool:
    """A store that has lost writes can show an attempt as open for ever, so the worker's own list
    decides. That list is a few seconds old, and has only the first hundred."""
    if description is None:
        return False
    worker = msgspec.json.decode(description, type=WorkerRecord)
    is_listed = any(each.id == held.id for each in worker.running)
    return is_listed or worker.busy > len(worker.running) or now < run.began + _TOO_NEW_TO_BE_LISTED


def _wait(held: InFlight, now: float) -> Outcome:
    assert held.job
    if not (since := held.job.extras.limited_since):
        log.info("%s was retried by hand, and waits for its cancelled run to end.", label(held))
    waited = now - since.timestamp() if since else 0
    return Outcome(Kind.WAIT, min(max(waited / 4, 1), _LONGEST_WAIT_FOR_A_RUN))
