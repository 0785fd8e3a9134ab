"""The top-level commands."""

import re
from typing import Annotated, Any

import typer
from typer.core import TyperGroup

from .._telemetry.formats import show_logs
from . import loading, progress, sending, stopping, web, worker, working
from .admin import checking, dead, jobs, outbox, queues, schedules, store
from .options import AppArgument, Broker, Concurrency, LogLevel, Pool, Queues


class _Commands(TyperGroup):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        if args and args[0].startswith(("-A", "--app")):
            raise typer.BadParameter(
                "Name the app after the command, as in: suisha worker proj.celery:app", ctx
            )
        return super().parse_args(ctx, args)

    def invoke(self, ctx: Any) -> Any:
        """Run a command, and give a hint if the app was named in the wrong way.

        The commands that run an app take it as an argument, and the others as an option.
        """
        try:
            return super().invoke(ctx)
        except Exception as error:
            words = getattr(error, "message", "") if hasattr(error, "ctx") else ""
            if getattr(error, "option_name", None) == "--app":
                words += f". Write: suisha {ctx.invoked_subcommand} module:name"
            elif found := re.search(r"extra argument.*\(([\w.]+:\w+)\)", words):
                words += f". Write --app {found[1]}"
            else:
                raise
            raise typer.BadParameter(words, param_hint="APP") from None


cli = typer.Typer(
    cls=_Commands,
    help="Typed background jobs and consumers for Amazon SQS.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
cli.add_typer(queues.cli, name="queues")
cli.add_typer(jobs.cli, name="jobs")
cli.add_typer(dead.cli, name="dead")
cli.add_typer(schedules.cli, name="schedules")
cli.add_typer(store.cli, name="store")
cli.add_typer(outbox.cli, name="outbox")
cli.command(cls=worker.Command)(worker.worker)
for command in (sending.enqueue, sending.send, checking.doctor, checking.infra):
    cli.command()(command)
cli.command()(web.web)


@cli.command()
def drain(
    app: AppArgument = None,
    queue: Queues = None,
    concurrency: Concurrency = None,
    budget: Annotated[float, typer.Option(min=0.1, help="Seconds that it may take.")] = 240,
    max_messages: Annotated[
        int | None, typer.Option(min=1, help="Stop after handling this many.")
    ] = None,
    loglevel: LogLevel = None,
    pool: Pool = None,
    broker: Broker = None,
) -> None:
    """Run the app's handlers until the queues are empty or the time is up."""
    stopping.exit_on_signals()
    loaded = loading.load(app, broker)
    names = working.queues_in(queue)
    size = working.configure(loaded, names, concurrency, pool, loglevel)
    draining = loaded._drain(names, size, budget, None, max_messages)
    with progress.shown(draining):
        show_logs()
        report = draining.run()
    typer.echo(progress.ending(report))
    stopping.exit_by(draining.shutdown.deadline or 0)


@cli.command()
def demo(
    seconds: Annotated[
        float | None, typer.Option(min=0, help="Stop after this long, not at Ctrl-C.")
    ] = None,
) -> None:
    """Watch sample jobs succeed, retry and fail, on the embedded broker, with the dashboard."""
    stopping.exit_on_signals()
    from .demo.running import run

    run(seconds)


@cli.command()
def keygen() -> None:
    """Print a new key for SUISHA_ENCRYPT."""
    from .._wire.encryption import new_key

    typer.echo(new_key())
