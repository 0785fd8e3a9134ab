"""Finds the handler for a message, or the reason that none is to run now."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING

from ..._core import outcomes
from ..._core.checks import did_you_mean
from ..._core.errors import ArgumentError, SuishaError
from ..._core.outcomes import NEWER, Kind, Outcome
from ..._core.specs import HandlerSpec, Plan, QueueSpec
from ..._core.sqs import TIME_SLACK
from ..._telemetry.logs import one_line
from ..._wire import attributes, envelope
from ..._wire.envelope import ENCRYPTED, Envelope
from ..features import CANCELLATION, Features, in_order
from ..inflight import InFlight
from . import attempts

if TYPE_CHECKING:
    from ..._wire.encryption import Keyring


class Router:
    """Sets a message's `handler`, and its `outcome` if that is not to run. It runs no user code."""

    def __init__(
        self,
        queue: QueueSpec,
        plan: Plan,
        cancelled: Container[str],
        superseded: Container[str],
        features: Features,
        keyring: "Keyring | None",
        now: Callable[[], float],
        *,
        gives_up: bool,
    ) -> None:
        """With `gives_up`, it dead-letters a message that seems to kill its workers."""
        self._jobs = plan.by_any_name()
        self._features = features
        self._keyring = keyring
        self._now = now
        self._gives_up = gives_up
        self._superseded = superseded
        self._cancelled = cancelled
        self._retry = plan.retry
        self._has_handlers = bool(plan.handlers_on(queue.name))
        self._read_foreign = queue.read_foreign
        self._consumers = [each for each in plan.consumers if each.queue == queue.name]
        self._looked_at = [n for c in self._consumers if c.consuming for n in c.consuming.when]
        self.has_consumers = bool(self._consumers)

    def is_cancelled(self, held: InFlight) -> bool:
        return held.id in self._cancelled

    def route(self, held: InFlight) -> None:
        if self._consumers:
            self._to_consumer(held)
        else:
            self._to_job(held)
        if self._cancelled and held.id in self._cancelled:
            self._cancel(held)
        if held.in_place:
            attempts.number(held, held.handler.retry if held.handler else self._retry)
        is_repeated = held.delivery.receive_count > outcomes.SUSPECT_AFTER
        if is_repeated and held.handler and not held.outcome:
            self._screen(held, held.handler, held.receives)

    def _cancel(self, held: InFlight) -> None:
        # Another library's executor must hear of it, to tell whatever waits for the task.
        held.outcome = None if held.handler and held.handler.executor else outcomes.CANCELLED
        if held.job and held.job.extras.generation and (check := self._features(CANCELLATION)):
            held.features = [check, *held.features]

    def _to_consumer(self, held: InFlight) -> None:
        if not self._looked_at:
            held.handler = self._consumers[0]
            return
        values = attributes.decode(held.open().attributes)
        held.handler = consumer_for(values, self._consumers)
        if not held.handler:
            looked_at = {name: values.get(name) for name in self._looked_at}
            held.outcome = outcomes.dead(SuishaError(f"No consumer takes attributes {looked_at}."))

    def _to_job(self, held: InFlight) -> None:
        try:
            foreign = self._read_foreign and self._read_foreign(held.open().body)
            job = held.job = foreign or _job_in(held)
        except ArgumentError as error:
            hint = "" if self._has_handlers else " If the queue has a consumer, is it imported?"
            hint = " Nor is it a readable task." if self._read_foreign else hint
            held.outcome = outcomes.dead(ArgumentError(f"{error}{hint}"))
            return
        held.attempt, held.is_last_attempt = (job.retry_count or 0) + 1, None
        handler = self._jobs.get(job.type)
        held.handler = handler if handler and job.is_foreign == bool(handler.executor) else None
        if self._superseded and held.copy_key() in self._superseded:
            held.outcome = outcomes.SUPERSEDED
        elif (job.suisha or (handler and handler.needs)) and (outcome := self._not_yet(held, job)):
            held.outcome = outcome
        elif held.handler is None:
            held.outcome = unknown(held, self._no_handler(job), self._now())

    def _no_handler(self, job: Envelope) -> str:
        alike = [name for name, each in self._jobs.items() if job.is_foreign == bool(each.executor)]
        kind, where = ("task", "imported") if job.is_foreign else ("job", "in App(imports=...)")
        hint = did_you_mean(job.type, alike) or f" Is its module {where}?"
        return f'No {kind} "{job.type[:100]}".{hint}'

    def _not_yet(self, held: InFlight, job: Envelope) -> Outcome | None:
        extras, now = job.extras, self._now()
        if extras.v > envelope.WITH_NEEDS:
            return unknown(held, f"The job has format {extras.v}, which needs {NEWER}.", now)
        if extras.sealed and (outcome := self._decrypt(held, job, now)):
            return outcome
        if needs := {*extras.needs, *(held.handler.needs if held.handler else ())} - {ENCRYPTED}:
            features = {name: self._features(name) for name in in_order(needs)}
            if lacking := [name for name, feature in features.items() if not feature]:
                what = one_line(lacking[0], 100)
                return unknown(held, f'The job needs "{what}": a store, or {NEWER}.', now)
            held.features = list(features.values())
        if extras.due and (wait := extras.due.timestamp() - now) > TIME_SLACK:
            return Outcome(Kind.EARLY, wait)
        return None

    def _decrypt(self, held: InFlight, job: Envelope, now: float) -> Outcome | None:
        from ..._wire.encryption import Keyring, UnknownKey

        try:
            held.job = (self._keyring or Keyring()).open(job)
        except (UnknownKey, ArgumentError) as error:
            held.handler = None  # Or its record would show it as having no arguments.
            return unknown(held, error, now) if type(error) is UnknownKey else outcomes.dead(error)
        return None

    def _screen(self, held: InFlight, handler: HandlerSpec, receives: int) -> None:
        """Marks a message as a suspect, or gives up on it, if it is received again and again and
        never settled. It may be killing its workers."""
        excess = receives - handler.retry.attempts
        held.suspect = excess > outcomes.SUSPECT_AFTER
        # Another library's worker may have held a delayed task through many visibility timeouts.
        was_held = held.job and held.job.is_foreign and held.job.extras.due
        if excess >= outcomes.GIVE_UP_AT and self._gives_up and not was_held:
            held.outcome = outcomes.dead(
                SuishaError(f"Received {receives} times and never settled: it may kill its worker.")
            )


def consumer_for(values: Mapping[str, object], among: Sequence[HandlerSpec]) -> HandlerSpec | None:
    """Returns the first whose `when` fits those attributes, or else the one that has no `when`."""
    general = None
    for handler in among:
        if not (when := handler.consuming and handler.consuming.when):
            general = general or handler
        elif all(values.get(name) in wanted for name, wanted in when.items()):
            return handler
    return general


def unknown(held: InFlight, cause: str | BaseException, now: float) -> Outcome:
    error = SuishaError(cause) if isinstance(cause, str) else cause
    if held.job is None or held.in_place:
        return outcomes.after_unknown_in_place(error, held.receives)
    since = held.job.extras.waiting_since
    return outcomes.after_unknown(error, now - since.timestamp() if since else 0)


def _job_in(held: InFlight) -> Envelope:
    """Reads the job. Few jobs come by way of SNS, so its envelope is looked for only if the body is
    not a job."""
    if held.content is None:
        try:
            return envelope.read(held.delivery.body)
        except ArgumentError:
            if not held.open().wrapped:
                raise
    return envelope.read(held.open().body)
