"""One run's hold on a workflow. Every write names the fence, so an older holder's is refused."""

import contextlib
import os
from collections.abc import Callable, Sequence

from msgspec.structs import replace

from .._core import sqs
from .._core.errors import StoreError
from .._stores.workflows import ANY, Change, Header, Item, Page, Query
from . import decisions, state, waking
from .decisions import Pause
from .history import Fault
from .ports import Ports, read_all
from .state import LOG, MAX_STATE, Ending, Entry, State, dump

_SHOWN_AFTER = 0.5
"""A step that takes longer than this is noted in the log, so that an operator can see it."""


class LeaseLost(Exception):
    """Another run has the workflow."""


async def write_state(
    ports: Ports, change: Change, *, patient: bool = False
) -> tuple[bool, Header]:
    """Returns whether the state was changed, and the header.

    A write whose reply was lost is sent again, and is then refused for the fence that it raised.
    """
    receipt = await ports.change(change, patient=patient)
    header = receipt.header or Header()
    is_ours = header.fence == change.fence + 1 and header.state == change.state
    return receipt.is_applied or is_ours, header


def new_owner() -> str:
    return os.urandom(6).hex()


class Lease:
    """Its coroutines are for the I/O thread. They raise `LeaseLost` or `StoreError`."""

    def __init__(self, ports: Ports, id: str, header: Header, state: State) -> None:
        self.ports, self.id, self.header, self.state = ports, id, header, state
        self.arrivals = 0
        """The header's, as of the last look for a cancellation."""
        self.is_cancelled = self.is_lost = False
        self.is_cut_off = False
        """Whether a shutdown or a deadline has interrupted a step."""
        self.running: dict[str, Entry] = {}
        """The steps that are running, and that the log does not show yet."""
        self.on_halt: Callable[[], None] = lambda: None
        """Is called if a step should stop: the workflow is cancelled, or another run has it."""
        self.pause: Pause | None = None
        self.ending: Ending | None = None
        """The run leaves one of these two, for when its message is settled."""
        self._seconds = ports.lease_for(state.queue)
        self._writes = 0

    async def read(self, name: str = "", start: int = 0, most: int = 0) -> Page:
        page = await self.ports.read(Query(self.id, name, start, most), patient=True)
        await self.catch_up(page.header)
        return page

    async def read_all(self, name: str) -> list[str]:
        return await read_all(self.ports, self.id, name, patient=True)

    async def save(self, entry: Entry | None, items: Sequence[Item] = ()) -> None:
        """Writes the items, and then the entry to the log, in one step. It renews the lease too."""
        if entry:
            self._writes += 1
            self.running.pop(entry.name, None)
            items = [*items, (LOG, f"{self.header.fence}.{self._writes}", dump(entry))]
        if self.header.size + sum([len(value) for _, _, value in items]) > MAX_STATE:
            raise Fault(
                f"It would take the workflow's state past the limit of {MAX_STATE >> 20} MiB. "
                "Store large data elsewhere, and pass its key."
            )
        await self._renew(items, patient=True)

    async def catch_up(self, header: Header | None) -> None:
        """Takes in a header that the store has returned."""
        if not header or header.fence != self.header.fence:
            self.is_lost = True
            raise LeaseLost
        self.header = header
        if header.arrivals > self.arrivals:
            query = Query(self.id, state.cancellations(self.state.generation))
            self.is_cancelled |= bool((await self.ports.read(query, patient=True)).length)
            self.arrivals = max(self.arrivals, header.arrivals)

    async def tick(self) -> None:
        """Renews the lease if that is due, and otherwise only looks for a cancellation."""
        now, fence = self.ports.now(), self.header.fence
        slow = [e for e in list(self.running.values()) if e.started < now - _SHOWN_AFTER]
        # A run that dies at the same attempt again adds nothing, and so shows no progress.
        notes = [(LOG, f"at:{self.state.generation}:{e.failures}:{e.name}", dump(e)) for e in slow]
        for entry in slow:
            self.running.pop(entry.name, None)
        with contextlib.suppress(StoreError, LeaseLost):
            if notes or self.header.lease < now + self._seconds * 2 / 3:
                await self._renew(notes, patient=False)
            else:
                await self.catch_up((await self.ports.read(Query(self.id))).header)
        if (self.is_lost or self.is_cancelled) and fence == self.header.fence:
            self.on_halt()

    async def suspend(self, pause: Pause) -> bool:
        """Gives up the lease. Returns False if the workflow is to run again at once."""
        now = self.ports.now()
        change = decisions.suspension(self.id, self.header, self.state, pause, now)
        if not await self._write(change):
            await self.hand_over()
            return False
        if pause.by_message:
            delay = sqs.delay_until(pause.until, now)
            if error := await waking.send(self.ports, self.id, self.state, delay):
                raise error
        return True

    async def hand_over(self) -> None:
        left = replace(self.state, is_cut_off=self.is_cut_off)
        await self._write(decisions.hand_over(self.id, self.header, left, self.ports.now()))
        if error := await waking.wake_if_owed(self.ports, self.id, self.header):
            raise error

    async def end(self, ending: Ending, items: Sequence[Item]) -> Ending:
        """Saves the ending, unless a cancellation has come first. It keeps the lease."""
        while not self.state.ending:
            await self.catch_up(self.header)
            if self.is_cancelled:
                ending, items = Ending("cancelled"), ()
            ended, until = replace(self.state, ending=ending), self.ports.now() + self._seconds
            fence = self.header.fence
            change = Change(self.id, fence, self.arrivals, dump(ended), until, until, items=items)
            if await self._write(change):
                self.state = ended
        return self.state.ending

    async def close(self, kept: str) -> None:
        """Takes the workflow out of the index, and lets it expire."""
        assert self.state.ending
        ending = replace(self.state.ending, kept=kept)
        closed, life = (
            dump(replace(self.state, ending=ending)),
            self.ports.life_after(ending.status),
        )
        await self._write(Change(self.id, self.header.fence, ANY, closed, 0, 0, life))

    async def _renew(self, items: Sequence[Item], *, patient: bool) -> None:
        until, fence = self.ports.now() + self._seconds, self.header.fence
        change = Change(self.id, fence, lease=until, due=until, items=items)
        receipt = await self.ports.change(change, patient=patient)
        if fence == self.header.fence:  # Otherwise this very run has changed the state meanwhile.
            await self.catch_up(receipt.header)

    async def _write(self, change: Change) -> bool:
        """Returns False if it was refused only because something has arrived."""
        is_applied, header = await write_state(self.ports, change, patient=True)
        if not is_applied and header.fence != change.fence:
            raise LeaseLost
        self.header = header
        return is_applied
