"""`suisha demo`: the shop's jobs, run for real on an embedded broker in a temporary folder."""

import contextlib
import logging
import tempfile
import threading
import time
from collections import Counter

from rich.console import Console
from rich.text import Text

from ..._app.app import App
from ..._core.errors import ConfigError
from ..._core.extras import MissingExtra
from ..._telemetry.events import Event, EventName
from .. import web
from . import troubles
from .shop import shop

_REMIND_EVERY = 30
"""The link is printed again after this many lines, so that it stays in sight."""
_LOOKS: dict[EventName, tuple[str, str]] = {
    "success": ("succeeded", "green"),
    "retrying": ("will be retried", "yellow"),
    "failed": ("dead-lettered", "bold red"),
}


def run(seconds: float | None) -> None:
    console, counts = Console(highlight=False), Counter[str]()
    logger = logging.getLogger("suisha")
    logger.addHandler(logging.NullHandler())  # The hook below prints each event instead.

    def show(event: Event) -> None:
        counts[event.status] += 1
        words, style = _LOOKS[event.status]
        console.print(
            Text.assemble(
                (f"{time.strftime('%H:%M:%S')}  ", "dim"),
                f"{event.name:<17}attempt {event.attempt}  ",
                (f"{words:<17}", style),
                (
                    repr(event.error) if event.error else f"{(event.duration or 0) * 1000:.0f} ms",
                    "dim",
                ),
            ),
            soft_wrap=True,
        )
        if not counts.total() % _REMIND_EVERY:
            console.print(invitation, soft_wrap=True)

    with contextlib.ExitStack() as stack:
        folder = stack.enter_context(tempfile.TemporaryDirectory(prefix="suisha-demo-"))
        app = shop(folder)
        stack.callback(app.close)
        troubles.add(app)
        stack.enter_context(troubles.doomed_worker(app, folder))
        for status in _LOOKS:
            app.on(status)(show)
        until = "Ctrl-C" if seconds is None else f"{seconds:g} s have passed"
        console.print(f"A shop's jobs, on the embedded broker, until {until}.")
        invitation = Text(_dashboard(app, stack), "bold")
        console.print(invitation, soft_wrap=True)
        worker = app.worker(grace=5)
        if seconds is not None:
            timer = threading.Timer(seconds, worker.stop)
            timer.daemon = True
            timer.start()
        worker.run()
        dead = sum(queue.dead or 0 for queue in app.admin.queues())
    console.print(
        f"\nSummary: {counts['success']} succeeded, {counts['retrying']} retried, "
        f"{counts['failed']} dead-lettered. The dead-letter queues hold {dead}.",
        soft_wrap=True,
    )


def _dashboard(app: App, stack: contextlib.ExitStack) -> str:
    try:
        listener = web.listen("127.0.0.1", web.PORT)
    except ConfigError:
        listener = web.listen("127.0.0.1", 0)
    try:
        return f"The dashboard is at {stack.enter_context(web.serving(app, listener, None, False))}"
    except MissingExtra as error:
        return str(error)
