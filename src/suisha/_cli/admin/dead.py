"""`suisha dead ...`"""

import contextlib
import logging
import re
import shlex
import sys
import tempfile
import time
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import msgspec
import typer
from msgspec.structs import asdict
from typer import Argument, Option

from ..._admin.dead_letters import letters
from ..._admin.dead_letters.actions import DeadLetters, DeadTally
from ..._admin.dead_letters.letters import DeadLetter, DeadListing, Where
from ..._core import io
from ..._core.checks import did_you_mean
from ..._core.errors import ConfigError, SuishaError
from ..._telemetry.formats import show_logs
from .. import loading, output, progress, stopping
from ..options import AppOption, Broker, Json, Yes

if TYPE_CHECKING:
    from ..._admin.dead_letters.watch import Watch

log = logging.getLogger("suisha")
cli = typer.Typer(
    help="List, redrive and delete dead letters.", no_args_is_help=True, rich_markup_mode=None
)

Queue = Annotated[str, Argument(help="The queue that the messages came from.")]
Job = Annotated[str | None, Option(metavar="NAME", help="Only this job.")]
Error = Annotated[str | None, Option(metavar="TEXT", help="Only errors that contain this.")]
Kind = Annotated[str | None, Option("--kind", metavar="KIND", help="Only this group of the list.")]
Ids = Annotated[list[str] | None, Option("--id", metavar="ID", help="May be repeated.")]
Age = Annotated[str | None, Option(metavar="AGE", help="Such as 90s, 30m, 12h or 2d.")]
DryRun = Annotated[bool, Option("--dry-run", help="Only count them.")]


@cli.command("list")
def list_letters(
    queue: Queue,
    job: Job = None,
    error: Error = None,
    ids: Ids = None,
    older_than: Age = None,
    newer_than: Age = None,
    kind: Kind = None,
    limit: Annotated[int, Option(min=1, max=100_000, help="How many to look at.")] = 1000,
    each: Annotated[bool, Option("--each", help="A line for each, not for each error.")] = False,
    json: Json = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Show dead letters, grouped by job and error. They stay where they are."""
    dead, where = _dead(queue, app, broker), _where(job, error, ids, older_than, newer_than, kind)
    if json:
        _list_as_json(dead, limit, where)
        return
    with progress.of_scan(dead):
        listing = io.run(dead._list(limit, dead._filter(where), letters.in_brief))
    has_tasks = any(letter.arguments for letter in listing.letters)
    last = ["ERROR", "ARGUMENTS"][: 1 + has_tasks]
    if each and listing.letters:
        rows = [
            [d.id, d.name or d.consumer, d.sent_at, d.error, *[d.arguments] * has_tasks]
            for d in listing.letters
        ]
        output.table(["ID", "JOB", "TIME", *last], rows)
    elif listing.letters:
        groups = [
            [g.count, g.name or g.newest.consumer, g.newest.sent_at, g.newest.id, g.kind, g.error]
            + [g.newest.arguments] * has_tasks
            for g in listing.groups
        ]
        output.table(["COUNT", "JOB", "NEWEST", "ITS ID", "KIND", *last], groups)
    typer.echo(f"{len(listing.letters):,} of {listing.seen:,} match.{_caveat(listing, 'Left out')}")


@cli.command()
def export(
    queue: Queue,
    job: Job = None,
    error: Error = None,
    ids: Ids = None,
    older_than: Age = None,
    newer_than: Age = None,
    kind: Kind = None,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Print dead letters whole, as JSON Lines. They stay where they are."""
    dead, where = _dead(queue, app, broker), _where(job, error, ids, older_than, newer_than, kind)
    out = sys.stdout.buffer
    # A progress line would be drawn in among the letters.
    with contextlib.nullcontext() if out.isatty() else progress.of_scan(dead):
        tally = dead._export_to(lambda line: out.write(f"{line}\n".encode()), where)
    sys.stdout.flush()
    typer.echo(f"Exported {tally.count:,}.{_caveat(tally, 'Left out')}", err=True)


@cli.command("import")
def import_letters(
    queue: Queue,
    source: Annotated[str, Option("--from", metavar="FILE", help="- is standard input.")] = "-",
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Add exported lines to the dead-letter queue, for redrive to send on."""
    typer.echo(f"Imported {_dead(queue, app, broker).restore(loading.lines(source)):,}.")


@cli.command()
def redrive(
    queue: Queue,
    job: Job = None,
    error: Error = None,
    ids: Ids = None,
    older_than: Age = None,
    newer_than: Age = None,
    kind: Kind = None,
    rate: Annotated[float | None, Option(min=0.01, help="Messages a second, at most.")] = None,
    dry_run: DryRun = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Send dead letters back to their queue, with their attempts reset."""
    dead, where = _dead(queue, app, broker), _where(job, error, ids, older_than, newer_than, kind)
    with progress.of_scan(dead):
        tally = dead.redrive(rate=rate, dry_run=dry_run, **where)
    typer.echo(_would("redrive", tally) if dry_run else _did("Redrove", tally))


@cli.command()
def delete(
    queue: Queue,
    job: Job = None,
    error: Error = None,
    ids: Ids = None,
    older_than: Age = None,
    newer_than: Age = None,
    kind: Kind = None,
    dry_run: DryRun = False,
    yes: Yes = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Delete dead letters for good."""
    dead, where = _dead(queue, app, broker), _where(job, error, ids, older_than, newer_than, kind)
    if not (yes or dry_run):
        which = "ALL" if all(value is None for value in where.values()) else "the matching"
        typer.confirm(f"Delete {which} dead letters of {queue}, for good?", abort=True)
    with progress.of_scan(dead):
        tally = dead.delete(dry_run=dry_run, **where)
    typer.echo(_would("delete", tally) if dry_run else _did("Deleted", tally))


@cli.command()
def watch(
    queue: Queue,
    notify: Annotated[
        list[str],
        Option(metavar="URL", envvar="SUISHA_NOTIFY", help="An Apprise URL. May be repeated."),
    ],
    once: Annotated[bool, Option("--once", help="Check once, as for a schedule.")] = False,
    state: Annotated[
        Path | None, Option(metavar="FILE", help="Remember here, not in the store.")
    ] = None,
    every: Annotated[float, Option(min=0.1, help="Seconds between checks.")] = 60,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Send a digest of new dead letters to Slack, e-mail or a webhook."""
    stopping.exit_on_signals()
    from ..._admin.dead_letters.digest import Notifier
    from ..._admin.dead_letters.watch import FileMemory, StoreMemory, Watch

    loaded = loading.load(app, broker, optional=True)
    show_logs()
    if not (state or loaded._wiring.settings.store):
        raise ConfigError("To report each dead letter once, give --state FILE or set SUISHA_STORE.")
    flags = [*(["--app", app] if app else []), *(["--broker", broker] if broker else [])]
    command, watches = shlex.join(["suisha", "dead", "redrive", queue, *flags]), []
    # Each URL has its own memory, so that one which fails does not make the others repeat.
    for notifier in [Notifier(url, position) for position, url in enumerate(notify, 1)]:
        key = f"{queue}:{notifier.key}"
        memory = FileMemory(state, key) if state else StoreMemory(loaded._wiring.storage(""), key)
        watches.append(Watch(loaded.admin.dead(queue), memory, notifier, command))
    if once:
        counts = _check(watches, wait_for_calm=False)
        typer.echo(f"Reported {max(counts, default=0):,} new.")
        raise typer.Exit(len(counts) < len(watches))
    for each in watches:
        each.check(wait_for_calm=True)  # It only reads the depth, and so shows a wrong set-up now.
    log.info('Watching the dead letters of "%s" every %g s.', queue, every)
    while True:
        time.sleep(every)
        if count := max(_check(watches, wait_for_calm=True), default=0):
            log.info("Reported %d new.", count)


def _list_as_json(dead: DeadLetters, limit: int, where: Where) -> None:
    """The letters wait in a temporary file, since their order is known only at the end."""
    with tempfile.TemporaryFile() as spool:
        offsets: dict[str, int] = {}

        def set_aside(letter: DeadLetter) -> DeadLetter:
            offsets[letter.message_id] = spool.tell()
            spool.write(msgspec.json.encode(letters.without_secrets(letter, dead._plan)) + b"\n")
            return letters.in_brief(letter)

        def whole(letter: DeadLetter) -> bytes:
            spool.seek(offsets[letter.message_id])
            return spool.readline()

        with progress.of_scan(dead):
            listing = io.run(dead._list(limit, dead._filter(where), set_aside))
        facts = asdict(listing)
        del facts["already_retried"]
        output.json_in_parts("letters", map(whole, facts.pop("letters")), facts)
    if listing.already_retried:
        typer.echo(_retried(listing, "Left out").strip(), err=True)


def _check(watches: "list[Watch]", *, wait_for_calm: bool) -> list[int]:
    """Runs each watch, and returns the counts of those that succeeded."""
    counts = []
    for each in watches:
        try:
            counts.append(each.check(wait_for_calm=wait_for_calm))
        except SuishaError as failure:
            log.error("%s", failure)
    return counts


def _dead(queue: str, app: str | None, broker: str | None) -> DeadLetters:
    stopping.clean_up_on_hang_up()
    loaded = loading.load(app, broker, optional=True)
    dead, known = loaded.admin.dead(queue), loaded._registry.known_queues()
    if queue not in known and (hint := did_you_mean(queue, known)):
        typer.echo(f'The app has no queue "{queue}".{hint}', err=True)
    return dead


def _where(
    job: str | None,
    error: str | None,
    ids: list[str] | None,
    older: str | None,
    newer: str | None,
    kind: str | None,
) -> Where:
    if "" in (job, error):  # An unset shell variable must not come to mean all of them.
        raise typer.BadParameter("--job and --error cannot be empty.")
    return Where(
        job=job,
        error=error,
        kind=kind,
        ids=ids or None,
        older_than=_seconds(older),
        newer_than=_seconds(newer),
    )


def _seconds(age: str | None) -> float | None:
    if age is None:
        return None
    if not (found := re.fullmatch(r"\s*([0-9]+(?:\.[0-9]+)?)\s*([smhd])\s*", age)):
        raise typer.BadParameter(f"{age!r} is not an age. Write it as in 90s, 30m, 12h or 2d.")
    return float(found[1]) * {"m": 60, "h": 3600, "d": 86_400}.get(found[2], 1)


def _would(verb: str, tally: DeadTally) -> str:
    """Describes a dry run. A real run gets past the head of a FIFO group, so it may reach more."""
    most = f", and up to about {tally.count + tally.depth - tally.seen:,}" * tally.is_sample
    return f"Would {verb} {tally.count:,}{most}.{_caveat(tally, 'Would remove')}"


def _did(verb: str, tally: DeadTally) -> str:
    refused = ""
    if tally.refused:
        refused = f" Left {tally.refused:,}, which only a retry of the outermost workflow can run."
    return f"{verb} {tally.count:,}.{refused}{_caveat(tally, 'Removed')}"


def _retried(result: DeadTally | DeadListing, verb: str) -> str:
    if not (count := result.already_retried):
        return ""
    jobs = "job was" if count == 1 else "jobs were"
    return f" {verb} {count:,} more, whose {jobs} already retried by hand."


def _caveat(result: DeadTally | DeadListing, verb: str) -> str:
    """`verb` says what the command did with the letters of jobs that were retried by hand."""
    if not result.is_sample:
        return _retried(result, verb)
    return _retried(result, verb) + (
        f" This is a sample: {result.seen:,} of about {result.depth:,} were seen. The rest are "
        "past the limit, behind others of their FIFO group, or being read by another command."
    )
