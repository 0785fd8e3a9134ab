"""What a workflow keeps in the store, and its limits. docs/formats.md specifies it."""

from typing import Any, Literal, TypeVar

import msgspec
from msgspec import Struct

from .._stores.workflows import Header
from .._wire.envelope import Round
from .._worker.inflight import Saved

T = TypeVar("T")

MAX_STEPS = 10_000
MAX_CHILDREN = 100_000
MAX_STATE = 64 * 2**20
MAX_NAME = 200
NO_LIMIT = 2**53
"""The room for a write that must not be refused. Every store holds this number exactly."""

LOG, MESSAGE, RESULT = "log", "message", "result"
"""The lists that every workflow has."""

Kind = Literal["step", "call", "map", "sleep", "wait"]


class Entry(Struct, frozen=True, omit_defaults=True, gc=False):
    """A step as it stood at one time. In the log, the latest entry of each name counts."""

    name: str
    kind: Kind
    status: Literal["processing", "scheduled", "retrying", "success", "failed"] = "processing"
    started: float = 0
    """0 means that it is to start afresh."""
    after: int = 0
    """How many steps had ended when it started."""
    ended: float = 0
    until: float = 0
    """When a sleep ends, a wait times out, or the next attempt is due."""
    failures: int = 0
    error: str = ""
    trace: str = ""
    result: Saved = Saved()
    signal: str = ""
    position: int = -1
    """Which of the signals of that name the wait took."""
    rounds: tuple[Round, ...] = ()
    cursor: int = 0
    """How many of the last round's children are known to have been sent."""
    redacts: bool = False
    """Its children's errors may quote what the workflow redacts, and so are not to be shown."""

    @property
    def has_ended(self) -> bool:
        return self.status in ("success", "failed")


class Child(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """A job in a sealed list. It has all that its message is built from."""

    index: int
    name: str
    queue: str
    payload: str
    caller: str = ""
    is_workflow: bool = False
    exact: dict[str, Any] | None = None
    headers: dict[str, str] | None = None
    trace: dict[str, str] | None = None
    tenant: str | None = None
    delay: float = 0
    at: float = 0
    expires: float = 0
    expires_at: float = 0


class Slot(Struct, frozen=True, array_like=True, omit_defaults=True, gc=False):
    """How a child ended."""

    index: int
    name: str
    status: Literal["success", "duplicate", "failed", "cancelled"]
    by: str = ""
    """The end of the id of the message that filled it."""
    result: Saved = Saved()
    error: str = ""

    @property
    def has_failed(self) -> bool:
        return self.status in ("failed", "cancelled")

    @property
    def is_done(self) -> bool:
        """Whether a retry leaves the child alone."""
        return self.status == "success" and not self.result.problem


class Sent(Struct, frozen=True, array_like=True, gc=False):
    """A signal."""

    time: float
    value: Saved


class Ending(Struct, frozen=True, omit_defaults=True, gc=False):
    status: Literal["success", "failed", "cancelled"]
    error: str = ""
    resets: tuple[Entry, ...] = ()
    """What a retry adds to the log, so that the steps which failed run again."""
    refusal: str = ""
    """Why it cannot be retried."""
    kept: str = ""
    """The id of a message that stayed in its queue, because it could not be dead-lettered."""


class State(Struct, frozen=True, omit_defaults=True, gc=False):
    """The header's state. A workflow has none until its first run."""

    name: str
    queue: str
    tenant: str = ""
    generation: int = 0
    wakes: int = 0
    owner: str = ""
    """It tells a writer whose reply was lost that the write was its own."""
    seen: int = -1
    """The header's `arrivals` when it chose to wait. With any other, it is owed a run."""
    since: float = 0
    until: float = 0
    step: str = ""
    """The step at which it waits."""
    signal: str = ""
    is_retrying: bool = False
    round: Round | None = None
    """The children for which it waits."""
    progress: int = 0
    """The length of the log when the last run began."""
    lapses: int = 0
    """How many runs in a row have died, or were cut off, with nothing saved."""
    is_cut_off: bool = False
    failures: int = 0
    """How often in a row the code between its steps has raised."""
    ending: Ending | None = None
    """With an ending, it is open until all that follows from that has been done."""


def signals(name: str) -> str:
    return f"signal:{name}"


def cancellations(generation: int) -> str:
    return f"cancel:{generation}"


def children(round: Round) -> str:
    return f"children:{round.id}"


def slots(round: Round) -> str:
    return f"slots:{round.id}"


def failures(round: Round) -> str:
    """The list of the slots that may have failed. It spares a reader from reading them all."""
    return f"failures:{round.id}"


def retried(round: Round) -> str:
    """The list of the children that an operator has asked to run again."""
    return f"retried:{round.id}"


def doubts(round: Round) -> str:
    """The list of the children that have been given a second chance to report."""
    return f"doubts:{round.id}"


_encode = msgspec.json.Encoder().encode


def dump(value: object) -> str:
    return _encode(value).decode()


def load(text: str, kind: type[T]) -> T:
    return msgspec.json.decode(text, type=kind)


def state_in(header: Header | None) -> State | None:
    return load(header.state, State) if header and header.state else None
