"""Puts into words why a queue's messages, or one job, have not started."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime

from msgspec.structs import replace

from ..._core.records import Cause, JobRecord, WorkerRecord

_HOLDS = {
    "limit": 'The limit "{name}" is used up, so workers are holding {what} back.',
    "breaker": 'The breaker "{name}" is open, so workers are holding {what} back.',
    "once": "Workers are holding {what} back until another run with the same once key has ended.",
    "store": "Workers cannot reach the store, which they need to start {what}.",
    "debounce": "Workers are holding {what} back until the earlier run of the same key has ended.",
    "unknown": "The worker that last received {what} could not run it. It waits for one that can.",
}


def paused(queue: str, until: datetime | None) -> Cause:
    return Cause(kind="paused", text=f'Queue "{queue}" is paused.', until=until)


def unserved(queue: str) -> Cause:
    return Cause(kind="unserved", text=f'No worker serves queue "{queue}".')


def unlisted(queue: str, workers: Sequence[WorkerRecord]) -> list[Cause]:
    """Lambda, a drain and a stream are not listed, so this is less sure than `unserved`."""
    if any(queue in worker.queues for worker in workers):
        return []
    text = f'No worker is running for queue "{queue}", unless it is on Lambda or in a stream.'
    return [Cause(kind="unserved", text=text)]


def busy(queue: str, workers: Sequence[WorkerRecord]) -> list[Cause]:
    serving = [worker for worker in workers if queue in worker.queues]
    slots = sum(worker.concurrency for worker in serving)
    if not serving or any(worker.busy < worker.concurrency for worker in serving):
        return []
    text = f"Its workers are busy, with {slots:,} of {slots:,} slots taken."
    return [Cause(kind="busy", text=text)]


def held(kind: str, name: str, what: str, until: datetime | None = None) -> Cause:
    """A later version may give a kind that this one has no words for."""
    words = _HOLDS.get(kind, "Workers are holding {what} back.")
    return Cause(kind=kind, text=words.format(name=name, what=what), until=until)


def holds(queue: str, workers: Sequence[WorkerRecord], job: str | None = None) -> list[Cause]:
    """Returns what workers say they are holding back on the queue, or of that job alone."""
    jobs = defaultdict[tuple[str, str, bool], set[str]](set)
    for hold in (hold for worker in workers for hold in worker.holding):
        if hold.queue == queue and job in (None, hold.job):
            jobs[hold.kind, hold.name, hold.by_key].add(hold.job)
    found = []
    for (kind, name, by_key), names in sorted(jobs.items()):
        cause = held(kind, name, "some of " * by_key + ", ".join(sorted(names)[:5]))
        doubt = " That goes by key, so it may not apply to this one." * bool(job and by_key)
        found.append(replace(cause, text=cause.text + doubt))
    return found


def behind(ahead: JobRecord, *, is_job: bool) -> Cause:
    start = "Its FIFO group" if is_job else f'The FIFO group "{ahead.group}"'
    state = {"processing": "is running", "retrying": "has failed, and will be retried"}
    return Cause(
        kind="group",
        text=f"{start} waits behind {ahead.name}, which {state.get(ahead.status, 'is delayed')}.",
        until=ahead.due_at,
        job=ahead.id,
    )
