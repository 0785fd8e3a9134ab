"""The live objects of one app in one process. An engine gives each part the ones that it uses."""

import asyncio
import contextlib
import math
from collections.abc import Callable, Container, Coroutine, Sequence
from concurrent.futures import Future
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

from msgspec import Struct

from .._brokers.protocol import Broker
from .._core.batcher import PATIENCE
from .._core.clock import Clock
from .._core.outage import Outage
from .._producer.sender import Sender
from .._telemetry import logs
from .._telemetry.events import Events
from .features import Features, no_features
from .shutdown import Shutdown

if TYPE_CHECKING:
    from .._stores.storage import Storage
    from .._telemetry.vitals import Monitor
    from .._wire.encryption import Keyring
    from .execution.lifespan import StandingHost
    from .queue.attempts import Attempts


class Extension:
    """A feature that works beside the run loop. Each method does nothing unless it is overridden.

    `serve`, `flushed` and `disconnect` are called on the I/O thread. The others may block.
    """

    @property
    def busy_at(self) -> float:
        """When it last had messages to send, by `time.monotonic`. A drain waits for those."""
        return -math.inf

    def load(self) -> None:
        """Declares its handlers. It is called whenever the app is loaded."""

    def open(self, queues: list[str] | None, concurrency: int | None) -> list[str] | None:
        """Gets ready to work, on the thread that starts a worker, and returns the queues to serve.

        On Lambda `concurrency` is None, every invocation calls this, and none calls `close`.
        """
        return queues

    def serve(self, services: "Services", shutdown: Shutdown) -> Coroutine[Any, Any, None]:
        """Runs from when a worker or a drain is ready. It is cancelled when that has ended."""
        return asyncio.sleep(0)

    def flushed(self) -> list[Future[None]]:
        """Returns futures that are done once it has sent what this process has given it."""
        return []

    def disconnect(self) -> None:
        """Ends its threads and connections, as the app closes. The next use opens new ones."""

    def close(self) -> None:
        """Undoes `open`, once the handlers have ended."""

    def examine(self) -> list[tuple[str, str, str]]:
        """Returns the level, the subject and the text of each of its findings, for the doctor."""
        return []

    def in_harness(self) -> AbstractContextManager[object]:
        """Is entered once the app is diverted to a test harness."""
        return contextlib.nullcontext()


class Services(Struct):
    broker: Broker
    sender: Sender
    outage: Outage
    events: Events
    clock: Clock
    storage: "Storage | None" = None
    extensions: Sequence[Extension] = ()
    features: Features = no_features
    keyring: "Keyring | None" = None
    address: Callable[[str], str] = str
    """Returns the address of the queue that has that name in the app."""
    circuits: dict[str, Any] = {}
    """The state of each breaker, by name. It outlives an engine, as `attempts` does."""
    monitor: "Monitor | None" = None
    attempts: "Attempts | None" = None
    """The first engine makes it. It outlives that engine, so that the next drain counts on."""
    standing_host: "StandingHost | None" = None
    """Where all of an app's Lambda handlers run."""

    @property
    def cancelled(self) -> Container[str]:
        """The ids of cancelled jobs. A running engine keeps this and the next two current."""
        return self.storage.broadcasts.cancelled if self.storage else ()

    @property
    def superseded(self) -> Container[str]:
        """The copies of jobs that a retry by hand has replaced."""
        return self.storage.broadcasts.superseded if self.storage else ()

    @property
    def paused(self) -> Container[str]:
        return self.storage.broadcasts.paused if self.storage else ()

    @property
    def wants_results(self) -> bool:
        """Whether anything reads what a job returns: its record, or a hook."""
        return self.storage is not None or "success" in self.events.hooks

    async def flush(self) -> None:
        """The order matters: a confirmed send calls a hook, and a hook may log."""
        if sending := [asyncio.wrap_future(f) for each in self.extensions for f in each.flushed()]:
            await asyncio.wait(sending, timeout=PATIENCE)
        await self.sender.flush()
        await asyncio.wrap_future(self.events.flushed())
        if self.storage:
            await self.storage.flush()
        await asyncio.wrap_future(logs.flushed())
