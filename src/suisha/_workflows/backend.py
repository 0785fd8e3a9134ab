"""Gives workflows an app's store and broker. It lives on the I/O thread."""

import asyncio
import contextlib
import time
from collections.abc import Awaitable, Callable, Iterable, Mapping, Sequence
from typing import Any, TypeVar

import msgspec

from .._core import io
from .._core.background import Background
from .._core.errors import BrokerError, StoreError
from .._core.outage import chance
from .._core.records import Status
from .._core.specs import HandlerSpec, QueueSpec, lease_in_store
from .._core.sqs import Outgoing
from .._producer.producer import Producer
from .._producer.sender import Result, log_unexpected
from .._producer.submission import Submission
from .._stores import entries
from .._stores.link import Pooled
from .._stores.protocol import FOR_EVER, Stored
from .._stores.storage import succeeds
from .._stores.workflows import Arrival, Change, Header, Page, Query, Receipt
from .._wire.envelope import CHILD, WORKFLOW, Parent
from .._worker.features import Feature
from .._worker.services import Services
from . import messages
from .children import Children
from .cipher import Cipher
from .feature import Runs
from .ports import Sighting
from .state import Child

T = TypeVar("T")
R = TypeVar("R")

_TICK = 0.75
_PATIENCE = 20
_RETENTION_SLACK = 3600


class Backend:
    """It implements `Ports`. Calls of one kind that come together share a round trip."""

    stops_after_steps = False

    def __init__(
        self,
        services: Services,
        producer: Producer,
        jobs: Mapping[str, HandlerSpec],
        queues: Mapping[str, QueueSpec],
    ) -> None:
        assert services.storage
        self.now, self.chance = services.clock.now, chance
        self.features: dict[str, Feature] = {WORKFLOW: Runs(self), CHILD: Children(self)}
        self._services, self._storage, self._producer = services, services.storage, producer
        self._address, self._jobs, self._queues = services.address, jobs, queues
        self._cipher = Cipher(services.keyring)
        self._background = Background(log_unexpected)
        link = self._storage.link
        self._read = Pooled[Query, Page](link, lambda store, x: store.read_workflows(x))
        self._change = Pooled[Change, Receipt](link, lambda store, x: store.change_workflows(x))
        self._add = Pooled[Arrival, Receipt](link, lambda store, x: store.add_to_workflows(x))

    def lease_for(self, queue: str) -> float:
        return lease_in_store(self._queues.get(queue))

    def life_after(self, status: Status) -> int:
        return self._storage.journal.keep.life(status)

    def repeat(self, work: Callable[[], Awaitable[bool]]) -> Callable[[], None]:
        """Most runs end before the first tick, and so cost a timer and no task."""
        is_stopped = False

        async def go_on() -> None:
            while not is_stopped and await work():
                await io.sleep(_TICK)

        def stop() -> None:
            nonlocal is_stopped
            is_stopped = True
            timer.cancel()

        start = lambda: self._background.spawn("workflow's lease", go_on())  # noqa: E731
        timer = asyncio.get_running_loop().call_later(_TICK, start)
        return stop

    async def together(self, calls: Iterable[Awaitable[T]]) -> list[T]:
        results: list[Any] = await asyncio.gather(*calls, return_exceptions=True)
        for each in results:
            if isinstance(each, BaseException) and not isinstance(each, BrokerError):
                raise each
        return results

    async def read(self, query: Query, *, patient: bool = False) -> Page:
        return self._cipher.page(await _ask(self._read, query, patient))

    async def change(self, change: Change, *, patient: bool = False) -> Receipt:
        return self._cipher.receipt(await _ask(self._change, self._cipher.change(change), patient))

    async def add(self, arrival: Arrival, *, patient: bool = False) -> Receipt:
        return self._cipher.receipt(await _ask(self._add, self._cipher.arrival(arrival), patient))

    async def claim(self, until: float, most: int) -> list[tuple[str, Header]]:
        due = await self._storage.link.ask(lambda s: s.claim_workflows(self.now(), until, most))
        return self._cipher.readable(due)

    async def send(self, queue: str, message: Outgoing) -> BrokerError | None:
        result = await self._services.sender.send(self._address(queue), message)
        return result if isinstance(result, BrokerError) else None

    async def send_children(self, children: Sequence[tuple[Parent, Child]]) -> BrokerError | None:
        results: list[Result] = []
        sent = asyncio.Event()

        def done(_: int, result: Result) -> None:
            results.append(result)
            if len(results) == len(children):
                sent.set()

        if children:
            self._producer.post([self._submission(*each) for each in children], done)
            await sent.wait()
        return next((each for each in results if isinstance(each, BrokerError)), None)

    async def broadcast(self, entries: Sequence[tuple[str, float]]) -> None:
        if entries:
            await self._storage.coordination.ask(lambda store: store.post(entries))

    async def keep_unique(self, key: str, id: str) -> None:
        await succeeds(self._storage.renew((key, id, FOR_EVER)))

    async def flush_records(self) -> None:
        await self._storage.journal.flush()

    async def sightings(self, ids: Sequence[str]) -> list[Sighting | None]:
        await self.flush_records()
        now = entries.microseconds(self.now())
        records = await self._storage.records.ask(lambda store: store.read(ids, now))
        return [self._sighting(each) if each else None for each in records]

    async def longest_stay(self, queue: str) -> float:
        """A queue that cannot be asked is taken to hold its messages for good."""
        broker, address = self._services.broker, self._address(queue)
        with contextlib.suppress(BrokerError):
            depth = await broker.depth(address)
            if not (depth.ready or depth.in_flight or depth.delayed):
                return 0
            return (await broker.describe(address)).retention + _RETENTION_SLACK
        return FOR_EVER

    def _submission(self, parent: Parent, child: Child) -> Submission:
        id, now = messages.child_id(parent), self.now()
        message = messages.child_message(parent, child, id, now, self._services.keyring)
        head = entries.Head(now, altered=True, caller=child.caller, headers=child.headers)
        head.is_workflow, head.parent = child.is_workflow, parent.place
        if job := self._jobs.get(child.name):  # Only the job says what must be redacted.
            head.show(child.payload, job.redact)
        if parent.round.number:
            self._storage.requeued(id, messages.generation_of(parent), child.queue, child.name)
        address, wait = self._address(child.queue), messages.wait_of(parent, child, now)
        return Submission(child.queue, address, message, id, child.name, wait, entries.dump(head))

    def _sighting(self, stored: Stored) -> Sighting:
        status, detail = entries.bucket_in(stored.bucket).status, entries.Detail()
        with contextlib.suppress(msgspec.DecodeError):
            detail = msgspec.json.decode(stored.detail, type=entries.Detail)
        time = self.now() if status == "processing" else max(stored.time / 1e6, detail.due or 0)
        return Sighting(status, entries.generation_in(stored.rank), detail.error, time)


async def _ask(pool: Pooled[T, R], item: T, patient: bool) -> R:
    deadline = time.monotonic() + _PATIENCE * patient
    while True:
        try:
            return await pool(item)
        except StoreError:
            if time.monotonic() >= deadline:
                raise
        await io.sleep(0.2)


def backend_of(services: Services) -> Backend:
    """The app must have a store."""
    runs = services.features(WORKFLOW)
    assert isinstance(runs, Runs)
    assert isinstance(runs.ports, Backend)
    return runs.ports
