"""Gets a run its permits from the store, renews them while it runs, and gives them back.

A run that cannot have them gives up its slot. If the wait is short it stays in this worker, on a
wait list for that key. If the wait is long, or the list is full, its message goes back to the
broker for as long as `booking.py` says.
"""

import asyncio
import contextlib
import logging
import math
import time
from collections import deque
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ..._core import io
from ..._core.background import Background
from ..._core.clock import Clock
from ..._core.errors import StoreError
from ..._core.outage import chance
from ..._core.outcomes import DUPLICATE, OUTAGE_WAIT, Kind, Outcome, during_outage
from ..._core.records import Hold
from ..._stores.protocol import Need
from ..._stores.storage import Storage, succeeds
from ..reporting.reporter import label
from ..shutdown import Shutdown
from .booking import Booking
from .slots import Blocked, Finished, Granted, Run, Share, Slots

if TYPE_CHECKING:
    from .permits import Permits

log = logging.getLogger("suisha")

_LONGEST_WAIT_LIST, _MOST_PARKED = 50, 200
"""For one key, and for one queue. Both are below the number at which a queue stops polling, so that
a busy key never keeps other work out."""
_LONGEST_PARKED = 5
_LOOK_AGAIN = 0.2
"""Seconds between tries for a permit that another process may give up at any moment."""


class _Grant(Struct):
    owner: str
    needs: Sequence[Need]
    renew_every: float
    renew_at: float
    renewal: asyncio.Task[None] | None = None


class Limiter:
    """Lives on the I/O thread."""

    def __init__(
        self,
        storage: Storage,
        slots: Slots,
        background: Background,
        shutdown: Shutdown,
        clock: Clock,
    ) -> None:
        self._storage = storage
        self._slots = slots
        self._background = background
        self._shutdown = shutdown
        self._clock = clock
        self._booking = Booking(storage, clock)
        self._grants: dict[Run, _Grant] = {}
        self._wait_lists: dict[str, deque[Run]] = {}
        self._wake_at: dict[str, float] = {}
        self._moved_at: dict[str, float] = {}
        """When each wait list began, or last had one of its runs let in."""
        self._holds: dict[Hold, float] = {}
        """Each is true until the last message that it turned away has asked again."""

    async def acquire(self, run: Run, permits: "Permits") -> Granted | Blocked | Outcome:
        """An outcome means that the message is a duplicate, or is to wait in the broker."""
        try:
            answer = await self._storage.acquire((permits.owner, permits.needs))
        except StoreError:
            return self._noted(run, self._during_outage(run, permits.needs[0].key), ("store", ""))
        if answer.blocked >= 0:
            need = permits.needs[answer.blocked]
            limit = run.handler.guard.limit if run.handler.guard and not need.once else None
            refusal = await self._turn_away(run, permits, need, answer.wait)
            cause = ("limit", limit.name) if limit else ("once", "")
            return self._noted(run, refusal, cause, by_key=not limit or bool(limit.per))
        if run.waited_for and run.waited_for in self._moved_at:
            self._moved_at[run.waited_for] = time.monotonic()
        self._call_next(run.waited_for)
        if permits.is_duplicate(answer.done):
            return DUPLICATE
        every = permits.life / 3
        needs = permits.held(answer.done)
        self._grants[run] = _Grant(permits.owner, needs, every, time.monotonic() + every)
        return Granted(answer.done)

    def park(self, run: Run, blocked: Blocked) -> None:
        """Puts the run on its key's wait list. One that came from the front goes back there."""
        key = blocked.key
        wait_list = self._wait_lists.setdefault(key, deque())
        if run.waited_for == key:
            wait_list.appendleft(run)
        else:
            self._call_next(run.waited_for)
            wait_list.append(run)
        run.waited_for = key
        run.share.parked += 1
        run.share.limited += not key.startswith("once:")
        self._moved_at.setdefault(key, time.monotonic())
        wake_at = self._clock.monotonic() + blocked.retry_in
        self._wake_at[key] = min(self._wake_at.get(key, math.inf), wake_at)

    def release(self, finished: Finished, then: Callable[[], None]) -> None:
        """Gives the run's permits back, and only `then` lets its messages be deleted or retried."""
        if grant := self._grants.pop(finished.run, None):
            self._background.spawn("release", self._release(finished, grant, then))
        else:
            self._call_next(finished.run.waited_for)
            then()

    def tick(self) -> None:
        now = self._clock.monotonic()
        for key in list(self._wait_lists):
            if self._wake_at.setdefault(key, now + 1) <= now:
                self._call_next(key)
        now = time.monotonic()
        for run, grant in self._grants.items():
            if grant.renew_at < now and (not grant.renewal or grant.renewal.done()):
                grant.renew_at = now + grant.renew_every
                grant.renewal = self._background.spawn("renew", self._renew(run, grant))

    def withdraw(self, share: Share) -> list[Run]:
        """Takes one queue's runs off the wait lists."""
        withdrawn = [r for runs in self._wait_lists.values() for r in runs if r.share is share]
        for run in withdrawn:
            self._unpark(run)
        return withdrawn

    def holding(self) -> list[Hold]:
        now = self._clock.monotonic()
        over = () if self._storage.link.failure else ("store",)
        return [h for h, until in self._holds.items() if until > now and h.kind not in over]

    def _noted(
        self, run: Run, refusal: Blocked | Outcome, cause: tuple[str, str], *, by_key: bool = False
    ) -> Blocked | Outcome:
        kind, name = cause
        hold = Hold(
            kind=kind, name=name, queue=run.messages[0].queue, job=run.handler.name, by_key=by_key
        )
        wait = refusal.retry_in if isinstance(refusal, Blocked) else refusal.delay
        self._holds[hold] = max(self._holds.get(hold, 0), self._clock.monotonic() + wait + 1)
        return refusal if isinstance(refusal, Blocked) else replace(refusal, cause=cause)

    def _during_outage(self, run: Run, key: str) -> Blocked | Outcome:
        # Within a budget it looks once more, rather than spend all the time on waiting.
        may_wait = self._can_park(run, 0) and not (self._shutdown.deadline and run.waited_for)
        if may_wait and (run.messages[0].in_place or self._has_room(run, key)):
            return Blocked(key, 1)
        return during_outage(chance())

    async def _turn_away(
        self, run: Run, permits: "Permits", need: Need, left: float
    ) -> Blocked | Outcome:
        """`left` is the remaining life of the permit that is in the way."""
        held, wait = run.messages[0], left if need is permits.rate else _LOOK_AGAIN
        must_stay = held.in_place and held.delivery.receive_count > run.share.spare_receives
        if (must_stay or self._has_room(run, need.key)) and self._can_park(run, wait):
            return Blocked(need.key, wait)
        if need.once:
            return Outcome(Kind.WAIT, need.life)
        try:
            if need is permits.rate:
                return Outcome(Kind.WAIT, await self._booking.for_rate(held, need, left))
            moved_at = self._moved_at.get(need.key, time.monotonic())
            delay = await self._booking.for_concurrency(held, need, left, moved_at)
        except StoreError:
            delay = OUTAGE_WAIT
        return Outcome(Kind.WAIT, delay)

    def _can_park(self, run: Run, wait: float) -> bool:
        """A message that waits in place may stay longer, since every return costs it a receive."""
        if wait >= self._shutdown.longest_park:
            return False
        if run.messages[0].in_place:
            cut_off = self._shutdown.cut_off
            return wait < (cut_off - time.monotonic() if cut_off else 3600)
        return wait <= _LONGEST_PARKED

    def _has_room(self, run: Run, key: str) -> bool:
        """A run that has been called from the front of its wait list gets its place back."""
        is_short = len(self._wait_lists.get(key, ())) < _LONGEST_WAIT_LIST
        has_room = run.share.parks_all or (is_short and run.share.parked < _MOST_PARKED)
        return has_room or run.waited_for == key

    async def _renew(self, run: Run, grant: _Grant) -> None:
        """It asks afresh, so that a permit which lapsed in an outage is taken again."""
        for need in grant.needs:
            with contextlib.suppress(StoreError):
                if (await self._storage.acquire((grant.owner, [need]))).blocked >= 0:
                    log.warning("%s has lost its claim to another run.", label(run.messages[0]))

    async def _release(self, finished: Finished, grant: _Grant, then: Callable[[], None]) -> None:
        """A permit that cannot be released lapses by itself. But a `once` completion is the only
        thing that stops a duplicate, so that is tried until the store has it."""
        if grant.renewal:
            await grant.renewal  # Or it could take again what is released here.
        releases = finished.releases or ()
        completes = any(remembered_for for _, _, remembered_for in releases)
        while not await succeeds(*map(self._storage.release, releases)) and completes:
            if self._shutdown.stopping:
                log.warning(
                    "%s has finished, but the store could not be told: a duplicate would run.",
                    label(finished.run.messages[0]),
                )
                break
            await io.sleep(_LOOK_AGAIN)
        for key, _, _ in releases:
            if key in self._wait_lists and finished.duration:
                self._booking.learn(key, finished.duration)
            self._call_next(key)
        then()

    def _call_next(self, key: str | None) -> None:
        """Lets the first run of a wait list try again. If it gets in, it calls the next."""
        if key is not None and (wait_list := self._wait_lists.get(key)):
            run = wait_list[0]
            self._unpark(run)
            run.offered_at = time.monotonic()
            self._slots.offer(run.share, [run])

    def _unpark(self, run: Run) -> None:
        key = run.waited_for
        assert key
        self._wait_lists[key].remove(run)
        self._wake_at.pop(key, None)
        if not self._wait_lists[key]:
            del self._wait_lists[key], self._moved_at[key]
        run.share.parked -= 1
        run.share.limited -= not key.startswith("once:")
