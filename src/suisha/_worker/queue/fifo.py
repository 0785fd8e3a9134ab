"""Runs each FIFO group's messages in order, and the groups side by side.

A message starts once the one before it is deleted, not merely done. Otherwise a crash could bring
the earlier one back after the later one had run.
"""

import asyncio
import itertools
from collections import deque
from collections.abc import Callable, Sequence
from typing import Protocol

from ..._core.background import Background
from ..._core.outcomes import DONE, Kind
from ..inflight import NOT_RUN, InFlight
from ..shutdown import Shutdown
from .leases import Leases
from .router import Router
from .settler import Settler

_MOST_IN_BACKOFF = 1000
"""The most groups that stay in this worker during a backoff. Their leases must be renewed all that
time."""
_MOST_KEPT_BYTES = 64 * 2**20


class Sink(Protocol):
    """Where a queue's messages go when they may start: to handlers, or to a stream's reader."""

    def width(self, head: InFlight) -> int:
        """How many messages of one FIFO group it takes together, beginning with this one."""

    def offer(self, messages: Sequence[InFlight]) -> None:
        """Each of them must come back through `Pipeline.take_back`."""


class _Group:
    def __init__(self) -> None:
        self.messages: deque[InFlight] = deque()
        self.changed = asyncio.Event()


class Groups:
    """Each group has a task of its own, which lives on the I/O thread."""

    def __init__(
        self,
        leases: Leases,
        router: Router,
        settler: Settler,
        sink: Sink,
        is_halted: Callable[[], bool],
        background: Background,
        shutdown: Shutdown,
    ) -> None:
        self._background = background
        self._shutdown = shutdown
        self._now = leases.now
        self._leases = leases
        self._router = router
        self._settler = settler
        self._sink = sink
        self._is_halted = is_halted
        self._groups: dict[str, _Group] = {}
        self._backing_off: dict[_Group, float] = {}
        self._paused = self._kept_bytes = self._behind_kept = 0

    @property
    def moving(self) -> int:
        """How many groups are between two messages, and so are about to need a slot."""
        return len(self._groups) - self._paused

    @property
    def behind(self) -> int:
        """How many messages wait behind another, and will start as soon as their group gets to
        them."""
        return max(len(self._leases) - len(self._groups) - self._behind_kept, 0)

    def admit(self, messages: Sequence[InFlight]) -> None:
        """Sorts what one poll brought into groups. Nothing starts until the caller has routed the
        messages and passed them to `take_back`."""
        seen = set()
        for held in messages:
            held.fifo_group = name = held.delivery.group or ""
            held.behind = name in seen
            seen.add(name)
            if name not in self._groups:
                self._groups[name] = _Group()
                self._background.spawn("FIFO group", self._work(name))
            self._groups[name].messages.append(held)

    def take_back(self, messages: Sequence[InFlight]) -> None:
        """Lets their groups go on. A message with an outcome is settled, and one without is
        started."""
        for held in messages:
            held.away = False
            if group := self._groups.get(held.fifo_group or ""):
                group.changed.set()

    def tick(self) -> None:
        now, stopping = self._now(), self._shutdown.stopping
        for group, until in self._backing_off.items():
            if self._router.is_cancelled(group.messages[0]):
                until = self._backing_off[group] = now
            if stopping or until <= now:
                group.changed.set()

    async def _work(self, name: str) -> None:
        group = self._groups[name]
        wait = await self._advance(group)
        del self._groups[name]
        if group.messages:
            await self._settler.release_group(list(group.messages), wait)

    async def _advance(self, group: _Group) -> float:
        """Runs and settles the group's messages for as long as it can. Returns how long the first
        of those that are left must stay hidden."""
        while group.messages:
            head = group.messages[0]
            if head.away:
                await self._pause(group)
            elif head.outcome is None:
                if self._is_halted() or not self._leases.check(head):
                    break
                self._start(group)
            elif (wait := await self._settler.move(head)) is None:
                if not await self._delete(group):
                    break
            elif not self._may_keep(head, wait):
                return wait
            elif left := await self._back_off(group, wait):
                return left
        return 0

    def _start(self, group: _Group) -> None:
        head = group.messages[0]
        fitting = itertools.islice(group.messages, self._sink.width(head))
        together = list(
            itertools.takewhile(
                lambda held: held.handler is head.handler and not (held.away or held.outcome),
                fitting,
            )
        )
        for held in together:
            held.away = True
        self._sink.offer(together)

    async def _delete(self, group: _Group) -> bool:
        """Deletes the first message, and in the same request those that succeeded in its batch."""
        messages, gone = group.messages, [group.messages.popleft()]
        while messages and not messages[0].away and messages[0].outcome is DONE:
            gone.append(messages.popleft())
            await self._settler.move(gone[-1])
        return await self._leases.delete_now(gone)

    def _may_keep(self, head: InFlight, wait: float) -> bool:
        """Whether to keep the group in this worker during its backoff. That spares each message
        behind the first a receive."""
        handler, outcome = head.handler, head.outcome
        return bool(
            handler
            and not (handler.consuming and handler.consuming.batch)
            and outcome
            and not outcome.stays
            and outcome.kind in (Kind.RETRY, Kind.SNOOZE, Kind.DEAD)
            and len(self._backing_off) < _MOST_IN_BACKOFF
            and self._kept_bytes < _MOST_KEPT_BYTES
            and wait + self._leases.seconds < self._leases.time_left(head)
            and wait < self._shutdown.longest_backoff
        )

    async def _back_off(self, group: _Group, wait: float) -> float:
        """Waits out the backoff and makes the first message ready again. If a shutdown cuts that
        short, it returns the seconds that are left."""
        self._backing_off[group] = self._now() + wait
        size = sum([len(held.delivery.body) for held in group.messages])
        behind = len(group.messages) - 1
        self._kept_bytes += size
        self._behind_kept += behind
        while self._now() < self._backing_off[group] and not self._shutdown.stopping:
            await self._pause(group)
        until = self._backing_off.pop(group)
        self._kept_bytes -= size
        self._behind_kept -= behind
        head = group.messages[0]
        head.failures += bool(head.outcome and head.outcome.kind is not Kind.SNOOZE)
        head.outcome, head.run = None, NOT_RUN
        self._router.route(head)
        return max(until - self._now(), 0)

    async def _pause(self, group: _Group) -> None:
        group.changed.clear()
        self._paused += 1
        self._background.wake()
        await group.changed.wait()
        self._paused -= 1
