"""What a job lists in `needs`: a part that acts before the job runs, and as it is settled."""

from collections.abc import Callable, Collection

from .._core.outcomes import Outcome
from .._wire.envelope import CHILD, COALESCED, EXPIRES, WORKFLOW
from .inflight import InFlight

CANCELLATION = "cancellation"
"""No job lists this one. The router adds it."""
_ORDER = (EXPIRES, COALESCED, WORKFLOW, CHILD)
"""Each may change the outcome on which the next acts."""


class Feature:
    """It lives on the I/O thread. Its methods raise nothing, and act by setting `held.outcome`."""

    async def admit(self, held: InFlight) -> None:
        """Is called before the message waits for a slot. With an outcome, it does not run."""

    def veto(self, held: InFlight) -> Outcome | None:
        """Unlike the others, it is called on the handler's side, just before the run starts."""
        return None

    async def before_settling(self, held: InFlight) -> None:
        """Makes the writes and sends that must come before the message is deleted."""

    async def after_settling(self, held: InFlight, is_moved: bool) -> None:
        """The outcome has been carried out and reported. If `is_moved`, the delete comes next."""


Features = Callable[[str], Feature | None]
"""Returns the feature of that name, or None if this process lacks it."""


def in_order(needs: Collection[str]) -> list[str]:
    return [name for name in _ORDER if name in needs] + sorted(set(needs) - set(_ORDER))


def no_features(_name: str) -> None:
    return None
