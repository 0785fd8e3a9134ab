"""The test harness's public interface."""

import contextlib
import random
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, Protocol, Self

import msgspec
from msgspec.structs import replace

from .._admin.dead_letters.letters import DeadLetter, letter_of
from .._app.app import App
from .._app.job import Job, RemoteJob
from .._app.queue import Queue
from .._core import checks, io
from .._core.checks import Duration
from .._core.errors import ConfigError, SuishaError
from .._core.message import Message
from .._core.threads import Threads
from .._wire.content import message_of, unwrap
from .._wire.envelope import moment
from .._wire.values.providers import Overrides
from .._worker.execution.lifespan import Host
from .._worker.modes.lifecycle import Lifecycle
from .._worker.reporting.reporter import Report
from .._worker.shutdown import GRACE, Shutdown
from ._engine import Chaos, Orders, StepEngine
from ._overrides import checked_overrides, overriding
from ._sandbox import Sandbox


class _Task(Protocol):
    """A task of Django's tasks framework."""

    @property
    def module_path(self) -> str: ...


class _CeleryTask(Protocol):
    name: str

    def delay(self, *args: Any, **kwargs: Any) -> Any: ...


def harness(
    app: App,
    *,
    chaos: bool = False,
    seed: int | None = None,
    overrides: Mapping[Any, Callable[..., Any]] | None = None,
) -> "Harness":
    """Return a test harness, to use with `with` or `async with`.

    Inside the block, the app has a private broker, store and clock. Nothing runs until you call the
    harness's `run`.

    `chaos` shuffles the order, and delivers again every message that succeeds on a standard queue.
    It also replays a workflow after every step. To repeat such a run, pass the `seed` that it
    printed.

    `overrides` maps a provider of `Depends` to the one that takes its place inside the block.
    """
    if not isinstance(app, App):
        raise ConfigError(f"harness takes your suisha.App, not {app!r}.")
    if seed is not None and not chaos:
        raise ConfigError("seed repeats a chaotic run, so give chaos=True too.")
    if chaos and seed is None:
        seed = random.SystemRandom().randrange(1_000_000)
    return Harness(app, seed, checked_overrides(overrides))


class Harness:
    """Runs an app's handlers in a test, and shows what is in its queues. `harness` makes one."""

    def __init__(self, app: App, seed: int | None, overrides: Overrides | None = None) -> None:
        self._overrides = overrides or {}
        self._app = app
        self._seed = seed
        self._chaos: Chaos | None = None
        self._entered: Sandbox | None = None
        self._exits = contextlib.ExitStack()

    def __enter__(self) -> Self:
        if self._entered:
            raise SuishaError("This harness is in use already. Make another with harness(app).")
        if self._seed is not None:
            print(f"To repeat this chaos: harness(app, chaos=True, seed={self._seed})")
            self._chaos = Chaos(self._seed)
        self._entered = self._exits.enter_context(Sandbox.around(self._app._wiring))
        self._exits.enter_context(overriding(self._app._registry.overrides, self._overrides))
        return self

    def __exit__(self, *_: object) -> None:
        with self._exits:
            self._entered = None
            self._app.close()

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, *_: object) -> None:
        with self._exits:
            self._entered = None
            await self._app.aclose()

    @property
    def now(self) -> datetime:
        """The time on the harness's clock, which only `run` and `advance` move."""
        return moment(self._sandbox.clock.time)

    def enqueued(
        self, job: Job[..., Any] | RemoteJob | _Task | _CeleryTask | str
    ) -> list[dict[str, Any]]:
        """Return the arguments of each call of `job` that has yet to run, as it will get them."""
        sandbox, registry = self._sandbox, self._app._registry
        job = getattr(job, "module_path", job)
        registry.load()
        name = job if isinstance(job, str) else getattr(job, "name", "")
        if (
            (peer := sandbox.settings.peer)
            and name in registry.jobs
            and registry.jobs[name].executor
        ):
            return [peer.arguments(name, body) for _, body in io.run(sandbox.jobs(name))]
        if isinstance(job, str):
            if job not in registry.sendables:
                raise ConfigError(f'No job "{job}".{checks.did_you_mean(job, registry.sendables)}')
            job = registry.sendables[job]
        if not isinstance(job, Job | RemoteJob):
            raise ConfigError(f"{job!r} is not a job. For a consumer, use h.sent(QUEUE).")
        if job._wiring is not sandbox.wiring:
            raise ConfigError(f"{job!r} belongs to another App than this harness's.")
        sent = [each for each, _ in io.run(sandbox.jobs(job.name))]
        if isinstance(job, Job):
            return [job._arguments.by_name(each.payload, each.extras.exact) for each in sent]
        return [msgspec.json.decode(each.payload or "{}") for each in sent]

    def sent(self, queue: Queue | str) -> list[Message[str]]:
        """Return the messages that are in that queue now, oldest first."""
        sandbox = self._sandbox
        found = io.run(sandbox.messages(sandbox.settings.address(self._name_of(queue))))
        opened = [(each, unwrap(each.body, each.attributes)) for each in found]
        return [message_of(each, content, content.body, content.body) for each, content in opened]

    def dead(self, queue: Queue | str | None = None) -> list[DeadLetter]:
        """Return the dead letters of that queue, or of every queue, oldest first."""
        name = None if queue is None else self._name_of(queue)
        return list(map(letter_of, io.run(self._sandbox.dead_letters(name))))

    def advance(self, duration: Duration) -> None:
        """Move the clock forward, and enqueue every cron tick that it passes. No handler runs."""
        sandbox = self._sandbox
        io.run(sandbox.advance(sandbox.plan(), checks.seconds("duration", duration)))

    def run(
        self, *, raises: bool = True, max_messages: int | None = None, delayed: bool = True
    ) -> Report:
        """Run every message, one at a time, skipping the waits of delays and retries.

        A workflow's sleeps are skipped too, but it stays at a `wait` until it is signalled, or
        until `advance` passes the timeout.

        With `raises`, it stops at the first message that is dead-lettered, and raises its error.
        With `delayed=False`, it leaves the clock alone and runs only what is due. `max_messages`
        stops it after that many. It returns a report of what was done.
        """
        thread = _CallersThread("")
        lifecycle, shutdown, result = self._lifecycle(raises, max_messages, delayed, thread)
        loop = io.start_loop("suisha-handlers")
        serving = io.submit(lifecycle.serve(), loop)
        serving.add_done_callback(lambda _: thread.close())
        try:
            thread.serve()
        finally:
            shutdown.stop()
            serving.add_done_callback(lambda _: io.stop_loop(loop))
        serving.result()
        return result()

    async def arun(
        self, *, raises: bool = True, max_messages: int | None = None, delayed: bool = True
    ) -> Report:
        """The async form of `run`. Async handlers run on this loop, and sync ones on a thread."""
        lifecycle, _, result = self._lifecycle(raises, max_messages, delayed, None)
        await lifecycle.arun()
        return result()

    @property
    def _sandbox(self) -> Sandbox:
        if not self._entered:
            raise SuishaError("A harness works only inside its block: with harness(app) as h: ...")
        return self._entered

    def _name_of(self, queue: Queue | str) -> str:
        """Return the queue's name, or raise if it is unknown: a misspelt one would look empty."""
        self._app._registry.load()
        name, known = queue.name if isinstance(queue, Queue) else queue, self._sandbox.queues
        if name not in known:
            hint = checks.did_you_mean(str(name), known) or f' Declare it: app.queue("{name}").'
            raise ConfigError(f'The app knows no queue "{name}".{hint}')
        return name

    def _lifecycle(
        self, raises: bool, max_messages: int | None, delayed: bool, threads: Threads | None
    ) -> tuple[Lifecycle, Shutdown, Callable[[], Report]]:
        sandbox, shutdown = self._sandbox, Shutdown(GRACE)
        plan, services = sandbox.plan(), sandbox.wiring.services
        orders = Orders(
            queues=sandbox.queues_to_work_on,
            clock=sandbox.clock,
            chaos=self._chaos,
            raises=raises,
            quota=None if max_messages is None else checks.count("max_messages", max_messages),
            delayed=delayed,
        )
        engines: list[StepEngine] = []

        def make(host: Host) -> StepEngine:
            host = replace(host, threads=threads or host.threads)
            engines.append(StepEngine(plan, services, host, shutdown, orders))
            return engines[0]

        def result() -> Report:
            if error := engines[0].error:
                raise error
            return engines[0].report

        return Lifecycle(plan, services, shutdown, make), shutdown, result


class _CallersThread(Threads):
    """Runs sync handlers on the test's own thread, so they share its database transaction."""

    def put(self, work: Callable[[], object], threads: int = 1) -> None:
        self._work.put(work)

    def close(self) -> None:
        self._work.put(None)

    def serve(self) -> None:
        self._serve()
