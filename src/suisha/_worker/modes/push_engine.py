"""The engine for a batch that Lambda has received, and will delete if all goes well."""

import asyncio
import contextlib
import logging
from collections import defaultdict
from collections.abc import Mapping, Sequence
from typing import Any

from ..._core.errors import BrokerError
from ..._core.outcomes import GIVE_UP_AT
from ..._core.specs import Plan
from ..._core.sqs import Delivery
from ..execution.lifespan import Host
from ..inflight import InFlight
from ..queue.leases import Leases
from ..services import Services
from ..shutdown import Shutdown
from .handler_engine import HandlerEngine

log = logging.getLogger("suisha")

_MOST_WAITED = 1800
"""Lambda may have received the messages this many seconds before the invocation. That time counts
toward SQS's limit of 12 hours."""


class PushedLeases(Leases):
    """The leases of messages that Lambda has received.

    Nothing is renewed, because Lambda requires a visibility timeout that outlasts the function.
    Deleting is left to Lambda until `start_deleting` is called.
    """

    def __init__(self, *args: Any) -> None:
        super().__init__(*args)
        self.finished: set[str] = set()
        self.any_released = False
        self._deferred: list[InFlight] | None = []
        self._catching_up: dict[str | None, asyncio.Task[bool]] = {}

    def renew_due(self) -> None:
        pass

    def check(self, held: InFlight) -> bool:
        return True

    def delete(self, held: InFlight) -> None:
        if not self._defer([held]):
            super().delete(held)

    async def delete_now(self, messages: Sequence[InFlight]) -> bool:
        if self._defer(messages):
            return True
        earlier = self._catching_up.get(messages[0].fifo_group)
        return await self._delete_in_order(messages, not earlier or await earlier)

    async def release(self, held: InFlight, delay: float) -> None:
        self.any_released = True
        self._background.wake()
        await super().release(held, delay)

    def start_deleting(self) -> None:
        deferred, self._deferred = self._deferred or [], None
        groups = defaultdict(list)
        for held in deferred:
            self._held[held.delivery.id] = held
            if held.fifo_group is None:
                super().delete(held)
            else:
                groups[held.fifo_group].append(held)
        for group, messages in groups.items():
            self._catching_up[group] = self._background.spawn(
                "delete", self._delete_in_order(messages)
            )
        self.hurry()

    async def _delete_in_order(self, messages: Sequence[InFlight], going_well: bool = True) -> bool:
        """Stops at the first delete that fails, or that message would come back after those behind
        it had gone."""
        for held in messages:
            going_well = going_well and await super().delete_now([held])
            self._forget(held)
        return going_well

    def _defer(self, messages: Sequence[InFlight]) -> bool:
        """Leaves the deletes to Lambda, and returns whether it did.

        A suspect is deleted at once. Otherwise a message in the same batch that kills the process
        would bring it back for ever.
        """
        self.finished.update(held.delivery.id for held in messages)
        if self._deferred is None or any(held.suspect for held in messages):
            return False
        for held in messages:
            self._forget(held)
        self._deferred += messages
        return True


class PushEngine(HandlerEngine):
    """Runs one batch that Lambda has received. `deliveries` are keyed by their queue's address.

    With `reports`, the response can tell Lambda which records to keep. Without it, a single record
    that must come back means that we have to delete all the others ourselves.
    """

    def __init__(
        self,
        plan: Plan,
        services: Services,
        host: Host,
        concurrency: int,
        shutdown: Shutdown,
        deliveries: Mapping[str, list[Delivery]],
        *,
        reports: bool,
        doomed: bool,
    ) -> None:
        super().__init__(plan, services, host, concurrency, shutdown)
        shutdown.longest_backoff = shutdown.longest_window = 0
        shutdown.runs_to_judge_by = 1  # A misjudged record only comes back a little later.
        self._deliveries = deliveries
        self._reports = reports
        self._doomed = doomed
        """The invocation is going to fail, so Lambda will delete nothing."""
        self._leases: list[PushedLeases] = []

    @property
    def finished(self) -> set[str]:
        return set().union(*[leases.finished for leases in self._leases])

    @property
    def _must_delete(self) -> bool:
        released = any(each.any_released for each in self._leases)
        return self._doomed or (released and not self._reports)

    async def _start(self) -> None:
        """A queue's settings are asked for only when a dead letter may need them."""
        await self._hear_store()
        infos, broker = [], self._services.broker
        for queue in self._plan.queues:
            info = None
            if max(each.receive_count for each in self._deliveries[queue.address]) > GIVE_UP_AT:
                with contextlib.suppress(BrokerError):
                    info = await broker.describe(queue.address)
            infos.append((queue, info))
        self._pipelines = [self._open(queue, info, PushedLeases) for queue, info in infos]
        for pipeline in self._pipelines:
            assert isinstance(pipeline.leases, PushedLeases)
            self._leases.append(pipeline.leases)
            pipeline.take(self._deliveries[pipeline.queue.address], _MOST_WAITED)

    def _step(self) -> None:
        self._suspects.advance()
        if self._must_delete:
            self._start_deleting()
        if self._idle():
            self._shutdown.stop()

    def _tick(self) -> None:
        """No message is handed back for waiting too long, since the whole batch is ours until time
        runs out."""
        self._watch()

    async def _wind_down(self) -> None:
        if self._must_delete or not self._idle():
            self._start_deleting()  # While there is time: the process may have to end.
        await super()._wind_down()

    def _start_deleting(self) -> None:
        for leases in self._leases:
            leases.start_deleting()
