"""Relays without running any handler, for `suisha outbox relay`."""

import asyncio
import logging
import math

from .._core import io
from .._core.errors import SuishaError
from .._worker.modes import signals
from .._worker.services import Services
from .._worker.shutdown import GRACE, TICK, Shutdown
from .outbox import Outbox

log = logging.getLogger("suisha")


def relay(outbox: Outbox, services: Services, *, once: bool) -> int:
    """Blocks until a signal, or with `once` until no row is ready. Returns how many it sent."""
    shutdown, relays = Shutdown(GRACE), [outbox.relay(each) for each in outbox.sources]

    async def serve() -> None:
        reporting = asyncio.ensure_future(outbox.serve(services, shutdown))
        while not (shutdown.stopping or (once and outbox.busy_at < math.inf)):
            await io.sleep(TICK)
        shutdown.stop()
        reporting.cancel()
        await services.flush()

    log.info("Relaying from %s.", ", ".join(each.name for each in outbox.sources))
    signals.wait(serving := io.submit(serve()), shutdown)
    if serving.done():
        serving.result()
    for found in outbox.status() if once else ():
        if why := found.error or (found.failures and found.failures[0].error):
            raise SuishaError(f"Not every row of {found.database} could be sent. {why}")
    return sum(each.sent for each in relays)
