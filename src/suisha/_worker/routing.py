"""The first look at a message: which handler takes it, or why none is to run now."""

from .._core import outcomes
from .._core.checks import did_you_mean
from .._core.clock import Clock
from .._core.errors import ArgumentError, SuishaError
from .._core.outcomes import Kind, Outcome
from .._core.specs import HandlerSpec, Plan
from .._core.sqs import TIME_SLACK
from .._wire import envelope
from .._wire.envelope import Envelope
from .held import Held


class Router:
    """Sets a message's `handler`, and its `outcome` if that is not to run. It runs no user code."""

    def __init__(self, plan: Plan, clock: Clock, *, can_dead_letter: bool) -> None:
        self._jobs = plan.jobs
        self._now = clock.now
        self._can_dead_letter = can_dead_letter

    def route(self, held: Held) -> None:
        try:
            job = held.job = envelope.read(held.delivery.body)
        except ArgumentError as error:
            held.outcome = outcomes.dead(error)
            return
        held.attempt = (job.retry_count or 0) + 1
        held.handler = self._jobs.get(job.type)
        if job.suisha and (outcome := self._not_yet(job)):
            held.outcome = outcome
        elif held.handler is None:
            hint = did_you_mean(job.type, self._jobs)
            held.outcome = unknown(job, f'No job "{job.type[:100]}".{hint}', self._now())
        elif held.delivery.receive_count > outcomes.SUSPECT_AFTER:
            self._screen(held, held.handler)

    def _not_yet(self, job: Envelope) -> Outcome | None:
        extras, now = job.extras, self._now()
        if extras.v > envelope.VERSION:
            return unknown(job, f"The job has format {extras.v}, which needs a newer Suisha.", now)
        if extras.due and (wait := extras.due.timestamp() - now) > TIME_SLACK:
            return Outcome(Kind.EARLY, wait)
        return None

    def _screen(self, held: Held, handler: HandlerSpec) -> None:
        """A message that is received again and again, and never settled, may be killing workers."""
        receives = held.delivery.receive_count
        excess = receives - handler.retry.attempts
        held.suspect = excess > outcomes.SUSPECT_AFTER
        if excess >= outcomes.GIVE_UP_AT and self._can_dead_letter:
            held.outcome = outcomes.dead(
                SuishaError(f"Received {receives} times and never settled: it may kill its worker.")
            )


def unknown(job: Envelope, cause: str | BaseException, now: float) -> Outcome:
    since = job.extras.waiting_since
    error = SuishaError(cause) if isinstance(cause, str) else cause
    return outcomes.after_unknown(error, now - since.timestamp() if since else 0)
