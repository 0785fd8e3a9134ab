"""Lambda: runs a batch that Lambda has received, or drains on a scheduled event.

Handlers run on a host that outlives the invocation, so that the lifespan opens only once.
"""

import asyncio
import contextlib
import logging
import os
import sys
import time
from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from msgspec.structs import asdict, replace

from ..._core import io
from ..._core.errors import BrokerError, ConfigError, SuishaError, UnfinishedRecords
from ..._core.outcomes import GIVE_UP_AT
from ..._core.specs import Plan, QueueSpec
from ..._core.sqs import Delivery, name_in
from ..._telemetry import logs
from ..._wire import lambda_event
from ..execution.executors import pool_for
from ..execution.lifespan import Host, StandingHost
from ..inflight import InFlight
from ..queue.leases import Leases
from ..services import Services
from ..shutdown import Budget, Shutdown
from .handler_engine import HandlerEngine

log = logging.getLogger("suisha")

_LONGEST_INVOCATION = 900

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


class LambdaHandler:
    def __init__(
        self,
        prepare: Callable[[], tuple[Plan, Services]],
        concurrency: int,
        partial_batch: bool,
        margin: float | None,
    ) -> None:
        if not isinstance(partial_batch, bool):
            raise ConfigError(f"partial_batch={partial_batch!r} must be True or False.")
        self._prepare = prepare
        self._concurrency = concurrency
        self._partial_batch = partial_batch
        self._margin = margin

    def invoke(self, event: object, context: Any = None) -> dict[str, Any] | None:
        seconds = context.get_remaining_time_in_millis() / 1000 if context else _LONGEST_INVOCATION
        shutdown = Budget(seconds, self._margin, seconds)
        try:
            if lambda_event.is_scheduled(event):
                return self._drain(shutdown)
            return self._run_batch(lambda_event.deliveries(event), shutdown)
        finally:
            shutdown.stop()

    def _drain(self, shutdown: Budget) -> dict[str, Any]:
        from .drain import DrainEngine

        plan, services = self._prepare()
        host = _host(plan, services, shutdown)
        engine = DrainEngine(plan, services, host, self._concurrency, shutdown, None)
        _see_through(engine, services, shutdown)
        return asdict(engine.report)

    def _run_batch(
        self, batch: dict[str, list[Delivery]], shutdown: Budget
    ) -> dict[str, Any] | None:
        plan, services = self._prepare()
        queues = {arn: _queue_at(arn, plan.queues) for arn in batch}
        strays = [arn for arn, queue in queues.items() if not queue]
        finished: set[str] = set()
        if known := [queue for queue in queues.values() if queue]:
            engine = PushEngine(
                replace(plan, queues=known),
                services,
                _host(plan, services, shutdown),
                self._concurrency,
                shutdown,
                batch,
                reports=self._partial_batch,
                doomed=bool(strays),
            )
            _see_through(engine, services, shutdown)
            finished = engine.finished
        if strays:
            served = ", ".join(name_in(queue.address) for queue in plan.queues)
            raise ConfigError(
                f'No handler is for queue "{name_in(strays[0])}" ({strays[0]}), so its records '
                f"stay. This function serves: {served}. If one of those is it, set queue_urls. "
                "For a queue that no handler names, give lambda_handler(queues=[...])."
            )
        ids = dict.fromkeys(each.id for deliveries in batch.values() for each in deliveries)
        unfinished = [id for id in ids if id not in finished]
        if self._partial_batch:
            return {"batchItemFailures": [{"itemIdentifier": id} for id in unfinished]}
        if unfinished:
            raise UnfinishedRecords(
                f"{len(unfinished)} of {len(ids)} records must come back, so this invocation fails "
                "on purpose and deletes the rest itself. With ReportBatchItemFailures on, "
                "partial_batch=True does the same without an error."
            )
        return None


def _host(plan: Plan, services: Services, shutdown: Budget) -> Host:
    if not services.standing_host:
        services.standing_host = StandingHost(plan.lifespan, services.events, pool_for(plan))
    opening = services.standing_host.open()
    if not _ends_by(opening, shutdown.cut_off):
        raise SuishaError("The lifespan did not start within this invocation's time.")
    return opening.result()


def _queue_at(arn: str, queues: Sequence[QueueSpec]) -> QueueSpec | None:
    """Finds the app's queue by the ARN's name, and among queues of that name by account and region.

    The ARN becomes the queue's address.
    """
    *_, region, account, name = arn.split(":")
    namesakes = [queue for queue in queues if name_in(queue.address) == name]
    best = max(namesakes, key=lambda q: (account in q.address, region in q.address), default=None)
    return best and replace(best, address=arn)


def _see_through(engine: HandlerEngine, services: Services, shutdown: Budget) -> None:
    """Runs the engine and flushes everything. Lambda may freeze the process as soon as the
    invocation returns, so nothing can be left for later."""
    io.submit(engine.run())
    _ends_by(engine.closed, shutdown.deadline)
    if not _ends_by(io.submit(services.flush()), shutdown.deadline):
        log.warning("The deadline came before the hooks and sends had finished.")
        services.events.leave_behind()
    assert services.standing_host
    left_running = list(services.standing_host.on_threads)
    if engine.is_running or not all(_ends_by(each, shutdown.deadline) for each in left_running):
        _end_process()
    if engine.closed.done():
        engine.closed.result()


def _ends_by(future: Future[Any], deadline: float | None) -> bool:
    with contextlib.suppress(TimeoutError):
        future.exception(deadline and max(deadline - time.monotonic(), 0))
    return future.done()


def _end_process() -> NoReturn:
    log.critical("A handler is stuck. Ending the process, or it would thaw beside its own retry.")
    _ends_by(logs.flushed(), time.monotonic() + 0.02)
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(1)
