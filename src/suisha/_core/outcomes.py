"""What is to become of a message. Deciding it touches no broker."""

import enum

from msgspec import Struct

from .errors import describe
from .retry import Reject, Retry, Snooze, backoff


class Kind(enum.Enum):
    DONE = enum.auto()
    RETRY = enum.auto()
    """A failed attempt, with more to come."""
    SNOOZE = enum.auto()
    """The handler asked to run later."""
    EARLY = enum.auto()
    """The job is not due yet."""
    UNKNOWN = enum.auto()
    """This worker cannot run the job, but one that is being deployed may."""
    DEAD = enum.auto()
    HAND_BACK = enum.auto()


class Outcome(Struct, frozen=True):
    kind: Kind
    delay: float = 0
    reason: str = ""
    error: BaseException | None = None


DONE = Outcome(Kind.DONE)
HAND_BACK = Outcome(Kind.HAND_BACK)

DEPLOY_PATIENCE = 3600
SUSPECT_AFTER = 3
"""Receives beyond `attempts` past which a message may be what is killing its workers."""
GIVE_UP_AT = 10
"""Receives beyond `attempts` at which it is dead-lettered without another run."""


def dead(error: BaseException) -> Outcome:
    return Outcome(Kind.DEAD, reason=describe(error), error=error)


def after_error(error: BaseException, attempt: int, retry: Retry, chance: float) -> Outcome:
    if isinstance(error, Snooze):
        return Outcome(Kind.SNOOZE, error.delay)
    if isinstance(error, Reject) or not isinstance(error, retry.on) or attempt >= retry.attempts:
        return dead(error)
    return Outcome(Kind.RETRY, backoff(retry, attempt, chance), describe(error), error)


def after_unknown(error: BaseException, waited: float) -> Outcome:
    """Look again soon at first, since most deploys are short, and at least once a minute."""
    if waited >= DEPLOY_PATIENCE:
        return Outcome(Kind.DEAD, 0, f"{describe(error)} No worker knew it for an hour.", error)
    return Outcome(Kind.UNKNOWN, min(max(waited / 4, 5), 60), describe(error), error)
