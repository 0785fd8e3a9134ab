"""What users declared, as plain data: all that a worker knows of an app."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractAsyncContextManager, AbstractContextManager
from dataclasses import dataclass, field
from typing import Any

from .retry import Retry

Call = Callable[[], Any]


@dataclass(frozen=True, kw_only=True)
class HandlerSpec:
    name: str
    queue: str
    is_async: bool
    retry: Retry
    timeout: float | None
    bind: Callable[[Any], Sequence[Call]]
    """Decodes a job's payload into the calls to make. It may run user code, such as validators."""


@dataclass(frozen=True, kw_only=True)
class QueueSpec:
    name: str
    address: str = ""
    """What the broker knows it by: its real name, URL or ARN."""
    dead_letters: str | None = None
    visibility: int | None = None
    concurrency: int | None = None
    weight: float = 1


@dataclass(frozen=True)
class Wrapper:
    """A middleware or a lifespan: a generator function, made a context manager."""

    name: str
    is_async: bool
    open: Callable[..., AbstractContextManager[Any] | AbstractAsyncContextManager[Any]]


@dataclass(frozen=True, kw_only=True)
class Plan:
    """The queues that one worker serves, and what it runs on them."""

    queues: Sequence[QueueSpec]
    retry: Retry
    jobs: Mapping[str, HandlerSpec] = field(default_factory=dict)
    """Every job of the app, since `using(queue=...)` may send one to any queue."""
    middleware: Sequence[Wrapper] = ()
    lifespan: Wrapper | None = None

    def handlers_on(self, queue: str) -> list[HandlerSpec]:
        return [job for job in self.jobs.values() if job.queue == queue]

    def most_attempts(self, queue: str) -> int:
        attempts = (handler.retry.attempts for handler in self.handlers_on(queue))
        return max(attempts, default=self.retry.attempts)
