"""A drain: it works until its queues are empty, its quota is met, or its time is up."""

import math
import signal
import time
from collections.abc import Callable

from ..._core import checks
from ..._core.checks import Duration
from ..._core.errors import BrokerError, SuishaError
from ..._core.specs import Plan
from ..dispatch import backpressure
from ..execution.lifespan import Host
from ..queue.receiver import SHORT_WAIT
from ..reporting.reporter import Reason, Report
from ..services import Services
from ..shutdown import GRACE, Budget, Shutdown
from .handler_engine import HandlerEngine
from .lifecycle import Lifecycle

"""The seconds that a drain has to shut down when a signal stops it, as a worker has."""


class DrainEngine(HandlerEngine):
    def __init__(
        self,
        plan: Plan,
        services: Services,
        host: Host,
        concurrency: int,
        shutdown: Shutdown,
        quota: int | None,
    ) -> None:
        super().__init__(plan, services, host, concurrency, shutdown)
        shutdown.longest_window = SHORT_WAIT
        # A FIFO group that is kept through its backoff runs again without a receive, and so would
        # get past the quota.
        shutdown.longest_backoff = 0 if quota else SHORT_WAIT
        self._quota = quota or math.inf
        self._reason: Reason = "stopped"
        self._quiet_since: float | None = 0
        """The time since which no message has been held. Only a poll that began after it proves a
        queue empty."""

    @property
    def report(self) -> Report:
        """The counts so far. Any thread may read them."""
        return self._reporter.report("budget" if self._shutdown.ran_out else self._reason)

    def _step(self) -> None:
        self._suspects.advance()
        held = sum([len(pipeline.leases) for pipeline in self._pipelines])
        left = self._quota - self._reporter.counts.total()
        if held:
            self._quiet_since = None
        elif self._quiet_since is None:
            self._quiet_since = time.monotonic()
        since = math.inf if self._quiet_since is None else self._quiet_since
        for extension in self._services.extensions:
            since = max(since, extension.busy_at) if self._has_started else math.inf
        unproven = [
            buffer
            for buffer in self._buffers
            if buffer.pipeline.receiver.found_empty_at < since and not buffer.is_paused
        ]
        if not held and (left <= 0 or not unproven):
            self._reason = "limit" if left <= 0 else "empty"
            self._shutdown.stop()
            return
        asked = sum([pipeline.receiver.asked for pipeline in self._pipelines])
        # When the quota allows only one poll, the queues take turns.
        unproven.sort(key=lambda buffer: buffer.pipeline.receiver.found_empty_at)
        backpressure.fill(unproven, self._slots, self._shutdown, left - held - asked)

    def _conclude(self) -> None:
        super()._conclude()
        if self._shutdown.ran_out and not any(
            pipeline.receiver.has_worked for pipeline in self._pipelines
        ):
            error = self._services.outage.last_error or "No answer came."
            raise BrokerError(f"No queue could be read in the time given. {error}", transient=True)


class Drain:
    """The entry point of `app.drain` and `app.adrain`. Its budget runs from the moment that it is
    made."""

    def __init__(
        self,
        prepare: Callable[[], tuple[Plan, Services]],
        concurrency: int,
        budget: Duration,
        margin: Duration | None,
        max_messages: int | None,
    ) -> None:
        checks.count("concurrency", concurrency)
        quota = None if max_messages is None else checks.count("max_messages", max_messages)
        seconds = checks.seconds("budget", budget, least=0.1)
        margin = None if margin is None else checks.seconds("margin", margin)
        self.shutdown = shutdown = Budget(seconds, margin, GRACE)
        self._engine: DrainEngine | None = None
        plan, services = prepare()

        def make(host: Host) -> DrainEngine:
            self._engine = DrainEngine(plan, services, host, concurrency, shutdown, quota)
            return self._engine

        self._lifecycle = Lifecycle(plan, services, shutdown, make)

    @property
    def report(self) -> Report:
        return self._engine.report if self._engine else Report(0, 0, 0, "stopped")

    def run(self) -> Report:
        """Blocks until the drain has ended. A signal shuts it down in order, and is then raised
        again so that it has its usual effect."""
        if number := self._lifecycle.run():
            signal.raise_signal(number)
        return self._final_report()

    async def arun(self) -> Report:
        await self._lifecycle.arun()
        return self._final_report()

    def _final_report(self) -> Report:
        if self.shutdown.ran_out and not self._engine:
            raise SuishaError("The lifespan did not start within the budget.")
        return self.report
