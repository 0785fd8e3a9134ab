"""The top-level commands."""

from typing import Annotated

import typer

from .._telemetry.formats import show_logs
from . import checking, dead, jobs, loading, progress, queues, sending, stopping, web, worker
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
cli.add_typer(dead.cli, name="dead")
for command in (worker.worker, sending.enqueue, sending.send, checking.doctor, checking.infra):
    cli.command()(command)
cli.command()(web.web)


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
    stopping.exit_on_signals()
    draining = loading.load(app, broker)._drain(
        queue or None, concurrency, budget, None, max_messages
    )
    with progress.shown(draining):
        show_logs()
        report = draining.run()
    typer.echo(progress.ending(report))
    stopping.exit_by(draining.horizon.deadline or 0)


@cli.command()
def demo(
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C.")
    ] = None,
) -> None:
    """Watch sample jobs succeed, retry and fail, on the embedded broker, with the dashboard."""
    stopping.exit_on_signals()
    from .demo import run

    run(seconds)
