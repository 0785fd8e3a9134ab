"""The top-level commands."""

import os
import signal
import sys
import threading
import time
from typing import Annotated

import typer

from .._telemetry.logs import show_logs
from . import jobs, loading, queues
from .options import AppArgument, Broker, Concurrency, Queues

cli = typer.Typer(
    help="Typed background jobs and consumers for Amazon SQS.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
cli.add_typer(queues.cli, name="queues")
cli.add_typer(jobs.cli, name="jobs")


@cli.command()
def worker(
    app: AppArgument = None,
    queue: Queues = None,
    concurrency: Concurrency = 10,
    grace: Annotated[float, typer.Option(min=0, help="Seconds that a shutdown may take.")] = 25,
    broker: Broker = None,
) -> None:
    """Run the app's handlers until stopped."""
    _stop_cleanly_on_signals()
    loaded = loading.load(app, broker)
    show_logs()
    running = loaded.worker(queues=queue or None, concurrency=concurrency, grace=grace)
    running.run()
    _exit_by(running._horizon.deadline or 0)


@cli.command()
def drain(
    app: AppArgument = None,
    queue: Queues = None,
    concurrency: Concurrency = 10,
    budget: Annotated[float, typer.Option(min=0.1, help="Seconds that it may take.")] = 240,
    max_messages: Annotated[
        int | None, typer.Option(min=1, help="Stop after handling this many.")
    ] = None,
    broker: Broker = None,
) -> None:
    """Run the app's handlers until the queues are empty or the time is up."""
    _stop_cleanly_on_signals()
    from . import progress

    draining = loading.load(app, broker)._drain(
        queue or None, concurrency, budget, None, max_messages
    )
    with progress.shown(draining):
        show_logs()
        report = draining.run()
    typer.echo(progress.ending(report))
    _exit_by(draining.horizon.deadline or 0)


@cli.command()
def demo(
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C.")
    ] = None,
) -> None:
    """Watch sample jobs succeed, retry and fail, on the embedded broker."""
    _stop_cleanly_on_signals()
    from .demo import run

    run(seconds)


def _stop_cleanly_on_signals() -> None:
    """Until a worker takes the signals over, there is nothing to finish."""
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, lambda *_: sys.exit(0))


def _exit_by(deadline: float) -> None:
    """Python waits at exit for any thread that a handler started, which could be for ever."""
    sys.stdout.flush()
    timer = threading.Timer(max(deadline - time.monotonic(), 1), os._exit, [0])
    timer.daemon = True
    timer.start()
