"""Keeps `beat_schedule`. Every worker may, since a claim in the store lets only one send a run."""

import contextlib
import logging
import os
import time
from collections.abc import Awaitable, Callable
from datetime import datetime
from typing import Any, TypeVar

from celery import signals
from celery.beat import Scheduler

from .._core import io
from .._core.errors import ConfigError, StoreError
from .._stores.protocol import Need
from .._stores.storage import Storage, key_of
from .._worker.cron.marks import MARK_LIFE
from .._worker.shutdown import Shutdown

log = logging.getLogger("suisha")

T = TypeVar("T")

_CLAIM_LIFE = 60
_DONE_LIFE = 3600
_RETRY_AFTER = 1
_LONGEST_SLEEP = 60


def check(app: Any) -> None:
    scheduler = app.conf.beat_scheduler
    if not str(scheduler).startswith(("celery.beat:", "celery.beat.")):
        raise ConfigError(
            f"--beat keeps beat_schedule, but this app's beat_scheduler is {scheduler}, whose "
            "schedules it would miss. Leave --beat out, and keep running `celery beat`."
        )


class _Scheduler(Scheduler):
    """`apply_entry` only logs a send that fails, so this notes which entry was really sent."""

    sent: Any = None

    def apply_async(self, entry: Any, *args: Any, **options: Any) -> Any:
        result = super().apply_async(entry, *args, **options)
        self.sent = entry
        return result


class Beat:
    """The store's mark for each entry is when it last ran. `run` blocks, on a thread of its own."""

    def __init__(self, app: Any, storage: Storage, address: str) -> None:
        """`address`, that of the default queue, keeps apart the apps that share a store."""
        self.app = app
        self.scheduler = _Scheduler(app)
        self._storage = storage
        self._address = address
        self._owner = os.urandom(12).hex()

    def run(self, shutdown: Shutdown) -> None:
        signals.beat_init.send(sender=self)
        look_at: dict[str, float] = {}
        while not shutdown.stopping:
            for name, entry in list(self.scheduler.schedule.items()):
                if look_at.get(name, 0) <= time.time() and not shutdown.stopping:
                    wait = self._look(entry)
                    look_at[name] = time.time() + min(wait, _LONGEST_SLEEP)
            with contextlib.suppress(TimeoutError):
                soonest = min(look_at.values(), default=time.time() + _LONGEST_SLEEP)
                shutdown.stopped.result(max(soonest - time.time(), 0.01))

    def _look(self, entry: Any) -> float:
        """Sends the entry if it is due, and returns when to look at it again."""
        key = key_of("beat", self._address, entry.name)
        try:
            last = self._advance(key, 0) or self._advance(key, time.time())
            zone = entry.schedule.now().tzinfo  # Older Celery reads a crontab in this time's zone.
            is_due, wait = entry.schedule.is_due(datetime.fromtimestamp(last, zone))
            if not is_due:
                return float(wait or _LONGEST_SLEEP)
            return 0 if self._send(entry, key, last) else min(wait or _RETRY_AFTER, _RETRY_AFTER)
        except StoreError:
            return _RETRY_AFTER
        except Exception:
            log.exception('The next run of beat\'s entry "%s" cannot be worked out.', entry.name)
            return _LONGEST_SLEEP

    def _send(self, entry: Any, key: str, last: float) -> bool:
        """The mark moves only after the send, so a crash between the two sends the run again."""
        storage, owner, claim, now = self._storage, self._owner, f"{key}:{last:.3f}", time.time()
        answer = _ask(lambda: storage.acquire((owner, [Need(claim, 1, _CLAIM_LIFE, once=True)])))
        if answer.blocked >= 0:
            return False
        if not answer.done:
            self.scheduler.sent = None
            self.scheduler.apply_entry(entry)
            has_sent = self.scheduler.sent is not None
            _ask(lambda: storage.release((claim, owner, _DONE_LIFE * has_sent)))
            if not has_sent:
                return False
        if self._advance(key, 0) == last:
            self._advance(key, now)
        return True

    def _advance(self, key: str, floor: float) -> float:
        return _ask(lambda: self._storage.advance((key, floor, 0, MARK_LIFE)))


def _ask(call: Callable[[], Awaitable[T]]) -> T:
    async def on_io_thread() -> T:
        return await call()

    return io.run(on_io_thread())
