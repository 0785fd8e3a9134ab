"""A run's side of `call` and `map`: it seals the children, sends them, and reads their slots."""

import itertools
import logging
from collections.abc import Iterable, Sequence

from msgspec.structs import replace

from ..._core.errors import BrokerError
from ..._core.outcomes import HAND_BACK, Kind, Outcome
from ..._stores.broadcasts import CANCEL, SUPERSEDED
from ..._stores.storage import UNIQUE_LIFE
from ..._stores.workflows import PAGE_BYTES, Item
from ..._wire.envelope import Parent, Round
from ..._worker.reporting.reporter import label
from .. import messages, rounds, state
from ..decisions import Pause
from ..history import Fault
from ..state import MAX_CHILDREN, MAX_STATE, Child, Entry, Slot, dump, load
from .door import Stop
from .run import Run

_AT_ONCE = 500
_AFTER_A_FAILED_SEND = 30

log = logging.getLogger("suisha")


class FanOut:
    def __init__(self, run: Run) -> None:
        self._run, self._lease, self._io, self._save = run, run.lease, run.io, run.save
        self._sealed = 0

    async def finish(self, entry: Entry, children: Iterable[Child], window: int) -> Entry:
        """Returns once every child has ended, or raises `Stop`. The list is read only once."""
        lease = self._lease
        if not entry.rounds:
            entry = await self._seal(entry, _listed(children), window)
        elif entry.rounds[-1].generation != lease.state.generation:
            entry = await self._seal_again(entry, None)
        while True:
            entry, round = await self._send(entry), entry.rounds[-1]
            page = await self._io(lease.read(state.slots(round)))
            assert page.header
            self._run.check()  # A cancellation fills slots too, which must not pass for results.
            if page.length < round.total:
                pause = Pause(page.header.arrivals, entry.name, round=round)
                raise Stop(Outcome(Kind.SNOOZE, is_handled=True), pause)
            if not (retried := await self._io(lease.read_all(state.retried(round)))):
                return entry
            entry = await self._seal_again(entry, set(map(int, retried)))

    async def slots(self, entry: Entry) -> dict[int, Slot]:
        """Returns the latest ending of each child that has one, by its index."""
        slots: dict[int, Slot] = {}
        for round in entry.rounds:
            texts = await self._io(self._lease.read_all(state.slots(round)))
            slots |= {slot.index: slot for slot in (load(text, Slot) for text in texts)}
        return slots

    async def _seal(self, entry: Entry, texts: Sequence[str], window: int) -> Entry:
        """The entry is written last, so a list that a crash cut short is never used."""
        lease = self._lease
        self._sealed += 1
        id, number = f"{lease.header.fence}.{self._sealed}", len(entry.rounds)
        round = Round(entry.name, id, number, len(texts), window, lease.state.generation)
        page, size = list[Item](), 0
        for slot, text in enumerate(texts):
            if len(page) == 2 * _AT_ONCE or size > PAGE_BYTES:
                await self._save(None, page)
                page, size = [], 0
            page.append((state.children(round), str(slot), text))
            size += len(text)
        sealed, redacts = (*entry.rounds, round), bool(self._run.held.secrets)
        entry = replace(entry, status="scheduled", rounds=sealed, cursor=0, redacts=redacts)
        await self._save(entry, page)
        return entry

    async def _seal_again(self, entry: Entry, only: set[int] | None) -> Entry:
        """Seals a round of the children that have not succeeded, or of `only` some of them."""
        lease, first, slots = self._lease, entry.rounds[0], await self.slots(entry)
        texts = await self._io(lease.read_all(state.children(first)))
        indexes = [
            index
            for index in (range(len(texts)) if only is None else sorted(only))
            if not (index in slots and slots[index].is_done)
        ]
        for start in range(0, len(indexes), _AT_ONCE):
            notices: list[tuple[str, float]] = []
            for index in indexes[start : start + _AT_ONCE]:
                last = Parent(lease.id, entry.rounds[-1], 0, index)
                id = messages.child_id(last)
                letter = f"{SUPERSEDED}{messages.generation_of(last) + 1}:{id}"
                notices += [(CANCEL + id, 0), (letter, UNIQUE_LIFE)]
            await self._io(lease.ports.broadcast(notices))
        return await self._seal(entry, [texts[index] for index in indexes], first.window)

    async def _send(self, entry: Entry) -> Entry:
        """Goes on from the cursor, so that a crash repeats the sends of one page at most."""
        lease, round = self._lease, entry.rounds[-1]
        while (left := rounds.released(round, 0) - entry.cursor) > 0:
            self._run.check()
            if not self._run.door.may_start(None):
                raise Stop(HAND_BACK)
            page = await self._io(
                lease.read(state.children(round), entry.cursor, min(left, _AT_ONCE))
            )
            children = rounds.placed(lease.id, round, entry.cursor, page.values)
            if error := await self._io(lease.ports.send_children(children)):
                raise self._unsent(entry, error)
            entry = replace(entry, cursor=entry.cursor + len(children))
            await self._save(entry, ())
        return entry

    def _unsent(self, entry: Entry, error: BrokerError) -> Stop:
        lease, wait = self._lease, _AFTER_A_FAILED_SEND
        reason = f'The jobs of step "{entry.name}" could not be sent. {error}'
        log.warning("%s will try again in %d s. %s", label(self._run.held), wait, reason)
        until = lease.ports.now() + wait
        pause = Pause(lease.arrivals, entry.name, until, is_retrying=True)
        return Stop(Outcome(Kind.RETRY, wait, reason, error, is_handled=True), pause)


def _listed(children: Iterable[Child]) -> list[str]:
    texts, size = [], 0
    for child in itertools.islice(children, MAX_CHILDREN + 1):
        texts.append(text := dump(child))
        if (size := size + len(text)) > MAX_STATE:
            raise Fault(
                f"Its jobs' arguments are past the limit of {MAX_STATE >> 20} MiB for a workflow's "
                "state. Store large data elsewhere, and pass its key."
            )
    if len(texts) > MAX_CHILDREN:
        raise Fault(
            f"A map may have {MAX_CHILDREN:,} jobs, and this has more. Give each job several "
            "items, or map over workflows that each map over a part."
        )
    return texts
