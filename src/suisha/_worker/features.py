"""What a job lists in `needs`: a part that acts before the job runs, and as it is settled."""

from collections.abc import Callable

from .inflight import InFlight


class Feature:
    """It lives on the I/O thread. Its methods raise nothing, and act by setting `held.outcome`."""

    async def admit(self, held: InFlight) -> None:
        """Is called before the message waits for a slot. With an outcome, it does not run."""

    async def before_settling(self, held: InFlight) -> None:
        """Makes the writes and sends that must come before the message is deleted."""

    async def after_settling(self, held: InFlight, is_moved: bool) -> None:
        """The outcome has been carried out and reported. If `is_moved`, the delete comes next."""


Features = Callable[[str], Feature | None]
"""Returns the feature of that name, or None if this process lacks it."""


def no_features(_name: str) -> None:
    return None
