"""Turns a call of a job into a message that is ready to send."""

import functools
import os
import sys
from collections.abc import Collection, Sequence
from typing import TYPE_CHECKING, Any, Generic, Protocol

from .._core import checks
from .._core.errors import ArgumentError, ConfigError
from .._producer.jobs import job_message
from .._producer.submission import Submission
from .._stores import entries
from .._telemetry import tracing
from .._wire import envelope
from .._wire.envelope import COALESCED, EXPIRES, Coalesced, Extras
from .options import Options
from .wiring import Wiring

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    R_co = TypeVar("R_co", covariant=True, default=Any)
else:  # Python before 3.13 has no defaults for type variables, and only a checker needs one.
    from typing import TypeVar

    R_co = TypeVar("R_co", covariant=True)

_MAX_SCHEDULED = 65_536


class Origin(Protocol):
    """What a prepared call needs of its job."""

    _wiring: Wiring
    _options: Options
    _redact: Collection[str]
    _needs: Sequence[str]
    _first_name: str

    @property
    def name(self) -> str: ...

    @property
    def queue(self) -> str: ...


class PreparedJob(Generic[R_co]):
    """One call of a job, checked and ready for `app.enqueue_many` or a workflow.

    `job.prepare(...)` returns it. Each time it is sent, it becomes a new job.
    """

    __slots__ = ("_caller", "_exact", "_headers", "_job", "_payload")

    def __init__(self, job: Origin, payload: str, exact: dict[str, Any] | None) -> None:
        """Capture the headers and the caller, which needs the enqueuer's own thread and context."""
        self._job, self._payload, self._exact = job, payload, exact
        wiring, options = job._wiring, job._options
        self._headers = options.headers
        if makers := wiring.registry.header_makers:
            made = [checks.strings("An @app.headers result", make()) for make in makers]
            self._headers = {k: v for part in (*made, options.headers) for k, v in part.items()}
        self._caller = _caller()

    def __repr__(self) -> str:
        return f"<PreparedJob {self._job.name}>"

    def _submission(self) -> Submission:
        job = self._job
        wiring, options, name = job._wiring, job._options, job.name
        now, address = wiring.clock.now(), wiring.address(options.queue)
        options.check(address)
        id, due = options.id or envelope.new_id(now), options.due(now)
        extras = self._extras(id, due, now)
        keyring = None if options.foreign else wiring.settings.keyring
        try:
            group, dedup = options.ids()
            message = job_message(
                id, name, self._payload, self._caller, now, extras, group, dedup, keyring
            )
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{name}(): a header is not valid text: {error}.") from None
        wait = max(due - now, 0) if due else 0
        # Another service would leave the record of a remote job queued for ever.
        head = self._head(now, extras) if wiring.settings.store and not options.foreign else ""
        return Submission(
            options.queue,
            address,
            message,
            id,
            name,
            wait,
            head,
            extras.unique if extras else None,
            False,
            job,
            options.foreign,
            options.transaction,
            bool(extras and extras.coalesced),
        )

    def _template(self) -> tuple[Submission, float]:
        """Return the job for a schedule to copy, and how long after each tick it expires."""
        job, options = self._job, self._job._options
        for name in (
            "id",
            "unique",
            "dedup",
            "delay",
            "at",
            "expires_at",
            "transaction",
            "on_commit",
        ):
            if getattr(options, name) not in (None, False):
                what = "a time as expires" if name == "expires_at" else name
                raise ConfigError(
                    f'A schedule sends "{job.name}" many times, so it cannot have {what}.'
                )
        submission = PreparedJob._submission(self)
        job._wiring.producer.check(submission)
        if (size := submission.message.size) > _MAX_SCHEDULED:
            raise ConfigError(
                f'The job "{job.name}" is {size:,} bytes, and the limit for a schedule is '
                f"{_MAX_SCHEDULED:,}. Store the data elsewhere and pass its key."
            )
        return submission, options.expires or 0

    def _extras(self, id: str, due: float | None, now: float) -> Extras | None:
        job, options, trace = self._job, self._job._options, tracing.carrier(id)
        expires, key = options.expiry(due or now), self._unique_key()
        if not (due or self._headers or key or trace or self._exact or expires or job._needs):
            return None
        coalesced = None
        if key and options.coalesces:
            coalesced = Coalesced(key, options.debounce or 0, options.debounce_max or 0)
        # A later call may bring an expiry to a job that had none.
        needs = [COALESCED, EXPIRES] if coalesced else [EXPIRES] * bool(expires)
        return Extras(
            due=envelope.moment(due) if due else None,
            headers=dict(self._headers),
            trace=trace,
            unique=None if coalesced else key,
            exact=self._exact,
            needs=[*job._needs, *needs],
            expires=envelope.moment(expires) if expires else None,
            coalesced=coalesced,
        )

    def _unique_key(self) -> str | None:
        job = self._job
        if not job._options.unique:
            return None
        from .._stores.storage import key_of

        job._wiring.storage("unique")
        return key_of("unique", job.queue, job._first_name, job._options.unique)

    def _head(self, now: float, extras: Extras | None) -> str:
        job = self._job
        head = entries.Head(now, caller=self._caller, group=job._options.group)
        head.headers, head.exact = self._headers or None, self._exact
        head.show(self._payload, job._redact)
        if extras:
            head.unique = extras.unique
            if extras.needs:
                head.note_needs(extras)
        if keyring := job._wiring.settings.keyring:  # It may wait in the outbox.
            from .._stores.encrypted import sealed

            return sealed(entries.dump(head), keyring)
        return entries.dump(head)


_relays: tuple[str, ...] = (os.path.join(os.path.dirname(__file__), ""),)


def look_past(*modules: str) -> None:
    """Never record code in these files' folders as a job's caller, since it only relays calls."""
    global _relays
    _relays += tuple(os.path.join(os.path.dirname(module), "") for module in modules)


def _caller() -> str:
    """Return the file and line of the user's code that enqueues the job.

    If `aenqueue` was made into a task of its own, the nearest frame is asyncio's.
    """
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_relays):
        frame = frame.f_back
    return f"{_short(frame.f_code.co_filename)}:{frame.f_lineno}"


@functools.lru_cache(maxsize=1024)
def _short(filename: str) -> str:
    roots = [os.path.join(os.path.abspath(entry), "") for entry in sys.path]
    short = min([filename.removeprefix(root) for root in roots], key=len, default=filename)
    return short.replace(os.sep, "/").encode(errors="replace").decode()
