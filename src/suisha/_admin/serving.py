"""Finds the queues that have messages waiting and no worker."""

import contextlib
from collections.abc import Collection

from .._core.errors import StoreError
from .._core.specs import Plan
from .._stores.entries import bucket_in
from .._stores.statistics import history
from .._worker.services import Services
from .records import Records

LATELY = 300
"""Seconds to look back for runs, which are the only sign of Lambda, a drain or a stream."""


async def unserved(waiting: Collection[str], plan: Plan, services: Services) -> set[str]:
    """Of the queues that have messages ready and none in flight, those that nothing works on.

    Only the store knows the workers, so without it the answer is none. A queue counts only if this
    app handles it or has jobs waiting in it. Any other may be read by another service.
    """
    storage, found = services.storage, set[str]()
    if not (storage and waiting) or storage.link.is_down:
        return found
    records, now = Records(storage, services.clock), services.clock.now()
    with contextlib.suppress(StoreError):
        served = {queue for worker in await records.workers() for queue in worker.queues}
        buckets = map(bucket_in, await records.sizes((None, None, None)))
        with_jobs = {queue for status, queue, _ in buckets if status in ("queued", "scheduled")}
        active = await history.by_queue(storage.records, now - LATELY, now)
        idle = {q for q in waiting if not (q in served or q in active or q in services.paused)}
        found = {queue for queue in idle if queue in with_jobs or plan.handlers_on(queue)}
    return found
