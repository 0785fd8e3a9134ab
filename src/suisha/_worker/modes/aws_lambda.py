"""Lambda: runs a batch that Lambda has received, or drains on a scheduled event.

Handlers run on a host that outlives the invocation, so that the lifespan opens only once.
"""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from typing import Any, NoReturn

from msgspec.structs import asdict, replace

from ..._core import io
from ..._core.errors import ConfigError, SuishaError, UnfinishedRecords
from ..._core.specs import Plan, QueueSpec
from ..._core.sqs import Delivery, name_in
from ..._telemetry import logs
from ..._wire import lambda_event
from ..execution.executors import pool_for
from ..execution.lifespan import Host, StandingHost
from ..services import Services
from ..shutdown import Budget
from .handler_engine import HandlerEngine
from .push_engine import PushEngine

log = logging.getLogger("suisha")

_LONGEST_INVOCATION = 900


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
