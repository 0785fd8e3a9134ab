"""Decides what happens to a message after a run. Nothing here touches the broker."""

import contextlib
import enum
from collections.abc import Iterable

from msgspec import Struct
from msgspec.structs import replace

from . import checks
from .errors import describe
from .retry import Reject, Retry, RetryRequested, Snooze, backoff


class Kind(enum.Enum):
    """The kinds of outcome, from the least severe to the most."""

    DUPLICATE = enum.auto()
    DONE = enum.auto()
    HAND_BACK = enum.auto()
    WAIT = enum.auto()
    """It waits for a limit, for another run's `once` claim, or for the store."""
    EARLY = enum.auto()
    """The job is not due yet."""
    UNKNOWN = enum.auto()
    """This worker cannot run the job, but one that is being deployed may."""
    SNOOZE = enum.auto()
    """The handler asked to run later."""
    RETRY = enum.auto()
    """A failed attempt, with more to come."""
    DEAD = enum.auto()
    CANCELLED = enum.auto()


class Outcome(Struct, frozen=True):
    """What is to happen to a message, after what delay, and why."""

    kind: Kind
    delay: float = 0
    reason: str = ""
    error: BaseException | None = None
    is_handled: bool = False
    """The message's own library, or its workflow, has arranged what follows and has logged it. So
    the message is only reported and deleted."""
    stays: bool = False
    """It waits hidden in its queue and not as a copy, so that a redrive policy counts its runs."""
    cause: tuple[str, str] | None = None
    """For a wait, the kind and the name of what it waits for, as operators are to be told."""


QUEUES_OWN = -1
"""As the delay of an outcome that `stays`, it means the queue's visibility timeout."""
DONE = Outcome(Kind.DONE)
HAND_BACK = Outcome(Kind.HAND_BACK)
DUPLICATE = Outcome(Kind.DUPLICATE)
SUPERSEDED = Outcome(Kind.DUPLICATE, reason="It has been retried by hand since.")
REDUNDANT = Outcome(Kind.DUPLICATE, reason="Another message does its work.")
"""The message is deleted, and nothing is reported."""
CANCELLED = Outcome(Kind.CANCELLED)
EXPIRED = Outcome(Kind.CANCELLED, reason="It expired before it could run.")

Verdict = Outcome | BaseException
"""How a run ended, or what was said of one message: an outcome, or an error that leads to one."""

DEPLOY_PATIENCE = 3600
UNKNOWN_TO_ALL = "No worker knew it for an hour."
"""In every release, this ends the error of a job that died of waiting for a newer worker."""
NEWER = "a newer Suisha"
"""In every release, this is in the error of a job whose format or feature the worker lacks."""
OUTAGE_WAIT = 10
SUSPECT_AFTER = 3
"""With more than this many receives beyond `attempts`, a message may be killing its workers."""
GIVE_UP_AT = 10
"""At this many receives beyond `attempts`, a message is dead-lettered without another run."""


def during_outage(chance: float) -> Outcome:
    """The wait of a message that needs the store while that is down. `chance` is from 0 to 1."""
    return Outcome(Kind.WAIT, OUTAGE_WAIT * (1 + chance), cause=("store", ""))


def dead(error: BaseException) -> Outcome:
    return Outcome(Kind.DEAD, reason=describe(error), error=error)


def snooze_of(error: BaseException | None) -> float | None:
    """Return the delay of a `Snooze`, or None for any other error.

    A subclass of `Snooze` that sets no valid delay counts as an ordinary failure.
    """
    if issubclass(type(error), Snooze):
        with contextlib.suppress(Exception):
            return checks.seconds("delay", error.delay)  # type: ignore[union-attr]
    return None


def after_error(
    error: BaseException, attempt: int, retry: Retry, chance: float, is_last: bool | None = None
) -> Outcome:
    """Return the outcome of a run that raised `error`: a snooze, a retry or a dead letter.

    It goes by the error's class, so none of the error's own methods can change the outcome. Pass
    `is_last` for a message whose `attempt` is only an estimate.
    """
    if (snooze := snooze_of(error)) is not None:
        return Outcome(Kind.SNOOZE, snooze)
    kind, asked = type(error), error.delay if type(error) is RetryRequested else None
    worth_retrying = issubclass(kind, (retry.on, RetryRequested)) and not issubclass(kind, Reject)
    if not worth_retrying or (attempt >= retry.attempts if is_last is None else is_last):
        return dead(error)
    delay = backoff(retry, attempt, chance) if asked is None else asked
    return Outcome(Kind.RETRY, delay, describe(error), error)


def gravest(
    verdicts: Iterable[Verdict],
    attempt: int,
    retry: Retry,
    chance: float,
    is_last: bool | None = None,
) -> Outcome:
    """Return the most severe outcome, since a message is done only if all its records are."""
    each = [
        v if type(v) is Outcome else after_error(v, attempt, retry, chance, is_last)  # type: ignore[arg-type]
        for v in verdicts
    ]
    return max(each, key=lambda outcome: outcome.kind.value, default=DONE)


def after_unknown(error: BaseException, waited: float) -> Outcome:
    """Return the outcome for a job that this worker does not know, after `waited` seconds.

    It is tried again soon at first, since most deploys are short, and then once a minute.
    """
    if waited >= DEPLOY_PATIENCE:
        return Outcome(Kind.DEAD, 0, f"{describe(error)} {UNKNOWN_TO_ALL}", error)
    delay = min(max(waited / 4, 5), 60)
    return Outcome(Kind.UNKNOWN, delay, describe(error), error, cause=("unknown", ""))


def after_unknown_in_place(error: BaseException, receives: int) -> Outcome:
    """Return the outcome for an unknown FIFO job, which cannot wait as a new copy.

    Its receive count tells how long it has waited. The waits double, so that the hour takes few
    receives.
    """
    waits = [min(5 * 2**n, 900) for n in range(min(receives, 20))]
    outcome = after_unknown(error, sum(waits[:-1]))
    return outcome if outcome.kind is Kind.DEAD else replace(outcome, delay=waits[-1])
