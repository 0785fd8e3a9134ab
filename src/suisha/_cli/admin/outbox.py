"""`suisha outbox`"""

from typing import Annotated

import typer
from typer import Argument, Option

from ..._telemetry.formats import show_logs
from ..._telemetry.logs import span
from .. import loading, output, stopping
from ..options import AppOption, Broker, Json, Yes

cli = typer.Typer(help="The messages that wait in the app's databases.", no_args_is_help=True)


@cli.command()
def status(json: Json = False, app: AppOption = None, broker: Broker = None) -> None:
    """Show how many rows wait and for how long, and those that could not be sent."""
    found = loading.load(app, broker).admin.outbox()
    if json:
        output.json(found)
    else:
        ages = [None if each.oldest_age is None else span(each.oldest_age) for each in found]
        rows = [[e.database, e.waiting, e.refused, age] for e, age in zip(found, ages, strict=True)]
        output.table(["DATABASE", "WAITING", "REFUSED", "OLDEST"], rows)
    for each in () if json else found:
        if failed := [[f.id, f.queue, f.job, f.attempts, f.error] for f in each.failures]:
            output.line(f"Not sent from {each.database}:")
            output.table(["ROW", "QUEUE", "JOB", "ATTEMPTS", "ERROR"], failed)
        for other, count in each.other_apps.items():
            output.line(f'{each.database} also has {count:,} rows of the app "{other}".')
        if each.error:
            output.line(f"{each.database} cannot be read. {each.error}")
    raise typer.Exit(any(each.error for each in found))


@cli.command()
def relay(
    once: Annotated[bool, Option("--once", help="Stop when no row is ready to send.")] = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Send the rows that their own process did not, until stopped. Every worker does this too."""
    from ..._outbox import standalone

    stopping.exit_on_signals()
    wiring = loading.load(app, broker)._wiring
    show_logs()
    sent = standalone.relay(wiring.outbox("suisha outbox relay"), wiring.services, once=once)
    typer.echo(f"Sent {sent:,}.")


@cli.command()
def drop(
    row: Annotated[int, Argument(min=1, max=2**63 - 1, help="Its id, from `outbox status`.")],
    database: Annotated[str | None, Option(help="Needed if the app has several.")] = None,
    yes: Yes = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Delete a row that SQS refuses, so that the rest of its FIFO group can go."""
    outbox = loading.load(app, broker)._wiring.outbox("suisha outbox drop")
    sources = [each for each in outbox.sources if database in (None, each.name)]
    if len(sources) != 1:
        names = ", ".join(each.name for each in outbox.sources)
        raise typer.BadParameter(f"Give --database, as one of: {names}")
    if not yes:
        typer.confirm(f"Row {row} will never be sent. Delete it?", abort=True)
    if not outbox.ask(sources[0], lambda table: table.drop(row)):
        raise typer.BadParameter(f"This app has no row {row} that SQS has refused.")
    typer.echo(f"Deleted row {row}.")
