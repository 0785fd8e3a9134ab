"""What users declared, as plain data: all that a worker knows of an app."""

from collections.abc import Callable, Collection, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from typing import TYPE_CHECKING, Any
from weakref import WeakValueDictionary

from msgspec import Struct

from .retry import Kinds, Retry

if TYPE_CHECKING:
    from .cron import Cron

BoundCall = Callable[[], Any]


class Consuming(Struct, frozen=True, kw_only=True):
    """Which messages a consumer takes, and how it wants them."""

    read: Callable[[str], Sequence[Any]]
    """Decodes a body into its values. It may run user code, such as validators."""
    when: Mapping[str, frozenset[object]] = {}
    unwrap: bool = True
    batch: int | None = None
    window: float = 0


class LimitSpec(Struct, frozen=True, kw_only=True):
    name: str
    rate: tuple[int, int] | Callable[[Any], tuple[int, int] | None] | None
    concurrency: int | Callable[[Any], int | None] | None
    """Either may be a function of what `per` returns."""
    per: Callable[[Any], Any] | None
    terms: object = None
    """Limits of one name must have equal terms."""


class Guard(Struct, frozen=True, kw_only=True):
    """What the store must grant before a run. A key function takes a job's call, or a `Message`."""

    once: bool
    key: Callable[[Any], Any] | None
    once_for: float
    limit: LimitSpec | None


class BreakerSpec(Struct, frozen=True):
    name: str
    failures: int
    cool: float
    on: Kinds


class Home(Struct, frozen=True):
    """How a new process finds a handler: by importing `module`, and then `key` in `HOMES`."""

    module: str
    key: str
    broker_flag: str | None = None
    set_up: Callable[[], object] | None = None
    """It is called before that import, and is sent to the process by its name."""
    modules: tuple[str, ...] = ()
    """The modules that declared anything else which the process needs, such as middleware."""
    wrappers: tuple[str, ...] = ()
    """The worker's middleware in order, and its lifespan. The process must find them all."""


HOMES: "WeakValueDictionary[str, Any]" = WeakValueDictionary()
"""Maps each `Home.key` to the wiring of its app. It does not keep an app alive."""


class HandlerSpec(Struct, frozen=True, kw_only=True, eq=False):
    name: str
    queue: str
    is_async: bool
    retry: Retry
    timeout: float | None
    bind: Callable[..., Sequence[BoundCall]]
    """Returns the calls to make, given a job's payload and its details, or a consumer's messages.
    It may run user code."""
    write_result: Callable[[Any], tuple[str, Any]] | None = None
    """Returns a job's result as JSON, and the notes on it. It may run user code."""
    save_result: Callable[[Any], tuple[str, Any]] | None = None
    """Does the same for a workflow, which needs the value back exactly."""
    consuming: Consuming | None = None
    guard: Guard | None = None
    cron: "Cron | None" = None
    home: Home | None = None
    """It is set only if the handler runs in a child process."""
    redact: Collection[str] = ()
    other_queues: Sequence[str] = ()
    """Queues besides `queue` on which a worker is to expect the handler's jobs."""
    executor: Callable[..., Any] | None = None
    """For another library's task, a `ForeignExecutor`. It takes the place of `bind`."""
    driver: Any = None
    """For a workflow, a `Driver`. It runs the call in steps."""
    needs: Sequence[str] = ()
    """The features that each of its jobs needs."""
    aliases: Sequence[str] = ()
    """Its former names, oldest first."""
    expires: float | None = None
    breaker: BreakerSpec | None = None

    @property
    def first_name(self) -> str:
        """Keys in the store go by this, so that a rename strands none."""
        return self.aliases[0] if self.aliases else self.name

    @property
    def needs_store(self) -> bool:
        return bool(self.guard or self.cron or self.driver)

    @property
    def queues(self) -> list[str]:
        return [self.queue, *self.other_queues]


class QueueSpec(Struct, frozen=True, kw_only=True):
    name: str
    address: str = ""
    """The name, URL or ARN by which the broker knows the queue."""
    dead_letters: str | None = None
    visibility: int | None = None
    concurrency: int | None = None
    weight: float = 1
    priority: int = 0
    is_declared: bool = False
    """Whether `app.queue` declared it, which an app also does to send plain messages to it."""
    blocks: bool = False
    """A message that fails for good holds its FIFO group up, in place of being dead-lettered."""
    read_foreign: Callable[[str], Any] | None = None
    """If another library sends to the queue too, this reads its message as an `Envelope`. It
    returns None for any other body."""
    foreign_visibility: int | None = None
    """The visibility timeout that that library's own workers need, since they renew no lease."""
    longest_poll: int | None = None
    create_command: str = "suisha queues create"


def lease_in_store(queue: QueueSpec | None) -> float:
    """A dead worker's hold in the store should lapse at about when its messages come back."""
    return min(max((queue.visibility if queue else None) or 30, 3), 300)


class Wrapper(Struct, frozen=True):
    """A middleware or a lifespan: a generator function that is used as a context manager."""

    name: str
    is_async: bool
    open: Callable[..., AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]
    is_own: bool = False
    """Whether it is Suisha's own, and so is known to roll nothing back."""
    catches_snooze: bool = False
    """Whether its code names `Snooze`. If so a snooze is raised in it; else it ends normally."""


class Plan(Struct, frozen=True, kw_only=True):
    """The queues that one worker serves, and what it runs on them."""

    queues: Sequence[QueueSpec]
    retry: Retry
    jobs: Mapping[str, HandlerSpec] = {}
    """Every job of the app, since `using(queue=...)` may send one to any queue."""
    consumers: Sequence[HandlerSpec] = ()
    middleware: Sequence[Wrapper] = ()
    lifespan: Wrapper | None = None
    is_whole_app: bool = False
    """The worker was not given a list of queues, so it serves all that the app handles."""

    @property
    def spawns(self) -> bool:
        return any(each.home for each in (*self.jobs.values(), *self.consumers))

    def by_any_name(self) -> Mapping[str, HandlerSpec]:
        return {name: job for job in self.jobs.values() for name in (job.name, *job.aliases)}

    def handlers_on(self, queue: str) -> list[HandlerSpec]:
        return [each for each in (*self.jobs.values(), *self.consumers) if queue in each.queues]

    def most_attempts(self, queue: str) -> int:
        attempts = (handler.retry.attempts for handler in self.handlers_on(queue))
        return max(attempts, default=self.retry.attempts)
