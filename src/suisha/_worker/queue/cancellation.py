"""Keeps a worker from dropping a retry by hand because of a cancellation that has been lifted."""

from ..._core.errors import StoreError
from ..._core.outage import chance
from ..._core.outcomes import CANCELLED, Kind, Outcome, during_outage
from ..._stores.broadcasts import CANCEL, UNTIL_WORKERS_HAVE_HEARD
from ..._stores.storage import Storage
from ..features import Feature
from ..inflight import InFlight

_NOT_HEARD = Outcome(Kind.WAIT, UNTIL_WORKERS_HAVE_HEARD)


class ConfirmedCancellation(Feature):
    """A worker's copy of the cancellations is out of date after a freeze or an outage. So before a
    job that has been sent again is dropped, the store is asked, and the job waits if it is down."""

    def __init__(self, storage: Storage) -> None:
        self._storage = storage

    async def admit(self, held: InFlight) -> None:
        """Another library's task gets this far, since its executor is to hear of it."""
        held.outcome = await self._doubt(held)

    async def before_settling(self, held: InFlight) -> None:
        if held.outcome is CANCELLED:
            held.outcome = await self._doubt(held) or CANCELLED

    async def _doubt(self, held: InFlight) -> Outcome | None:
        entry = CANCEL + held.id
        try:
            [stands] = await self._storage.coordination.ask(lambda store: store.posted([entry]))
        except StoreError:
            return during_outage(chance())
        return None if stands else _NOT_HEARD
