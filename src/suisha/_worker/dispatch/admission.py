"""The checks between a run's getting a slot and its handler's start. They run on the handler's own
thread or task, because decoding and key functions are the user's code."""

from collections.abc import Callable, Container, Mapping, Sequence
from typing import TYPE_CHECKING

from msgspec import Struct
from msgspec.structs import replace

from ..._core import outcomes
from ..._core.errors import ArgumentError, UnknownArgument
from ..._core.outcomes import CANCELLED, DONE, HAND_BACK, SUPERSEDED, Outcome, Verdict
from ..call import Call, Foreign, Input, Result
from ..execution import decoding
from ..inflight import InFlight
from ..queue.router import unknown
from ..shutdown import Shutdown
from .circuits import Circuit
from .slots import Run

if TYPE_CHECKING:
    from .permits import Permits

_SHORTEST_CLAIM, _LONGEST_CLAIM = 3, 60


class Prepared(Struct, frozen=True):
    call: Call
    refusal: Verdict | None = None
    """The reason that the call is not to be made, if there is one."""
    left_out: Sequence[tuple[InFlight, Verdict]] = ()
    """The messages of a batch that were cancelled, or could not be decoded."""
    permits: "Permits | None" = None
    """What the store must grant first."""


class Admission:
    """None of its methods raises. Whatever user code raises becomes the call's refusal."""

    def __init__(
        self,
        shutdown: Shutdown,
        cancelled: Container[str],
        superseded: Container[str],
        circuits: Mapping[str, Circuit],
        now: Callable[[], float],
    ) -> None:
        self._circuits = circuits
        self._shutdown = shutdown
        self._cancelled = cancelled
        self._superseded = superseded
        self._now = now

    def prepare(self, run: Run) -> Prepared:
        """Decodes the run's messages, and works out which permits it needs."""
        try:
            if self._must_hand_back(run):
                return _refused(run, HAND_BACK)
            is_controlled = run.handler.breaker or run.messages[0].features
            if is_controlled and (obstacle := self._obstacle(run)):
                return _refused(run, obstacle)
            prepared = self._decode_batch(run) if run.handler.consuming else self._decode_job(run)
        except BaseException as error:
            return _refused(run, error)
        if prepared.refusal is not None:
            return prepared
        if run.handler.guard:
            return self._with_permits(run, prepared)
        return self._counted(run, prepared) if self._shutdown.quota or is_controlled else prepared

    def grant(self, run: Run, prepared: Prepared, done: Sequence[int]) -> Prepared:
        """The store has granted the permits. `done` has the claims whose work is finished."""
        assert prepared.permits
        if self._must_hand_back(run):
            return replace(prepared, refusal=HAND_BACK)
        if obstacle := self._obstacle(run):
            return replace(prepared, refusal=obstacle)
        return self._counted(run, replace(prepared, call=prepared.permits.call_without(done)))

    def ended(self, run: Run, result: Result | None) -> None:
        """Tells the handler's breaker. With no result, the handler was not called."""
        assert run.handler.breaker
        self._circuits[run.handler.breaker.name].end(run, result.ending if result else None)

    def is_superseded(self, held: InFlight) -> bool:
        """Whether a retry by hand has replaced this copy of its job."""
        return bool(self._superseded) and held.copy_key() in self._superseded

    def _must_hand_back(self, run: Run) -> bool:
        if not self._shutdown.admits(run.handler):
            return True
        for held in run.messages:  # noqa: SIM110 - a generator would cost every job time
            if held.lost:  # Another worker may have it, and have gone further in its group.
                return True
        return False

    def _obstacle(self, run: Run) -> Outcome | None:
        held, breaker = run.messages[0], run.handler.breaker
        vetoes = (feature.veto(held) for feature in held.features)
        return next(filter(None, vetoes), None) or (
            self._circuits[breaker.name].refusal() if breaker else None
        )

    def _counted(self, run: Run, prepared: Prepared) -> Prepared:
        """The last step, which counts the start against a breaker and a quota."""
        breaker = run.handler.breaker
        if breaker and (refusal := self._circuits[breaker.name].start(run)):
            return replace(prepared, refusal=refusal)
        quota, call = self._shutdown.quota, prepared.call
        # A run in a child process counts toward that child's quota instead.
        if quota and not call.handler.home and not quota.take(len(call.inputs)):
            return replace(prepared, refusal=HAND_BACK)
        return prepared

    def _decode_job(self, run: Run) -> Prepared:
        [held] = run.messages
        is_cancelled = bool(self._cancelled) and held.id in self._cancelled
        if is_cancelled and not run.handler.executor:
            return _refused(run, CANCELLED)
        if self._superseded and self.is_superseded(held):
            return _refused(run, SUPERSEDED)
        if run.handler.executor:
            foreign = Foreign(run.share.delete_early, is_cancelled)
            return Prepared(Call(run.handler, (Input(held),), (), foreign))
        try:
            return Prepared(decoding.job_call(run.handler, held))
        except UnknownArgument as error:
            return _refused(run, unknown(held, error, self._now()))
        except ArgumentError as error:
            return _refused(run, outcomes.dead(error))

    def _decode_batch(self, run: Run) -> Prepared:
        """One behind an unreadable message of its FIFO group gets no outcome, and starts again."""
        inputs, stopped = [], set()
        left_out: list[tuple[InFlight, Verdict]] = []
        for held in run.messages:
            if held.fifo_group in stopped:
                continue
            if held.id in self._cancelled:
                left_out.append((held, CANCELLED))
            elif type(records := decoding.records_of(held)) is list:
                inputs.append(Input(held, records))
            else:
                left_out.append((held, records))  # type: ignore[arg-type]
                stopped |= {held.fifo_group} - {None}
        if not inputs:
            return Prepared(Call(run.handler, ()), DONE, left_out)
        return Prepared(decoding.consumer_call(run.handler, inputs), None, left_out)

    def _with_permits(self, run: Run, prepared: Prepared) -> Prepared:
        from .permits import Permits

        assert run.handler.guard
        # A killed worker's claims should lapse at about the time that its messages come back.
        life = min(max(run.share.lease, _SHORTEST_CLAIM), _LONGEST_CLAIM)
        try:
            permits = Permits(run.handler.guard, prepared.call, life)
        except BaseException as error:
            return replace(prepared, refusal=error)
        return replace(prepared, permits=permits) if permits.needs else self._counted(run, prepared)


def _refused(run: Run, reason: Verdict) -> Prepared:
    return Prepared(Call(run.handler, list(map(Input, run.messages))), reason)
