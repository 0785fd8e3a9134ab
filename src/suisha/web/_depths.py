"""The queues' depths, as the broker last gave them."""

from msgspec.structs import replace

from .._admin import queues
from .._admin.queues import QueueRecord
from .._admin.setup import Setup
from .._core import io
from ._outages import Shared


class Depths(Shared[list[QueueRecord]]):
    def __init__(self, setup: Setup) -> None:
        super().__init__(self._count, lambda: setup.clock.now())
        self.growing: set[str] = set()
        """Queues that gained messages between two readings, with none in flight at either."""
        self._setup = setup

    async def queues(self) -> list[QueueRecord]:
        """During an outage each has the error, with its last counts if there are any."""
        found = await self.get()
        if not self.outage:
            return found or []
        known = found or [QueueRecord(name=each.name) for each in self._setup.plan().queues]
        return [replace(each, error=self.outage.cause) for each in known]

    async def _count(self) -> list[QueueRecord]:
        setup = self._setup
        found, outage = await io.arun(queues.count(setup.plan(), setup.prefix, setup.services))
        if outage:
            raise outage
        idle = {q.name: q.ready for q in self._latest or () if not (q.in_flight or q.error)}
        self.growing = {
            q.name
            for q in found
            if q.name in idle
            and not q.in_flight
            and (q.ready > idle[q.name] or (q.ready == idle[q.name] and q.name in self.growing))
        }
        return found
