"""The worker's concurrency limit, and the choice of which waiting run gets the next free slot."""

import threading
from collections import deque
from collections.abc import Callable, Sequence

from msgspec import Struct

from ..._core import io
from ..._core.background import Background
from ..._core.outcomes import Outcome
from ..._core.specs import HandlerSpec
from ..inflight import InFlight, RunReport


class Share:
    """One queue's share of the slots."""

    def __init__(
        self,
        weight: float,
        priority: int,
        limit: int,
        lease: int,
        finished: Callable[["Finished"], None],
        delete_early: Callable[[InFlight], None],
    ) -> None:
        self.stride = 1 / weight
        self.priority = priority
        self.limit = limit
        self.lease = lease
        self.finished = finished
        self.delete_early = delete_early
        self.ready: deque[Run] = deque()
        self.running = 0
        self.turn = 0.0
        """It grows by `stride` with each start, and the lowest goes next. That is the weighting."""
        self.parked = 0
        """How many runs wait without a slot: for a permit, or as suspects."""
        self.limited = 0
        """How many of those wait for room in a limit."""
        self.parks_all = False
        """No run is sent back to make room, because nothing in the queue could use that room."""
        self.spare_receives = 0
        """Up to this receive, a message that waits in place may be sent back to make room."""


class Run(Struct, eq=False):
    """What takes one slot: a handler with one message, or with one batch."""

    handler: HandlerSpec
    messages: list[InFlight]
    share: Share
    offered_at: float
    """By `time.monotonic`."""
    waited_for: str | None = None
    """The key of the permit that it last waited for."""


class Granted(Struct, frozen=True):
    """The store has given a run its permits."""

    done: Sequence[int]
    """The positions of the `once` claims whose work is finished already."""


class Blocked(Struct, frozen=True):
    """A permit is not to be had, and the run is to wait for it in this worker."""

    key: str
    retry_in: float


class Finished(Struct, frozen=True):
    """What the I/O thread is told when a run gives up its slot."""

    run: Run
    conclusions: Sequence[tuple[InFlight, Outcome, RunReport]]
    duration: float | None = None
    releases: Sequence[tuple[str, str, float]] | None = None
    """The permits to give back, if any were granted."""
    blocked: Blocked | None = None
    waiting: Sequence[InFlight] = ()
    """If it is blocked, the messages that wait."""


class Slots:
    """A slot that comes free takes its next run itself, without a trip to the I/O thread.

    Any thread may call `finish`. The rest is for the I/O thread, which hears of finished runs in
    batches.
    """

    def __init__(
        self, size: int, start: Callable[[list[Run]], None], background: Background
    ) -> None:
        self.size = size
        self.running: set[Run] = set()
        self._start = start
        self._background = background
        self._lock = threading.Lock()
        self._shares: list[Share] = []
        self._finished: list[Finished] = []
        self._turns: dict[int, float] = {}
        """The turn of the last start, for each priority."""

    def add(self, share: Share) -> None:
        self._shares = sorted([*self._shares, share], key=lambda each: -each.priority)

    def offer(self, share: Share, runs: list[Run]) -> None:
        with self._lock:
            # Having been idle earns no credit.
            share.turn = max(share.turn, self._turns.get(share.priority, 0))
            share.ready.extend(runs)
            starting = self._fill()
        if starting:
            self._start(starting)

    def finish(self, finished: Finished) -> None:
        with self._lock:
            self.running.remove(finished.run)
            finished.run.share.running -= 1
            first = not self._finished
            self._finished.append(finished)
            starting = self._fill()
        if first:  # This comes before the next start, which may be here and now, and may block.
            io.call(self._background.guard, self._collect)
        if starting:
            self._start(starting)

    def withdraw(self, share: Share, unwanted: Callable[[Run], bool]) -> list[Run]:
        """Takes back runs that have not started."""
        with self._lock:
            withdrawn = dict.fromkeys(filter(unwanted, share.ready))
            if withdrawn:
                share.ready = deque(run for run in share.ready if run not in withdrawn)
        return list(withdrawn)

    def snapshot(self) -> list[Run]:
        with self._lock:
            return list(self.running)

    def _fill(self) -> list[Run]:
        starting = []
        while len(self.running) < self.size:
            best = None
            for share in self._shares:
                if best and share.priority < best.priority:
                    break
                if share.ready and share.running < share.limit:
                    best = share if best is None or share.turn < best.turn else best
            if best is None:
                break
            self._turns[best.priority] = best.turn
            best.turn += best.stride
            best.running += 1
            run = best.ready.popleft()
            self.running.add(run)
            starting.append(run)
        return starting

    def _collect(self) -> None:
        with self._lock:
            finished, self._finished = self._finished, []
        for each in finished:
            each.run.share.finished(each)
