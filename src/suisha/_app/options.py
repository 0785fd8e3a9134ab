"""How a message is sent: what `using` changes, and what `Queue.send` takes."""

import os
from collections.abc import Mapping
from datetime import datetime
from typing import TYPE_CHECKING, Any

from msgspec import Struct
from msgspec.structs import replace

from .._core import checks, sqs
from .._core.checks import Duration
from .._core.errors import ConfigError

if TYPE_CHECKING:
    from uuid import UUID


class Options(Struct, frozen=True):
    queue: str
    foreign: bool = False
    """The reader may not be Suisha, so it would not delay again a message that arrives early."""
    delay: float | None = None
    at: float | None = None
    headers: Mapping[str, str] = {}
    group: str | None = None
    dedup: str | None = None
    tenant: str | None = None
    unique: str | None = None
    on_commit: bool = False
    transaction: Any = None
    id: str | None = None
    expires: float | None = None
    expires_at: float | None = None
    debounce: float | None = None
    debounce_max: float | None = None
    unique_until: str | None = None

    @property
    def coalesces(self) -> bool:
        """Whether its key is freed as the job starts, and later calls change its arguments."""
        return bool(self.debounce) or self.unique_until == "start"

    def controlled(
        self,
        id: "UUID | str | None",
        expires: Duration | datetime | None,
        debounce: Duration | None,
        debounce_max: Duration | None,
        unique_until: str | None,
    ) -> "Options":
        """Return a copy with these options, which only a job has, checked and set."""
        changes: dict[str, Any] = {}
        if isinstance(expires, datetime):
            changes |= {"expires": None, "expires_at": checks.moment("expires", expires)}
        elif expires is not None:
            changes |= {
                "expires": checks.seconds("expires", expires, least=0.001),
                "expires_at": None,
            }
        for name, value in (("debounce", debounce), ("debounce_max", debounce_max)):
            if value is not None:
                changes[name] = checks.seconds(name, value, least=0.001)
        if unique_until is not None:
            if unique_until not in ("start", "end"):
                raise ConfigError(f'unique_until={unique_until!r} must be "start" or "end".')
            changes["unique_until"] = unique_until
        if changes and self.foreign:
            raise ConfigError(
                f"A remote job cannot have {next(iter(changes))}, since its worker may not know "
                "the option and would ignore it."
            )
        if id is not None:
            changes["id"] = _uuid(id)
        return replace(self, **changes) if changes else self

    def changed(
        self,
        *,
        delay: Duration | None = None,
        at: datetime | None = None,
        queue: str | None = None,
        headers: Mapping[str, str] | None = None,
        unique: str | None = None,
        on_commit: bool | None = None,
        transaction: object = None,
        **ids: str | None,
    ) -> "Options":
        """Return a copy with these options checked and set. `ids` are group, dedup and tenant."""
        if delay is not None and at is not None:
            raise ConfigError("Give delay or at, not both.")
        changes: dict[str, Any]
        changes = {name: checks.sqs_id(name, id) for name, id in ids.items() if id is not None}
        if delay is not None:
            changes |= {"delay": checks.seconds("delay", delay), "at": None}
        if at is not None:
            changes |= {"delay": None, "at": checks.moment("at", at)}
        if queue is not None:
            changes["queue"] = checks.queue_name(queue)
        if headers is not None:
            changes["headers"] = {**self.headers, **checks.strings("headers", headers)}
        if unique is not None:
            if self.foreign or not (isinstance(unique, str) and unique.strip()):
                raise ConfigError(
                    "unique must be a string that is not empty, and is only for an app's own jobs."
                )
            changes["unique"] = unique
        if on_commit is not None:
            if not isinstance(on_commit, bool):
                raise ConfigError(f"on_commit={on_commit!r} must be True or False.")
            changes["on_commit"] = on_commit
        if transaction is not None:
            changes["transaction"] = transaction
        return replace(self, **changes) if changes else self

    def check(self, address: str) -> None:
        """Raise `ConfigError` unless these options suit the queue's kind, FIFO or standard."""
        if self.unique and self.dedup:
            raise ConfigError(
                "Give unique or dedup, not both: SQS would drop a job that has the key."
            )
        if self.id or self.debounce or self.debounce_max or self.unique_until:
            self._check_controls(address)
        if not sqs.is_fifo(address):
            if self.group or self.dedup:
                raise ConfigError(
                    f'Queue "{self.queue}" is not FIFO, so it takes neither group nor dedup. '
                    'For order, use a queue whose name ends in ".fifo"; for fairness, give tenant.'
                )
        elif self.delay or self.at:
            raise ConfigError(
                f'Queue "{self.queue}" is FIFO, where one message cannot be delayed: it would hold '
                "up its group or be passed by it. Use a standard queue for delayed work."
            )
        elif self.tenant or not self.group:
            raise ConfigError(
                f'Queue "{self.queue}" is FIFO, so it needs group=... and takes no tenant: '
                "messages of one group run in order, and groups run side by side."
            )

    def _check_controls(self, address: str) -> None:
        debounce, most = self.debounce, self.debounce_max
        mistakes = {
            "Give id or unique, not both: a call that finds its key taken gets another job's id.": (
                self.id and self.unique
            ),
            "debounce and unique_until gather the calls that have one key, so give unique too.": (
                (debounce or self.unique_until) and not self.unique
            ),
            "debounce_max is the longest that debounce may wait, so give a shorter debounce too.": (
                most and not (debounce and debounce <= most)
            ),
            'debounce frees its key as the job starts, so it cannot have unique_until="end".': (
                debounce and self.unique_until == "end"
            ),
            "debounce decides when the job runs, so it takes neither delay nor at.": (
                debounce and (self.delay or self.at)
            ),
            f'Queue "{self.queue}" is FIFO, where a job cannot wait for later calls or an earlier '
            'run. debounce and unique_until="start" need a standard queue.': (
                self.coalesces and sqs.is_fifo(address)
            ),
        }
        for words, is_made in mistakes.items():
            if is_made:
                raise ConfigError(words)

    def expiry(self, due: float) -> float | None:
        """Return the time after which no attempt starts, given when the job first falls due."""
        return due + self.expires if self.expires else self.expires_at

    def due(self, now: float) -> float | None:
        """Return the time at which the message is due, or None if it is not delayed."""
        due = now + wait if (wait := self.delay or self.debounce) else self.at
        if due and self.foreign and due > now + sqs.MAX_DELAY:
            raise ConfigError(
                f'This message for queue "{self.queue}" can wait at most {sqs.MAX_DELAY} seconds: '
                "that is all SQS holds back. Only an app's own jobs can wait longer."
            )
        return due

    def ids(self) -> tuple[str | None, str | None]:
        """Returns the message's group id and deduplication id, as SQS is to get them."""
        if self.group:
            return self.group, self.dedup or os.urandom(16).hex()
        return self.tenant, None


def _uuid(id: object) -> str:
    from uuid import UUID

    try:
        return str(UUID(str(id)))
    except ValueError:
        raise ConfigError(
            f"id={id!r:.100} is not a UUID. Use uuid4(), or derive one from a key with uuid5()."
        ) from None
