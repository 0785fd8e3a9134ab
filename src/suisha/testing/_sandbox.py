"""An app's private broker, store and clock."""

import contextlib
import dataclasses
import tempfile
from collections.abc import Iterator

from msgspec.structs import replace

from .._admin.dead_letters.letters import job_in, readable, source_of
from .._app.runtime import Runtime, encrypted
from .._app.settings import resolve
from .._app.wiring import Wiring
from .._controls import schedules
from .._controls.coalesced import latest_call
from .._core import sqs
from .._core.specs import HandlerSpec, Plan, QueueSpec
from .._core.sqs import Delivery
from .._stores.entries import Keep
from .._stores.protocol import FOR_EVER
from .._stores.sqlite import SqliteStore
from .._stores.storage import Storage
from .._wire.envelope import Envelope
from .._worker.cron.schedules import Schedule
from ._broker import NoBucket, OpenBroker, OpenQueue
from ._clock import VirtualClock


class Sandbox:
    """Holds a harness's broker, store and clock. Run its coroutines on the I/O thread."""

    def __init__(self, wiring: Wiring, folder: str) -> None:
        self.wiring = wiring
        self.clock = VirtualClock()
        self.settings = resolve(wiring.given, sandbox=folder)
        self._folder = folder
        self._broker = OpenBroker(folder, self.clock)

    @classmethod
    @contextlib.contextmanager
    def around(cls, wiring: Wiring) -> Iterator["Sandbox"]:
        """Divert the app to a new sandbox. Close the app's runtime before leaving the block."""
        with tempfile.TemporaryDirectory(prefix="suisha-harness-") as folder:
            sandbox = cls(wiring, folder)
            with wiring.diverted(sandbox.settings, sandbox.clock.clock, sandbox._start):
                yield sandbox

    @property
    def queues(self) -> list[str]:
        """The names of all queues that the app declares or has sent to."""
        return list(dict.fromkeys([*self.wiring.registry.known_queues(), *self.wiring.addresses]))

    def plan(self) -> Plan:
        """Return the app's plan, with every handler in this process and no jitter in retries."""
        registry = self.wiring.registry
        registry.load()
        plan = registry.plan(registry.handled_queues(), self.settings)
        jobs = {name: _for_harness(job) for name, job in plan.jobs.items()}
        return replace(plan, jobs=jobs, consumers=list(map(_for_harness, plan.consumers)))

    async def queues_to_work_on(self) -> list[QueueSpec]:
        """Return the queues that have handlers, or that `using(queue=...)` has sent jobs to."""
        registry = self.wiring.registry
        names = registry.handled_queues()
        for name in sorted(self.wiring.addresses.keys() - {*names, *registry.remote_queues}):
            for _, first in await self._broker.on(self.settings.address(name), lambda q: q.peek(1)):
                if (job := job_in(first)) and job.type in registry.jobs:
                    names.append(name)
        located = [registry.located(name, self.settings) for name in names]
        return [replace(queue, visibility=sqs.MAX_VISIBILITY) for queue in located]

    async def messages(self, *addresses: str) -> list[Delivery]:
        await self.wiring.services.sender.flush()
        found: dict[int, Delivery] = {}
        for address in addresses:
            found.update(await self._broker.on(address, OpenQueue.peek))
        return [found[place] for place in sorted(found)]

    async def jobs(self, name: str) -> list[tuple[Envelope, str]]:
        """Return the jobs of that name that have yet to run, each with its message's body."""
        addresses = map(self.settings.address, self.queues)
        jobs = [(j, each.body) for each in await self.messages(*addresses) if (j := job_in(each))]
        services, known = self.wiring.services, self.wiring.registry.jobs.get(name)
        names = [name, *(known.aliases if known else ())]
        jobs = [(j, body) for j, body in jobs if j.type in names and j.id not in services.cancelled]
        return [(await latest_call(services, job), body) for job, body in jobs]

    async def dead_letters(self, source: str | None) -> list[Delivery]:
        targets: list[str] = []
        for name in [source] if source else self.queues:
            queue = self.wiring.registry.located(name, self.settings)
            info = await self._broker.describe(queue.address)
            targets += filter(None, [queue.dead_letters or info.dead_letters])
        ours = (None, sqs.name_in(self.settings.address(source))) if source else None
        letters = await self.messages(*targets)
        letters = [each for each in letters if not ours or source_of(each) in ours]
        return [readable(each, self.settings.keyring) for each in letters]

    async def advance(self, plan: Plan, seconds: float) -> None:
        services, before = self.wiring.services, self.clock.time
        assert services.storage
        parts = services.sender, services.storage, services.outage, services.clock, services.keyring
        ticks = [
            (tick, Schedule(job, self.settings.address(job.queue), *parts))
            for job in plan.jobs.values()
            if job.cron
            for tick in job.cron.between(before, before + seconds)
        ]
        self.clock.time += seconds
        for tick, schedule in sorted(ticks, key=lambda each: each[0]):
            await schedule.enqueue(tick)
        while await schedules.send_due(services, every_tick=True):
            pass

    def _start(self) -> Runtime:
        """Start a runtime whose records never expire, however far a test moves the clock."""
        clock, settings = self.clock.clock, self.settings
        store = encrypted(SqliteStore(self._folder, settings.prefix, clock), settings)
        storage = Storage(store, Keep(FOR_EVER, FOR_EVER), clock)
        payloads = NoBucket(settings.payloads[0]) if settings.payloads else None
        return Runtime(self._broker, payloads, storage, self.wiring.registry, settings, clock)


def _for_harness(handler: HandlerSpec) -> HandlerSpec:
    return replace(handler, home=None, retry=dataclasses.replace(handler.retry, jitter=0))
