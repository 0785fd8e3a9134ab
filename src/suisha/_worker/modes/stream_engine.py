"""A stream's engine: it polls when its reader asks, and holds no more messages than its limit."""

import contextlib
import logging
import math
import threading
import time
from collections import deque
from collections.abc import Sequence
from concurrent.futures import Future, InvalidStateError

from ..._core import io
from ..._core.outcomes import DONE, HAND_BACK, Verdict
from ..._core.specs import Plan, QueueSpec
from ..._core.sqs import MAX_BATCH, MAX_WAIT, QueueInfo
from ..call import Input, Result
from ..execution import reports
from ..inflight import InFlight, RunReport
from ..queue.pipeline import Pipeline
from ..queue.receiver import SHORT_WAIT
from ..reporting.reporter import label
from ..services import Services
from ..shutdown import Shutdown
from .engine import Engine

log = logging.getLogger("suisha")

_WARN_AFTER = 1
_WARN_AGAIN_AFTER = 30
"""Seconds before the warning for a reader that has settled messages before, and so may only be
slow."""


class StreamEngine(Engine):
    """Gives messages to a stream's reader. Any thread may call `take` and `settle`."""

    def __init__(self, plan: Plan, services: Services, limit: int, shutdown: Shutdown) -> None:
        super().__init__(plan, services, shutdown)
        self._limit = limit
        self._lock = threading.Lock()
        self._unread: deque[InFlight] = deque()
        self._read: set[InFlight] = set()
        self._returning: list[InFlight] = []
        self._readers: list[Future[None]] = []
        self._reading = False
        """The reader has taken a message since the last poll."""
        self._ended = self._has_settled = False
        self._stuck_since: float | None = None
        self._polled_for = 0
        """The seconds that polls have been given since a message last came."""
        shutdown.stopped.add_done_callback(lambda _: self.end_reading())

    def end_reading(self) -> None:
        """Ends the iteration. It takes no lock, because a signal handler may have interrupted the
        thread that holds it."""
        self._ended = True
        io.call(self._wake_readers)

    def take(self) -> InFlight | Future[None] | None:
        """Returns the next message, or a future to wait on before asking again, or None at the
        end."""
        with self._lock:
            if self._ended:
                return None
            taken: InFlight | Future[None]
            if self._unread:
                self._read.add(taken := self._unread.popleft())
                taken.run = RunReport(self._services.clock.now())
                news, self._reading = not self._reading or len(self._unread) == MAX_BATCH, True
            else:
                self._readers.append(taken := Future())
                news = True
        if news:
            io.call(self._background.wake)
        return taken

    def settle(self, message: Input, ending: Verdict) -> None:
        """Takes a message back from the reader. It has no records if the reader never saw it."""
        held = message.held
        with self._lock:
            if held not in self._read:
                if held.outcome is HAND_BACK and ending is DONE:
                    log.warning("%s was settled after its stream had handed it back.", label(held))
                return
            self._read.remove(held)
            held.outcome = reports.outcome_of(message, Result(ending))
            if message.records and (began := held.run.began):
                held.run = RunReport(began, self._services.clock.now() - began)
                self._has_settled, self._stuck_since = True, None
            first = not self._returning
            self._returning.append(held)
            if held.fifo_group is not None and held.outcome is not DONE:
                # At once, or the reader's next message would pass the one that failed.
                self._returning += [
                    each for each in self._unread if each.fifo_group == held.fifo_group
                ]
                self._unread = deque(
                    each for each in self._unread if each.fifo_group != held.fifo_group
                )
        if first:
            io.call(self._background.guard, self._collect)

    def width(self, head: InFlight) -> int:
        return self._limit

    def offer(self, messages: Sequence[InFlight]) -> None:
        with self._lock:
            self._unread += messages
        self._polled_for = 0
        self._wake_readers()

    def _open(self, queue: QueueSpec, info: QueueInfo) -> Pipeline:
        # Every early exit costs the unread messages a receive, so many receives prove nothing.
        pipeline = self._build_pipeline(queue, info, screens=False)
        pipeline.connect(self)
        return pipeline

    def _step(self) -> None:
        [pipeline] = self._pipelines
        receiver, full = pipeline.receiver, min(self._limit, MAX_BATCH)
        room = self._limit - len(pipeline.leases) - receiver.asked
        waiting = self._reader_waits()
        if waiting and room < full and pipeline.leases.writing:
            pipeline.leases.hurry()  # Their room is worth the wait, and then fills one request.
            return
        running_low = self._reading and len(self._unread) + receiver.asked <= MAX_BATCH
        due = (waiting or running_low) if room >= full else (waiting and not receiver.asked)
        if due and room > 0 and not pipeline.paused and receiver.can_poll(time.monotonic()):
            self._reading = False
            # Leaving the stream waits for its poll, so polls grow long only on a quiet queue.
            # Nor may one be open that would take again what the stream hands back as it closes.
            quiet_for = 0 if len(pipeline.leases) else self._polled_for
            wait = min(max(quiet_for // 2, SHORT_WAIT), MAX_WAIT)
            self._polled_for += wait
            pipeline.poll(min(room, MAX_BATCH), wait)

    def _tick(self) -> None:
        if not self._pipelines:
            return
        [pipeline], now = self._pipelines, time.monotonic()
        blocked = len(pipeline.leases) >= self._limit or (pipeline.groups and self._read)
        if not (blocked and self._reader_waits()):
            self._stuck_since = None
            return
        since = self._stuck_since = self._stuck_since or now
        if now > since + (_WARN_AGAIN_AFTER if self._has_settled else _WARN_AFTER):
            self._stuck_since = math.inf
            log.warning(
                'The stream on "%s" is waiting, with %d unsettled messages and a limit of %d, and '
                "none has %s. Call ack(), retry() or reject() on each message.",
                *(pipeline.queue.name, len(pipeline.leases), self._limit),
                "been settled lately" if self._has_settled else "ever been settled",
            )

    async def _wind_down(self) -> None:
        with self._lock:
            unsettled = [*self._read, *self._unread]
            self._read, self._unread = set(), deque()
        for pipeline in self._pipelines:
            self._collect()
            pipeline.hand_back(unsettled)

    def _collect(self) -> None:
        with self._lock:
            returning, self._returning = self._returning, []
        self._pipelines[0].take_back(returning)

    def _reader_waits(self) -> bool:
        with self._lock:
            self._readers = [reader for reader in self._readers if not reader.cancelled()]
            return bool(self._readers)

    def _wake_readers(self) -> None:
        with self._lock:
            if not (self._unread or self._ended):
                return
            readers, self._readers = self._readers, []
        for reader in readers:
            with contextlib.suppress(InvalidStateError):  # It has given up waiting.
                reader.set_result(None)
