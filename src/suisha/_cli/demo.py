"""A small shop's jobs, run for real on an embedded broker in a temporary folder."""

import asyncio
import itertools
import logging
import tempfile
import threading
import time
from collections import Counter
from collections.abc import AsyncIterator

from rich.console import Console
from rich.text import Text

from .._app.app import App
from .._core import io
from .._core.retry import Retry
from .._telemetry.events import Event, EventName
from .._worker.context import current

_LOOKS: dict[EventName, tuple[str, str]] = {
    "success": ("succeeded", "green"),
    "retrying": ("will be retried", "yellow"),
    "failed": ("dead-lettered", "bold red"),
}


def run(seconds: float | None) -> None:
    console, counts = Console(highlight=False), Counter[str]()
    logger = logging.getLogger("suisha")
    logger.addHandler(logging.NullHandler())  # The hook below tells the story.

    def show(event: Event) -> None:
        counts[event.status] += 1
        words, style = _LOOKS[event.status]
        console.print(
            Text.assemble(
                (f"{time.strftime('%H:%M:%S')}  ", "dim"),
                f"{event.name:<14}attempt {event.attempt}  ",
                (f"{words:<17}", style),
                (
                    repr(event.error) if event.error else f"{(event.duration or 0) * 1000:.0f} ms",
                    "dim",
                ),
            ),
            soft_wrap=True,
        )

    with tempfile.TemporaryDirectory(prefix="suisha-demo-") as folder:
        app = _shop(folder)
        for status in _LOOKS:
            app.on(status)(show)
        until = "Ctrl-C" if seconds is None else f"{seconds:g} s have passed"
        console.print(f"A shop's jobs, on the embedded broker, until {until}.\n")
        worker = app.worker(grace=5)
        if seconds is not None:
            timer = threading.Timer(seconds, worker.stop)
            timer.daemon = True
            timer.start()
        worker.run()
        dead = io.wait(io.submit(app._wiring.runtime.get().services.broker.depth("default-dead")))
        app.close()
    console.print(
        f"\nSummary: {counts['success']} succeeded, {counts['retrying']} retried, "
        f'{counts["failed"]} dead-lettered. "default-dead" holds {dead.ready}.',
        soft_wrap=True,
    )


def _shop(folder: str) -> App:
    app = App(
        broker=f"local:{folder}",
        queue_prefix="",
        queue_urls={},
        large_payloads="",
        store=f"local:{folder}",
    )

    @app.job
    async def send_receipt(order: int) -> None:
        await asyncio.sleep(0.02 + order % 5 * 0.02)

    @app.job(retry=Retry(delay=1))
    def charge_card(order: int) -> None:
        time.sleep(0.05)
        if order % 8 == 2 and current().attempt == 1:
            raise ConnectionError("the payment gateway hung up")
        send_receipt.enqueue(order)

    @app.job(retry=Retry(attempts=2, delay=1))
    def print_label(postcode: str) -> None:
        if not postcode.isdigit():
            raise ValueError(f"{postcode} is not a postcode")

    async def take_orders() -> None:
        for order in itertools.count(1):
            await charge_card.aenqueue(order)
            await print_label.aenqueue("soon" if order % 16 == 1 else f"{10000 + order}")
            await asyncio.sleep(0.7)

    @app.lifespan
    async def open_shop() -> AsyncIterator[None]:
        orders = asyncio.create_task(take_orders())
        yield
        orders.cancel()

    return app
