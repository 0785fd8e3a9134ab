"""An app's outbox: it writes rows into users' transactions, and has a relay for each database."""

import contextlib
import hashlib
import logging
import threading
import time
from collections.abc import Callable, Coroutine, Sequence
from concurrent.futures import Future
from typing import Any, Protocol, TypeVar

from .._core import io
from .._core.clock import Clock
from .._core.errors import ConfigError, StoreError, describe
from .._producer.producer import Producer
from .._producer.submission import Submission
from .._stores.storage import succeeds
from .._worker.services import Extension, Services
from .._worker.shutdown import Shutdown
from . import rows, status
from .deadlines import WithDeadlines
from .relay import Relay, Written
from .rows import Row
from .sources import Library, Source, explained
from .status import OutboxStatus
from .table import Database, Table

log = logging.getLogger("suisha")

T = TypeVar("T")

_MOST_NAME = 200
_MEASURE_EVERY = 10
_CLOSING_TIME = 2
_RELAYED = "outbox:relayed"
_LATELY = 300


class Host(Protocol):
    """What the outbox needs of its app."""

    clock: Clock
    diversion: object

    @property
    def services(self) -> Services: ...

    @property
    def producer(self) -> Producer: ...

    @property
    def identity(self) -> str: ...


class Outbox(Extension):
    """Any thread may use it."""

    def __init__(self, host: Host) -> None:
        self.libraries: list[Library] = []
        self.label: str | None = None
        """It tells apart apps that have the same prefix and region."""
        self._host = host
        self._relays = io.PerProcess(dict[Source, Relay])
        self._lock = io.PerProcess(threading.Lock)

    @property
    def sources(self) -> list[Source]:
        """One for each database, though the app may have several engines for it."""
        return list({s.name: s for each in self.libraries for s in each.sources()}.values())

    @property
    def busy_at(self) -> float:
        return max([each.busy_at for each in self._running()], default=super().busy_at)

    def write(self, submission: Submission, handle: object) -> int:
        library, row = self._prepared(submission)
        return library.write(submission.transaction, row, handle if submission.may_exist else None)

    async def awrite(self, submission: Submission, handle: object) -> int:
        library, row = self._prepared(submission)
        return await library.awrite(
            submission.transaction, row, handle if submission.may_exist else None
        )

    def committed(
        self, source: Source, written: Sequence[Written], through: Database | None = None
    ) -> None:
        """It is called after a commit, and so never raises.

        A test's rows may be visible only on its own connection. They are sent `through` that, here
        and now.
        """
        try:
            if through or self.is_inline(source):
                relay = self._new_relay(source, through or source.connect(shared=True))
                relay.hint(written)
                relay.close()
                relay.run()
            else:
                self.relay(source).hint(written)
        except Exception as error:
            log.warning("Committed messages are left to a relay. %s", describe(error))

    def is_inline(self, source: Source) -> bool:
        return bool(self._host.diversion) or source.is_in_memory

    def relay(self, source: Source) -> Relay:
        """Returns the relay of that database, whose thread it starts at the first use."""
        relays = self._relays.get()
        if source not in relays:
            with self._lock.get():
                if source not in relays:
                    io.call(int)  # Python may start no thread at exit, when the last rows are sent.
                    database = WithDeadlines(lambda: source.connect(shared=False))
                    relay, name = self._new_relay(source, database), "suisha-outbox"
                    threading.Thread(target=relay.run, name=name, daemon=True).start()
                    relays[source] = relay
        return relays[source]

    def ask(self, source: Source, work: Callable[[Table], T]) -> T:
        """Blocks until the database has answered."""
        if source.is_in_memory:
            return work(Table(source.connect(shared=True), source.sql, self._name()))
        return self.relay(source).call(work).result()

    def status(self, *, with_failures: bool = True) -> list[OutboxStatus]:
        return [self._status(source, with_failures) for source in self.sources]

    def serve(self, services: Services, shutdown: Shutdown) -> Coroutine[Any, Any, None]:
        relays = [self.relay(source) for source in self.sources if not source.is_in_memory]
        for relay in relays:
            relay.sweep_until(shutdown.stopped)
        return self._report(services)

    def close(self) -> None:
        """What is not settled in this time is sent again when its lease ends."""
        until = time.monotonic() + _CLOSING_TIME
        for flushed in self.flushed():
            with contextlib.suppress(TimeoutError):
                flushed.result(max(until - time.monotonic(), 0))

    def flushed(self) -> list[Future[None]]:
        return [relay.flushed() for relay in self._running()]

    def disconnect(self) -> None:
        with self._lock.get():
            relays = self._relays.get()
            while relays:
                relays.popitem()[1].close()

    def in_harness(self) -> contextlib.AbstractContextManager[object]:
        """A relay belongs to the broker with which it began."""
        outside, self._relays = self._relays, io.PerProcess(dict[Source, Relay])
        stack = contextlib.ExitStack()
        stack.callback(setattr, self, "_relays", outside)
        return stack

    def examine(self) -> list[tuple[str, str, str]]:
        found = [
            (level, f"outbox {each.database}", text)
            for each in self.status()
            for level, text in status.findings(each)
        ]
        with contextlib.suppress(StoreError):  # The check of the store reports that.
            if (has_relayed := io.run(self._has_relayed())) is not True:
                found.append(("warning", "outbox", status.without_relay(has_relayed is False)))
        return found

    async def _has_relayed(self) -> bool | None:
        if not (storage := self._host.services.storage):
            return None
        return await storage.advance((_RELAYED, 0, 0, _LATELY)) > time.time() - _LATELY

    async def _report(self, services: Services) -> None:
        """Tells the store that something relays, and the metrics what is waiting."""
        while True:
            if services.storage:
                await succeeds(services.storage.advance((_RELAYED, time.time(), 0, _LATELY)))
            if monitor := services.monitor:
                found = await io.offload(lambda: self.status(with_failures=False))
                monitor.shared = (
                    _gauges(readable) if (readable := [f for f in found if not f.error]) else {}
                )
            await io.sleep(_MEASURE_EVERY)

    def _status(self, source: Source, with_failures: bool) -> OutboxStatus:
        try:
            return self.ask(
                source, lambda t: status.read(source.name, t, with_failures=with_failures)
            )
        except Exception as error:
            return OutboxStatus(database=source.name, error=explained(error, source))

    def _prepared(self, submission: Submission) -> tuple[Library, Row]:
        host, transaction = self._host, submission.transaction
        host.producer.check(submission)
        for library in self.libraries:
            if library.takes(transaction):
                return library, rows.write(self._name(), submission, host.clock.now())
        raise not_installed(transaction)

    def _name(self) -> str:
        name = f"{self.label}/{self._host.identity}" if self.label else self._host.identity
        if len(name) <= _MOST_NAME and name.isascii():
            return name
        return hashlib.sha256(name.encode(errors="replace")).hexdigest()

    def _running(self) -> list[Relay]:
        return list((self._relays.existing or {}).values())

    def _new_relay(self, source: Source, database: Database) -> Relay:
        table = Table(database, source.sql, self._name())
        return Relay(table, source, self._host.producer, self._host.clock.now)


def not_installed(transaction: object) -> ConfigError:
    kind = type(transaction)
    if isinstance(transaction, str):
        fix = 'Add "suisha.django.outbox" to INSTALLED_APPS, and call suisha.django.install(app).'
    elif kind.__module__.startswith("sqlalchemy"):
        fix = "Call suisha.sqlalchemy.install(app, engine) first."
    else:
        return ConfigError(
            "transaction must be SQLAlchemy's session or connection, or the alias of a Django "
            f"database, and not a {kind.__module__}.{kind.__qualname__}."
        )
    return ConfigError(f"transaction=... needs the outbox, which this app does not have. {fix}")


def _gauges(found: Sequence[OutboxStatus]) -> dict[str, float]:
    return {
        "suisha_outbox_rows": sum(each.waiting for each in found),
        "suisha_outbox_refused": sum(each.refused for each in found),
        "suisha_outbox_oldest_seconds": max([each.oldest_age or 0 for each in found], default=0),
    }
