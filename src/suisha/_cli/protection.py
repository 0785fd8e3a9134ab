"""`--protect`: keeps an ECS task from being scaled in or replaced while a handler runs.

Protection belongs to the whole task, so one process alone may set it: the supervisor if there is
one, and otherwise the worker.
"""

import contextlib
import logging
import math
import threading
import time
from collections.abc import Callable, Coroutine, Iterator
from typing import Any

from .._core import io, sqs
from .._worker.services import Extension, Services
from .._worker.shutdown import TICK, Shutdown
from .ecs_agent import Agent, Refusal
from .health import Fleet

log = logging.getLogger("suisha")

_MINUTES = sqs.MAX_VISIBILITY // 60
"""ECS may refuse every renewal during a deploy, so one grant must outlast any handler."""
_RENEW_EVERY = 60
"""A renewal is how a busy worker learns that a deploy is waiting for it."""
_LINGER = 15
"""Protection outlasts a pause this short, so that a stream of jobs does not cost two calls each."""


class Protection(Extension):
    """`finish` is called from any thread, to have the workers take no more work and then exit."""

    def __init__(
        self,
        agent: Agent,
        look: Callable[[], Fleet],
        finish: Callable[[], None],
        now: Callable[[], float] = time.monotonic,
    ) -> None:
        self._agent = agent
        self._look = look
        self._finish = finish
        self._now = now
        self._calling = threading.RLock()
        self._asked: bool | None = None
        """It starts unknown, since a container that was restarted may have left protection on."""
        self._ran_at = -math.inf
        self._ask_again_at = math.inf
        self._failures = 0
        self._reported = ""
        self._is_finishing = self._is_closed = False

    def serve(self, services: Services, shutdown: Shutdown) -> Coroutine[Any, Any, None]:
        return self._keep()

    @contextlib.contextmanager
    def kept(self) -> Iterator[None]:
        """Does for a supervisor what an engine does for a worker."""
        keeping = io.submit(self._keep())
        keeping.add_done_callback(lambda _: self._finish())
        try:
            yield
        finally:
            has_died = not keeping.cancel()
            self.close()
        if has_died:
            keeping.result()

    async def step(self) -> None:
        """Calls the agent if the task's protection should change, or is due for renewal."""
        now = self._now()
        if any(each.gauges["suisha_running"] for each in self._look().vitals):
            self._ran_at = now
        wanted = now < self._ran_at + _LINGER
        if wanted != self._asked or now >= self._ask_again_at:
            await io.offload(lambda: self._ask(wanted))

    def close(self) -> None:
        """The task may outlive the worker, if its container is not an essential one."""
        with self._calling:
            self._is_closed = True
            if self._asked or self._failures:
                self._ask(False)

    async def _keep(self) -> None:
        while True:
            await self.step()
            await io.sleep(TICK)

    def _ask(self, wanted: bool) -> None:
        with self._calling:
            self._asked = wanted = wanted and not self._is_closed
            try:
                self._agent.protect(_MINUTES if wanted else 0)
            except Refusal as refusal:
                self._failures += 1
                self._ask_again_at = self._now() + min(2**self._failures, _RENEW_EVERY)
                self._heed(refusal, wanted)
                return
            self._ask_again_at = self._now() + _RENEW_EVERY if wanted else math.inf
            if self._reported:
                log.warning("Scale-in protection works again.")
            self._failures, self._reported = 0, ""

    def _heed(self, refusal: Refusal, wanted: bool) -> None:
        if wanted and refusal.is_for_deploy:
            if not self._is_finishing:
                self._is_finishing = True
                log.warning("ECS is waiting to deploy. Finishing what runs, and taking no more.")
                self._finish()
        elif refusal.code != self._reported:
            self._reported = refusal.code
            what = (
                "set, so ECS may stop this task while a handler runs"
                if wanted
                else "cleared, so it may be left on, or fail when a handler needs it"
            )
            log.error("Scale-in protection could not be %s. %s", what, refusal)
