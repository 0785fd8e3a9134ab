"""Sends wake-ups. The workflow is in the index before this is called, so one that fails is late,
and not lost."""

import contextlib

from .._core.errors import BrokerError, StoreError
from .._stores.workflows import Change, Header, Query
from . import decisions, messages
from .ports import Ports
from .state import MESSAGE, State, state_in


async def send(ports: Ports, id: str, state: State, delay: int = 0) -> BrokerError | None:
    page = await ports.read(Query(id, MESSAGE, key=str(state.generation)))
    if not page.values:  # It has expired.
        return None
    return await ports.send(state.queue, messages.wake(page.values[0], state.tenant, delay))


async def wake_if_owed(ports: Ports, id: str, header: Header | None) -> BrokerError | None:
    """A run that has the lease needs none: it cannot suspend without seeing what has arrived."""
    state = state_in(header)
    if not (header and state and decisions.is_owed(header, state, ports.now())):
        return None
    if error := await send(ports, id, state):
        return error
    with contextlib.suppress(StoreError):  # A sweep then sends one more, which is dropped.
        due = decisions.next_reminder(header.sweeps, ports.now())
        await ports.change(Change(id, header.fence, header.arrivals, due=due))
    return None
