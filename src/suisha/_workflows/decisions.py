"""What a message may do to a workflow, and how its state changes. Nothing here does I/O."""

import enum

from msgspec import Struct
from msgspec.structs import replace

from .._core.records import Status
from .._stores.workflows import ANY, Change, Header, Item
from .._wire.envelope import Envelope, Round
from .state import LOG, MESSAGE, Ending, State, dump

GRACE = 5
"""Seconds that whoever owes a wake-up has to send it, before a sweep does."""
MOST_LAPSES = 10
SKEW = 5
"""A message that is early by less than this waits, since its sender's clock may be ahead."""
_FIRST_CHECK, _LONGEST_CHECK = 60, 3600
_FIRST_REMINDER, _LONGEST_REMINDER = 300, 6 * 3600


class Verdict(enum.Enum):
    RUN = enum.auto()
    CONCLUDE = enum.auto()
    """It has ended, but whoever ended it may not have done all that follows."""
    REPEAT = enum.auto()
    """It has ended, and this message is to tell of that again."""
    REFUSE = enum.auto()
    """The message asks for a retry that would not be safe."""
    GONE = enum.auto()
    LATER = enum.auto()
    DROP = enum.auto()
    """Another run, or the index, takes care of whatever the message was for."""


class Pause(Struct, frozen=True):
    """Why a run stopped before the workflow's end, and what is to bring the next."""

    arrivals: int
    """The header's, as of the read that showed that there was nothing to go on with."""
    step: str = ""
    until: float = 0
    round: Round | None = None
    by_message: bool = False
    """Whether a delayed message is sent for `until`. Otherwise a sweep wakes it."""
    is_retrying: bool = False
    failures: int = 0
    signal: str = ""


def is_leased(header: Header, now: float) -> bool:
    return header.lease > now


def is_owed(header: Header, state: State, now: float) -> bool:
    """Whether it is to be run now, and no one is running it."""
    if not header.is_open or is_leased(header, now):
        return False
    return bool(header.lease) or header.arrivals != state.seen or 0 < state.until <= now


def on_message(
    header: Header, state: State | None, job: Envelope, message_id: str, now: float
) -> Verdict:
    extras = job.extras
    if state is None:
        return Verdict.GONE if extras.wake else Verdict.RUN
    if extras.generation < state.generation:
        return Verdict.DROP
    is_retry, ending = extras.generation > state.generation, state.ending
    if is_leased(header, now):
        return Verdict.LATER if is_retry or header.lease < now + SKEW else Verdict.DROP
    if ending and is_retry and ending.status != "success":
        return Verdict.REFUSE if ending.refusal else Verdict.RUN
    if ending and header.is_open:
        return Verdict.CONCLUDE
    if ending:
        has_parent_to_tell = extras.parent and not extras.wake
        return Verdict.REPEAT if has_parent_to_tell or ending.kept == message_id else Verdict.DROP
    if is_retry or is_owed(header, state, now):
        return Verdict.RUN
    return Verdict.LATER if 0 < state.until < now + SKEW else Verdict.DROP


def revived(state: State, generation: int, body: str) -> tuple[State, list[Item]]:
    """Returns the state after a retry, and what is to be written with it."""
    resets = state.ending.resets if state.ending else ()
    items = [(LOG, f"reset:{generation}:{n}", dump(entry)) for n, entry in enumerate(resets)]
    fresh = State(state.name, state.queue, state.tenant, generation, state.wakes)
    return fresh, [*items, (MESSAGE, str(generation), body)]


def running(header: Header, state: State, owner: str, progress: int) -> State:
    """Returns the state as a run takes the lease. `progress` is the length of the log."""
    is_stuck = progress == state.progress
    return State(
        state.name,
        state.queue,
        state.tenant,
        state.generation,
        state.wakes + 1,
        owner,
        progress=progress,
        lapses=state.lapses + 1 if is_stuck and (header.lease or state.is_cut_off) else 0,
        failures=state.failures,
        ending=state.ending,
    )


def suspension(id: str, header: Header, state: State, pause: Pause, now: float) -> Change:
    """The write is refused if anything has arrived since the run looked, and would be missed."""
    waiting = replace(
        state,
        seen=pause.arrivals,
        since=now,
        until=pause.until,
        step=pause.step,
        signal=pause.signal,
        round=pause.round,
        is_retrying=pause.is_retrying,
        failures=pause.failures,
    )
    due = next_check(0, now) if pause.round else pause.until + GRACE * pause.by_message
    return Change(id, header.fence, pause.arrivals, dump(waiting), 0, due)


def hand_over(id: str, header: Header, state: State, now: float) -> Change:
    """Gives up the lease, and leaves the workflow owed a run."""
    return Change(id, header.fence, ANY, dump(replace(state, seen=ANY)), 0, now + GRACE)


def next_check(sweeps: int, now: float) -> float:
    """When to look for children that have vanished."""
    return now + min(_FIRST_CHECK << min(sweeps, 10), _LONGEST_CHECK)


def next_reminder(sweeps: int, now: float) -> float:
    """When to send a wake-up again. The last may only be behind a backlog, so the waits double."""
    return now + min(_FIRST_REMINDER << min(sweeps, 10), _LONGEST_REMINDER)


def shown_ending(header: Header, state: State, now: float) -> Ending | None:
    """An ending is shown once its record and its dead letter exist, or their writer has died."""
    return None if is_leased(header, now) else state.ending


def status_of(header: Header, state: State, is_cancelled: bool, now: float) -> Status:
    if ending := shown_ending(header, state, now):
        return ending.status
    if is_cancelled:
        return "cancelled"
    if is_leased(header, now):
        return "processing"
    if is_owed(header, state, now):
        return "queued"
    return "retrying" if state.is_retrying else "scheduled"
