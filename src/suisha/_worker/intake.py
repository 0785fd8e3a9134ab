"""Backpressure: which queue polls next, and for how many messages.

A worker holds what it can start within about a second: its free slots, plus as many as it has
finished in the last second.
"""

import time
from collections.abc import Sequence

from .._core.sqs import MAX_BATCH
from .horizon import Horizon
from .line import Line
from .slots import Slots

_MAX_PREFETCH = 200
"""Beyond the concurrency. Enough to hide the round trip; more would only wait longer."""


def fill(lines: Sequence[Line], slots: Slots, horizon: Horizon) -> None:
    """Open polls for as long as there is room."""
    now = time.monotonic()
    prefetch = min(sum([line.prefetch for line in lines]), slots.size + _MAX_PREFETCH)
    spare = slots.size - len(slots.running) + prefetch
    coming = {line: line.waiting + line.receiver.expected(now) for line in lines}
    while (room := spare - sum(coming.values())) > 0:
        if prefetch >= MAX_BATCH:
            room = MAX_BATCH  # At this pace, a full batch is worth a little overshoot.
        wishes = {line: most for line in lines if (most := _wish(line, room, now))}
        if not wishes:
            return
        line = min(wishes, key=lambda line: line.share.turn + coming[line] * line.share.stride)
        line.receiver.poll(wishes[line], horizon.longest_poll())
        coming[line] = line.waiting + line.receiver.expected(now)


def _wish(line: Line, room: int, now: float) -> int:
    if not line.receiver.can_poll(now):
        return 0
    most = max(min(room, line.room, MAX_BATCH), 0)
    # Requests are what SQS bills, so a small one is made only when slots would otherwise idle.
    return most if most == MAX_BATCH or not (line.share.ready or line.receiver.asked) else 0
