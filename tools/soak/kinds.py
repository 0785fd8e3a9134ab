"""How a message behaves, by its kind. The first release can run this too."""

import random
from dataclasses import dataclass

from suisha import Retry, Snooze, current

from . import notes

LEASE, ATTEMPTS = 3, 3
_BACKOFF = 0.5
RETRY = Retry(attempts=ATTEMPTS, delay=_BACKOFF, max_delay=_BACKOFF, jitter=0)
_WEIGHTS = {"quick": 800, "short": 130, "flaky": 40, "doomed": 10, "slow": 5, "snoozing": 15}
_SECONDS = {"quick": 0, "slow": LEASE * 1.5}


@dataclass
class Event:
    number: int
    kind: str


def choose(chance: random.Random, but: str = "") -> str:
    [kind] = chance.choices(list(_WEIGHTS), list(_WEIGHTS.values()))
    return "quick" if kind == but else kind


def begin(number: int, kind: str) -> float:
    """Returns how long the job is to take."""
    if kind == "snoozing" and not current().scheduled_at:
        notes.write("snoozed", number, due=notes.now() + 1)
        raise Snooze(1)
    notes.write("started", number)
    return _SECONDS.get(kind, 0.01)


def end(number: int, kind: str) -> None:
    if kind == "doomed" or (kind == "flaky" and current().attempt == 1):
        notes.write("failed", number, due=notes.now() + _BACKOFF)
        raise ConnectionError(kind)
    notes.write("succeeded", number)
