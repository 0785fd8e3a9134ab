"""The workers that stopped reporting without signing off."""

from ..._core.records import WorkerRecord
from ..._stores.storage import Storage
from ..._worker.reporting.heartbeat import BEAT_EVERY, KIND, LOST_LIFE
from .. import decoding

_MOST_READ = 2000


async def workers(storage: Storage, now: float) -> list[WorkerRecord]:
    """Returns their last reports, the latest first."""
    ask = storage.link.ask
    alive = {id for id, _, is_alive in await ask(lambda s: s.workers(), insist=True) if is_alive}
    reports = await ask(lambda store: store.list_documents(KIND, "", _MOST_READ), insist=True)
    silent = [decoding.worker(each.key, each.value) for each in reports if each.key not in alive]
    # One that has only just reported has started or signed off between the two readings.
    ages = {each.id: now - each.seen_at.timestamp() for each in silent if each.seen_at}
    lost = [each for each in silent if BEAT_EVERY < ages.get(each.id, 0) < LOST_LIFE]
    return sorted(lost, key=lambda each: ages[each.id])
