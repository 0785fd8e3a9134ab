"""The contents of a record, and how it is ranked, indexed and truncated. See docs/formats.md."""

import functools
from collections.abc import Collection, Container, Mapping
from typing import Any, NamedTuple

import msgspec
from msgspec import Struct

from .._core.records import Status
from .._wire import redaction
from .._wire.envelope import WORKFLOW, Extras
from .protocol import FINAL, FOR_EVER

MAX_ID = 200
MAX_ARGUMENTS = 8192
MAX_ERROR = 1000
MAX_TRACEBACK = 4000
MAX_NOTE = 200
MAX_MESSAGE = 65_536

DUPLICATE_RANK = FINAL - 1

_PER_GENERATION = 2**24
_MAX_GENERATION = 2**24
_ENDINGS = {"failed": _PER_GENERATION - 2, "cancelled": _PER_GENERATION - 1}
_encode = msgspec.json.Encoder().encode


class Keep(Struct, frozen=True):
    """How long records are kept, in seconds, and how many of each status are kept."""

    success: int = 86_400
    failed: int = 14 * 86_400
    records: int = 100_000
    workflows: Container[str] = ()
    """The names of the app's workflows."""

    def lasts(self, status: Status, name: str) -> bool:
        """Return whether such a record is kept whatever its age, and whatever the cap."""
        return status == "scheduled" and name in self.workflows

    def life(self, status: Status, name: str = "") -> int:
        """Return how many seconds a record with this status is kept."""
        if status in ("success", "cancelled"):
            return self.success
        if self.lasts(status, name):
            return FOR_EVER
        return self.failed if status == "failed" else max(self.failed, 14 * 86_400)


class Bucket(NamedTuple):
    """The status, queue and job name that the records in one index share."""

    status: Status
    queue: str
    name: str


class Head(Struct, omit_defaults=True, gc=False):
    """The part of a record that never changes."""

    created: float
    arguments: str | None = None
    altered: bool = False
    """Something was cut, redacted or left out, so the job cannot be sent again from this record."""
    is_job: bool = True
    caller: str = ""
    headers: Mapping[str, str] | None = None
    group: str | None = None
    unique: str | None = None
    exact: dict[str, Any] | None = None
    """What the JSON of the arguments cannot say, such as a time's zone."""
    is_whole: bool = False
    """`altered` is set only to keep the first release from rebuilding a job that has `needs`."""
    coalesced: str | None = None
    """The key of the calls that it has gathered."""
    is_workflow: bool = False
    parent: tuple[str, str, int] | None = None
    """The id of the workflow that started it, the step, and its place among the step's results."""

    def show(self, arguments: str, redact: Collection[str]) -> None:
        """Store the arguments for display, redacted and truncated."""
        shown = redaction.redact(arguments, redact).json if redact else arguments
        self.arguments = cut(shown, MAX_ARGUMENTS)
        if self.headers and len(dump(self.headers)) > MAX_ARGUMENTS:
            self.headers, self.altered = None, True
        if self.altered or redact or len(shown) > MAX_ARGUMENTS:
            # The notes quote keys, which may be secret, and grow with the arguments.
            self.altered, self.exact = True, None

    def note_needs(self, extras: Extras) -> None:
        """Call it after `show`."""
        self.is_workflow |= WORKFLOW in extras.needs
        self.parent = extras.parent.place if extras.parent else None
        self.coalesced = extras.coalesced.key if extras.coalesced else None
        self.is_whole, self.altered = not self.altered, True


class Detail(Struct, omit_defaults=True, gc=False):
    """The part of a record that changes with its status."""

    due: float | None = None
    progress: tuple[float, str] | None = None
    result: str | None = None
    no_result: str = ""
    """Why the handler's result was not stored."""
    error: str = ""
    exact: Any = None
    """What the JSON of the result cannot say."""
    message: str = ""
    """The whole of another library's message, unless it has succeeded or has a dead letter. A retry
    by hand sends it again."""
    is_deleted: bool = False
    """That message was deleted before this run, so it does not come back if its worker dies."""
    waiting_for: str = ""
    cause: tuple[str, str] | None = None
    """The kind and the name of what made it wait, such as a limit."""
    was_due: float | None = None
    """When it would have run, had it not been cancelled."""


class AttemptEntry(Struct, omit_defaults=True, gc=False):
    number: int
    began: float
    worker: str
    ended: float | None = None
    outcome: str = "processing"
    error: str = ""
    traceback: str = ""


def carried_over(detail: str) -> Detail:
    """Return the part of a record's detail that must outlive a change of its status."""
    try:
        old = msgspec.json.decode(detail, type=Detail)
    except ValueError:
        return Detail()
    return Detail(message=old.message, is_deleted=old.is_deleted)


def dump(entry: Any) -> str:
    return _encode(entry).decode()


@functools.lru_cache(maxsize=1024)
def bucket(status: Status, queue: str, name: str) -> str:
    """Return the key of the index that lists records with this status, queue and name."""
    return dump((status, queue, cut(name, MAX_ID)))


def bucket_in(key: str) -> Bucket:
    """Parse a bucket's key, which a later version may have written.

    An unknown status is kept. A key of another shape is used as the status, so that its records are
    still counted and can be listed.
    """
    try:
        return Bucket._make(msgspec.json.decode(key, type=tuple[str, str, str]))
    except ValueError:
        return Bucket._make((key, "", ""))


def rank(status: Status, generation: int = 0, attempt: int = 0) -> int:
    """Return a number that orders a record's updates: by generation, then attempt, then phase.

    Attempt 0 is the producer's. Within an attempt a job can go back and forth, as when it snoozes,
    so there the time of the update decides.
    """
    if status == "success":
        return FINAL
    within = _ENDINGS.get(status) or min(attempt, 2**20) * 2
    return min(generation, _MAX_GENERATION) * _PER_GENERATION + within


def generation_in(rank: int) -> int:
    return rank // _PER_GENERATION


def microseconds(timestamp: float) -> int:
    return int(timestamp * 1e6)


def cut(text: str, most: int) -> str:
    """Shorten text by cutting out its middle, since a traceback says most in its last line."""
    if len(text) > most:
        text = f"{text[: most // 2]}…{text[-(most // 2 - 1) :]}"
    return text if text.isascii() else text.encode(errors="replace").decode()
