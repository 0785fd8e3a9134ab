"""`suisha schedules ...`"""

import shlex
from typing import Annotated

import typer

from ..._core.errors import SuishaError
from ..._telemetry.logs import span
from .. import loading, output
from ..options import AppOption, Broker, Json

cli = typer.Typer(
    help="See, pause and run schedules. Needs a store.", no_args_is_help=True, rich_markup_mode=None
)


@cli.command("list")
def list_schedules(
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 100,
    after: Annotated[str | None, typer.Option(metavar="NAME", help="For the next page.")] = None,
    json: Json = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """List the schedules that jobs declare, and then those that were made at run time."""
    admin = loading.load(app, broker, optional=True).admin
    stored = admin.stored_schedules(after=after, limit=limit)
    found = stored if after else admin.schedules() + stored
    if json:
        return output.json(found)
    rows = [
        [
            each.name,
            each.job,
            f"every {span(each.every.total_seconds())}"
            if each.every
            else f"{each.cron} {each.timezone}",
            each.last_at,
            "paused" if each.paused else each.next_at,
        ]
        for each in found
    ]
    output.table(["NAME", "JOB", "WHEN", "LAST", "NEXT"], rows)
    if len(stored) == limit:
        output.line(f"For more, add: --after {shlex.quote(stored[-1].name)}")
    return None


@cli.command()
def pause(name: str, app: AppOption = None, broker: Broker = None) -> None:
    """Skip a schedule's ticks until it is resumed."""
    loading.load(app, broker, optional=True).admin.pause_schedule(name)
    output.line(f"{name} is paused.")


@cli.command()
def resume(name: str, app: AppOption = None, broker: Broker = None) -> None:
    """Let a paused schedule go on from its next tick."""
    loading.load(app, broker, optional=True).admin.resume_schedule(name)
    output.line(f"{name} is resumed.")


@cli.command()
def run(name: str, app: AppOption = None, broker: Broker = None) -> None:
    """Enqueue a schedule's job now, and print its id."""
    output.line(loading.load(app, broker, optional=True).admin.run_schedule(name))


@cli.command()
def remove(name: str, app: AppOption = None, broker: Broker = None) -> None:
    """Remove a schedule that was made at run time."""
    if not loading.load(app, broker, optional=True).admin.unschedule(name):
        raise SuishaError(f'There is no schedule "{name}".')
    output.line(f"{name} is removed.")
