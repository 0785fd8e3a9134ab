"""`suisha enqueue` and `suisha send`"""

from functools import partial
from typing import Annotated, Any

import msgspec
import typer
from typer import Argument, Option

from .._app.app import App
from .._app.job import Job
from .._app.sending import PreparedJob
from .._core import sqs
from .._core.checks import did_you_mean
from .._core.errors import ArgumentError, SuishaError, describe
from .._wire import lines as json_lines
from .._wire import redaction
from . import loading, progress
from .options import AppOption, Broker

Source = Annotated[
    str | None, Option("--from", metavar="FILE", help="JSON Lines; - is standard input.")
]
Calls = Annotated[
    str | None,
    Option("--from", metavar="FILE", help="CSV, a JSON array or JSON Lines; - is standard input."),
]
Delay = Annotated[float | None, Option(min=0, help="Seconds.")]
Group = Annotated[str | None, Option(help="For a FIFO queue.")]


def enqueue(
    name: Annotated[str, Argument(metavar="JOB")],
    arguments: Annotated[list[str] | None, Argument(metavar="[NAME=VALUE]...")] = None,
    source: Calls = None,
    delay: Delay = None,
    group: Group = None,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Enqueue a job, or one for each row of a file. Its signature types the values."""
    loaded = loading.load(app, broker)
    loaded._registry.load()
    jobs = loaded._registry.sendables
    if name not in jobs and name in loaded._registry.jobs:
        raise typer.BadParameter(f"{name!r} is a Celery task. Send it with: celery call {name}")
    if name not in jobs:
        hint = did_you_mean(name, jobs) or f" There are: {', '.join(jobs) or 'none'}."
        raise typer.BadParameter(f"No job {name!r}.{hint}")
    job: Job[..., Any] = jobs[name].using(delay=delay, group=group)
    if source is None:
        typer.echo(loaded.enqueue_many([_prepared(job, _payload(job, arguments or []))])[0].id)
        return
    if arguments:
        raise typer.BadParameter("Give NAME=VALUE or --from, not both.")
    prepared = json_lines.parsed(_calls(source, loaded, job), partial(_prepared, job))
    typer.echo(f"Enqueued {progress.send(prepared, loaded.enqueue_many):,}.")


def send(
    queue: str,
    body: Annotated[str | None, Argument(help="Sent as it is.")] = None,
    source: Source = None,
    delay: Delay = None,
    group: Group = None,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Send a plain message, or each line of a file."""
    if (body is None) == (source is None):
        raise typer.BadParameter("Give either BODY or --from.")
    loaded = loading.load(app, broker, optional=True)
    target = loaded.queue(queue)
    if source is None:
        typer.echo(target.send(body, delay=delay, group=group))
        return
    pack, producer = (
        target._packer(None, delay, None, group=group),
        target._wiring.runtime.get().producer,
    )

    def checked(line: str) -> str:
        producer.check(pack(line))
        return line

    bodies = json_lines.parsed(loading.lines(source, _longest(loaded, 1)), checked)
    if len(bodies) == 1 and next(iter(bodies)).startswith("["):
        raise ArgumentError(
            "The input is one JSON array, which could be one message or many. Put each message on "
            "a line of its own, or give the array as BODY."
        )
    count = progress.send(bodies, partial(target.send_many, delay=delay, group=group))
    typer.echo(f"Sent {count:,}.")


def _calls(source: str, app: App, job: Job[..., Any]) -> json_lines.Lines:
    """The content tells the format, since standard input has no name."""
    from .._wire import csv_rows, json_array

    # JSON that is written in ASCII takes up to three characters for each byte of other text.
    text, longest = loading.text_of(source), _longest(app, 3)
    if text.first_character == "{":
        return json_lines.Lines(json_lines.read(text, longest))
    if text.first_character == "[":
        return json_lines.Lines(json_array.read(text, longest), "Item")
    return json_lines.Lines(csv_rows.read(text, longest, job._arguments, job._redact), "Row")


def _longest(app: App, characters_per_byte: int) -> int:
    if app._wiring.settings.payloads:
        return characters_per_byte * sqs.MAX_PAYLOAD
    return json_lines.LONGEST


def _payload(job: Job[..., Any], pairs: list[str]) -> str:
    values = {}
    for pair in pairs:
        name, equals, text = pair.partition("=")
        if not equals or name in values:
            raise typer.BadParameter(f"{pair!r}: write each argument once, as NAME=VALUE.")
        values[name] = msgspec.Raw(job._arguments.json_for(name, text))
    return msgspec.json.encode(values).decode()


def _prepared(job: Job[..., Any], payload: str) -> PreparedJob:
    """Prepare one call, and check its size now so that it cannot fail after others were sent."""
    if not payload.startswith("{"):
        raise ArgumentError("It must be one JSON object, of the job's arguments by name.")
    try:
        call: Any = job._arguments.bind(payload)[0]
    except Exception as error:  # A codec or a validator may raise anything.
        why = str(error) if isinstance(error, SuishaError) else describe(error)
        if job._redact:
            why = redaction.redact(payload, job._redact).scrub_pieces(why)
        raise ArgumentError(why) from None
    prepared = job.prepare(*call.args, **call.keywords)
    job._wiring.runtime.get().producer.check(prepared._submission())
    return prepared
