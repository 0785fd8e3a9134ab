"""Backpressure: which queue polls next, and for how many messages.

A worker holds what it can start within about a second: its free slots, plus as many as it has
finished in the last second.
"""

import math
import time
from collections.abc import Sequence

from ..._core.sqs import MAX_BATCH
from ..shutdown import Shutdown
from .buffer import Buffer
from .slots import Slots

_MAX_PREFETCH = 200
"""The most runs to hold beyond the concurrency. It is enough to hide a poll's round trip."""


def fill(
    buffers: Sequence[Buffer], slots: Slots, shutdown: Shutdown, quota: float = math.inf
) -> None:
    """Opens polls for as long as there is room, and for no more than `quota` messages in all."""
    now = time.monotonic()
    most_at_once = shutdown.quota.left if shutdown.quota else MAX_BATCH
    if not most_at_once:
        return
    prefetch = min(sum([buffer.prefetch for buffer in buffers]), slots.size + _MAX_PREFETCH)
    spare = slots.size - len(slots.running) + prefetch
    for priority in sorted({buffer.share.priority for buffer in buffers}, reverse=True):
        # What a lower queue holds takes no room from a higher one, which would get its slots.
        equals = [buffer for buffer in buffers if buffer.share.priority == priority]
        coming = {buffer: _coming(buffer, now) for buffer in equals}
        while (room := spare - sum(coming.values())) > 0 and quota > 0:
            if prefetch >= MAX_BATCH:
                room = MAX_BATCH  # At this pace, a full batch is worth a little overshoot.
            if not (wishes := {each: most for each in equals if (most := _wish(each, room, now))}):
                break
            buffer = min(
                wishes, key=lambda each: each.share.turn + coming[each] * each.share.stride
            )
            quota -= (most := int(min(wishes[buffer], quota, most_at_once)))
            buffer.pipeline.poll(most, shutdown.longest_poll())
            coming[buffer] = _coming(buffer, now)
        if any(each.share.ready and each.share.running < each.share.limit for each in equals):
            return
        spare -= math.ceil(sum(coming.values()))


def _coming(buffer: Buffer, now: float) -> float:
    return buffer.startable + buffer.pipeline.receiver.expected(now) / buffer.unit


def _wish(buffer: Buffer, room: float, now: float) -> int:
    receiver = buffer.pipeline.receiver
    if not receiver.can_poll(now):
        return 0
    most = max(min(buffer.messages_for(room), buffer.room, MAX_BATCH), 0)
    # Requests are what SQS bills, so a small one is made only when slots would otherwise idle.
    return most if most == MAX_BATCH or not (buffer.share.ready or receiver.asked) else 0
