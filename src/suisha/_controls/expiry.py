"""`expires`: no attempt of a job starts after a certain time."""

from collections.abc import Callable

from msgspec.structs import replace

from .._core.errors import SuishaError
from .._core.outcomes import EXPIRED, Kind, Outcome, dead
from .._worker.features import Feature
from .._worker.inflight import InFlight

_NO_RETRY = "It expired before its next attempt."


class Expiry(Feature):
    def __init__(self, now: Callable[[], float]) -> None:
        self._now = now

    def veto(self, held: InFlight) -> Outcome | None:
        return _expired(held) if _is_past(held, self._now()) else None

    async def before_settling(self, held: InFlight) -> None:
        """A job that would come back too late ends now."""
        outcome = held.outcome
        assert outcome
        waits = outcome.kind in (Kind.RETRY, Kind.SNOOZE, Kind.WAIT) and not outcome.is_handled
        if not (waits and not outcome.stays and _is_past(held, self._now() + outcome.delay)):
            return
        if outcome.kind is Kind.RETRY:
            reason = f"{outcome.reason.rstrip('.')}. {_NO_RETRY}"
            held.outcome = replace(outcome, kind=Kind.DEAD, delay=0, reason=reason)
        else:
            held.outcome = _expired(held)


def _is_past(held: InFlight, time: float) -> bool:
    expires = held.job.extras.expires if held.job else None
    return bool(expires and time >= expires.timestamp())


def _expired(held: InFlight) -> Outcome:
    """One that has failed is dead-lettered, since someone may have to look into that."""
    has_failed = held.failures if held.in_place else held.attempt > 1
    if not has_failed:
        return EXPIRED
    last = (held.job and held.job.last_error) or "An attempt has failed"
    return dead(SuishaError(f"{last.rstrip('.')}. {_NO_RETRY}"))
