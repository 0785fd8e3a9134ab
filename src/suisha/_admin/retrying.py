"""Running one failed or cancelled job again."""

import asyncio
import math
import os

from .._core import sqs
from .._core.errors import BrokerError, SuishaError
from .._core.sqs import Outgoing
from .._stores import entries
from .._stores.board import CANCEL, SUPERSEDED
from .._stores.storage import UNIQUE_LIFE, Storage
from .._wire import envelope
from .dead import DeadLetters
from .letters import Filter
from .records import Records, head_in


async def queue_of(records: Records, id: str) -> str:
    record = await records.job(id)
    if record is None:
        raise SuishaError(f"The store has no record of {id!r}. It may have expired.")
    return record.queue


async def retry(id: str, records: Records, storage: Storage, dead: DeadLetters) -> None:
    """From its record where that is whole, and otherwise from its dead letter."""
    stored = await records.read(id)
    status = stored and entries.bucket_in(stored.bucket).status
    if not stored or status not in ("failed", "cancelled"):
        raise SuishaError(f"Job {id} is {status}. Only a failed or cancelled one can be retried.")
    head, link = head_in(stored), storage.link
    if not head.is_job:
        raise SuishaError(f"{id} is a consumed message. Send it back with: suisha dead redrive")
    if head.altered or head.arguments is None:
        if not (await dead._pass(Filter({"ids": [id]}, 0), math.inf, False, True)).count:
            raise SuishaError(
                f"Job {id} was not retried: its record is cut or redacted, and no dead letter of "
                "it was found."
            )
        return
    _, queue, name = entries.bucket_in(stored.bucket)
    services, address = dead._services, dead._queue.address
    old, now = entries.generation_in(stored.rank), services.clock.now()
    body = envelope.write(
        id, name, head.arguments, head.caller or "retry", now, None, head.headers or {}
    )
    dedup = os.urandom(16).hex() if sqs.is_fifo(address) else None
    message = Outgoing(
        envelope.rewrite(body, now, {}, generation=old + 2), group=head.group, dedup=dedup
    )
    # Its dead letter has the next generation, and a message that was cancelled has the old one.
    earlier = [(f"{SUPERSEDED}{n}:{id}", UNIQUE_LIFE) for n in (old, old + 1)]
    if status == "cancelled":
        await link.ask(lambda store: store.post([earlier[0], (CANCEL + id, 0)]), insist=True)
        await asyncio.sleep(1)  # Until every worker has heard, or one would drop the new message.
    if isinstance(result := await services.outbox.send(address, message), BrokerError):
        raise result
    await link.ask(lambda store: store.post(earlier), insist=True)
    storage.requeued(id, old + 2, queue, name)
    await storage.journal.flush()
