"""`suisha jobs ...`"""

from datetime import UTC, datetime, timedelta
from typing import Annotated, Any

import msgspec
import typer
from msgspec.structs import asdict

from ..._core.errors import SuishaError
from ..._core.records import Cause, JobRecord, StepRecord
from .. import loading, output
from ..options import AppOption, Broker, Json, Yes

cli = typer.Typer(
    help="See, cancel, retry and signal jobs and workflows. Needs a store.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
Minutes = Annotated[float, typer.Option(min=1, max=8 * 1440, help="How far back to look.")]


@cli.command("list")
def list_jobs(
    status: Annotated[str | None, typer.Option(help="Such as failed or processing.")] = None,
    queue: Annotated[str | None, typer.Option("--queue", "-q", metavar="NAME")] = None,
    name: Annotated[str | None, typer.Option(help="A job's or a consumer's name.")] = None,
    minutes: Annotated[
        float | None, typer.Option(min=0, max=10**7, help="Only what changed this recently.")
    ] = None,
    search: Annotated[
        str, typer.Option(metavar="TEXT", help="Look for it in ids, arguments and errors.")
    ] = "",
    error: Annotated[str | None, typer.Option(metavar="KIND", help="From `jobs errors`.")] = None,
    limit: Annotated[int, typer.Option(min=1, max=1000)] = 50,
    after: Annotated[str | None, typer.Option(metavar="CURSOR", help="For the next page.")] = None,
    json: Json = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """List jobs by their last change, newest first."""
    since = None if minutes is None else datetime.now(UTC) - timedelta(minutes=minutes)
    wanted: dict[str, Any] = {"status": status, "queue": queue, "name": name, "after": after}
    admin = loading.load(app, broker, optional=True).admin
    records = admin.search(search, **wanted, since=since, error=error, limit=limit, whole=True).jobs
    if json:
        output.json(records)
    elif not records:
        typer.echo("No job matches.")
    else:
        output.table(
            ["ID", "STATUS", "QUEUE", "NAME", "RUNS", "CHANGED", "ERROR"],
            [
                [r.id, _status(r), r.queue, r.name, len(r.attempts), r.updated_at, r.error]
                for r in records
            ],
        )
        if len(records) == limit:
            output.line(f"For more, add: --after {records[-1].cursor}")


@cli.command()
def show(id: str, json: Json = False, app: AppOption = None, broker: Broker = None) -> None:
    """Show one job, with its attempts and their tracebacks, or a workflow with its steps."""
    admin = loading.load(app, broker, optional=True).admin
    record = admin.job(id.strip())
    if record is None:
        raise SuishaError(f"The store has no record of {id!r}. It may have expired.")
    steps = admin.steps(record.id) if record.is_workflow else []
    if json:
        output.json(asdict(record) | {"steps": steps} if record.is_workflow else record)
    else:
        _describe(record, steps, admin.why_waiting(record.id))


@cli.command()
def cancel(
    ids: Annotated[list[str], typer.Argument(metavar="ID...")],
    yes: Yes = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Cancel jobs. Their messages are dropped, and one that is running is told to stop."""
    admin = loading.load(app, broker, optional=True).admin
    records = {id: admin.job(id) for id in map(str.strip, ids)}
    if not yes:
        typer.confirm(f"Cancel {len(records)} job(s)?", abort=True)
    all_cancelled = True
    for id, record in records.items():
        if not admin.cancel(id):
            all_cancelled = False
            output.line(f"{id} had finished already.")
        elif record and (now := admin.job(id)) and now.cancelling:
            output.line(f"{id} is told to stop. It is still running, and may yet succeed.")
        elif record:
            output.line(f"{id} is cancelled.")
        else:
            output.line(f"{id} has no record. If such a job arrives, it will be dropped.")
    raise typer.Exit(0 if all_cancelled else 1)


@cli.command()
def retry(id: str, app: AppOption = None, broker: Broker = None) -> None:
    """Run a failed or cancelled job again, with its attempts reset, and delete its dead letter."""
    loading.load(app, broker, optional=True).admin.retry(id.strip())
    output.line(f"{id} is queued.")


@cli.command()
def signal(
    workflow: Annotated[str, typer.Argument(metavar="ID")],
    name: str,
    value: Annotated[str, typer.Argument(metavar="[JSON]")] = "null",
    id: Annotated[
        str | None, typer.Option(metavar="KEY", help="Drop a repeat that has the same key.")
    ] = None,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Send a signal to a workflow. It is kept until the workflow waits for it."""
    from ..._admin import workflows

    data = workflows.parsed(value)
    loading.load(app, broker, optional=True).admin.signal(workflow.strip(), name, data, id=id)
    output.line(f'Signal "{name}" is sent to {workflow}.')


@cli.command()
def errors(
    minutes: Minutes = 60, json: Json = False, app: AppOption = None, broker: Broker = None
) -> None:
    """Show what has failed lately, by kind of error."""
    found = loading.load(app, broker, optional=True).admin.errors(last=minutes * 60)
    if json:
        return output.json(found)
    rows = [[g.count, g.kind, g.first_seen, g.last_seen, ", ".join(g.jobs), g.error] for g in found]
    return output.table(["COUNT", "KIND", "FIRST SEEN", "LAST SEEN", "JOBS", "ERROR"], rows)


@cli.command()
def figures(
    minutes: Minutes = 60, json: Json = False, app: AppOption = None, broker: Broker = None
) -> None:
    """Show each job's runs, failure rate, and seconds of waiting and running."""
    since = datetime.now(UTC) - timedelta(minutes=minutes)
    found = loading.load(app, broker, optional=True).admin.figures(since=since)
    if json:
        return output.json(found)
    rows = [
        [each.name, each.runs, f"{each.failure_rate:.1%}"]
        + [
            None if time is None else f"{time:.3f}"
            for time in (each.waiting_median, each.waiting_p95, each.run_median, each.run_p95)
        ]
        for each in found
    ]
    return output.table(["NAME", "RUNS", "FAILING", "WAIT", "WAIT P95", "RUN", "RUN P95"], rows)


def _status(record: JobRecord) -> str:
    return "cancelling" if record.cancelling else record.status


def _describe(record: JobRecord, steps: list[StepRecord], causes: list[Cause]) -> None:
    progress = record.progress and f"{record.progress.fraction:.0%} {record.progress.note}"
    facts = {
        "id": record.id,
        "name": record.name,
        "queue": record.queue,
        "status": _status(record),
        "waits at": record.waiting_for,
        "workflow": record.parent,
        "arguments": msgspec.json.encode(record.arguments).decode(),
        "caller": record.caller,
        "created": record.created_at,
        "due": record.due_at,
        "progress": progress,
        "result": record.result is not None and msgspec.json.encode(record.result).decode(),
        "error": record.error,
    }
    for name, fact in facts.items():
        if fact:
            output.line(f"{name:<11}{output.text(fact)}")
    for cause in causes:
        output.line(f"{'why':<11}{cause.text}")
    if steps:
        typer.echo()
        output.table(
            ["STEP", "KIND", "STATUS", "DONE", "STARTED", "DUE", "ERROR"],
            [
                [s.name, s.kind, s.status, f"{s.done}/{s.total}", s.started_at, s.due_at, s.error]
                for s in steps
            ],
        )
    for attempt in record.attempts:
        took = attempt.ended_at and (attempt.ended_at - attempt.started_at).total_seconds()
        typer.echo()
        output.line(
            f"{'Run' if record.is_workflow else 'Attempt'} {attempt.number}: {attempt.outcome}, "
            f"from {output.text(attempt.started_at)}"
            f"{'' if took is None else f' for {took:.3f} s'}, on {attempt.worker}"
        )
        for line in (attempt.traceback or attempt.error or "").splitlines():
            output.line(f"  {line}")
