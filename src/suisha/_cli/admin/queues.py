"""`suisha queues ...`"""

from typing import Annotated

import typer

from ..._admin import queues, topics
from ..._core import io
from ..._core.errors import StoreError
from ..._telemetry.logs import span
from .. import loading, output
from ..options import AppOption, Broker, Json, Yes

cli = typer.Typer(help="Set up, see and pause queues.", no_args_is_help=True, rich_markup_mode=None)


@cli.command()
def create(
    names: Annotated[
        list[str] | None, typer.Argument(metavar="[NAME]...", help="Default: all of the app's.")
    ] = None,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Create each queue with its dead-letter queue and a redrive policy. Safe to repeat."""
    if not names and not app:
        raise typer.BadParameter("Name some queues, or give --app module:name for all of its own.")
    if names and not app and ":" in names[0] and "/" not in names[0] and names[0].count(":") == 1:
        raise typer.BadParameter(f"That looks like an app. Write --app {names[0]}.")
    wiring = loading.load(app, broker, optional=True)._wiring
    registry, services = wiring.registry, wiring.runtime.get().services
    registry.load()
    owned = names or registry.handled_queues()
    plan = registry.plan(names or dict.fromkeys([*owned, *registry.queues]), wiring.settings)
    typer.echo(f"Broker: {io.run(services.broker.whereabouts())}")
    if not plan.queues:
        typer.echo("This app has no handlers and declares no queues.")
    for queue in plan.queues:
        attempts = plan.most_attempts(queue.name)
        creating = queues.create(
            services.broker, services.outage, queue, attempts, owned=queue.name in owned
        )
        made = io.run(creating)
        target = (
            f"dead letters go to {made.dead_letters}" if made.dead_letters else "no dead letters"
        )
        typer.echo(f"{made.queue}: {made.result}; {target}")


@cli.command()
def subscribe(
    topic: Annotated[str, typer.Argument(help="An SNS topic's name or ARN.")],
    queue: str,
    raw: Annotated[
        bool,
        typer.Option("--raw", help="No envelope. SNS then drops a message of over 10 attributes."),
    ] = False,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Let a topic send to a queue, and subscribe the queue to it. Safe to repeat."""
    wiring = loading.load(app, broker, optional=True)._wiring
    services, address = wiring.runtime.get().services, wiring.address(queue)
    subscribing = topics.subscribe(services.broker, services.outage, topic, address, raw=raw)
    done = io.run(subscribing)
    typer.echo(f"{done.queue_arn} is subscribed to {done.topic_arn}")
    if done.warning:
        typer.echo(f"Warning: {done.warning}", err=True)


@cli.command()
def pause(
    queue: str,
    duration: Annotated[
        float | None, typer.Option(metavar="SECONDS", help="Resume by itself after this long.")
    ] = None,
    app: AppOption = None,
    broker: Broker = None,
) -> None:
    """Have every worker stop taking a queue's messages. Needs a store."""
    loading.load(app, broker, optional=True).admin.pause(queue, duration=duration)
    length = f" for {duration:g} s" if duration else ""
    typer.echo(f"{queue} is paused{length}. What is running will finish.")


@cli.command()
def resume(queue: str, app: AppOption = None, broker: Broker = None) -> None:
    """Undo a pause."""
    admin = loading.load(app, broker, optional=True).admin
    was_paused = admin.is_paused(queue)
    admin.resume(queue)
    typer.echo(f"{queue} is resumed." if was_paused else f"{queue} was not paused.")


@cli.command("list")
def list_queues(json: Json = False, app: AppOption = None, broker: Broker = None) -> None:
    """Show how many messages wait in the app's queues, or with no app in all of the broker's."""
    found = loading.load(app, broker, optional=True).admin.queues()
    if json:
        output.json(found)
    else:
        rows = [[q.name, q.ready, q.in_flight, q.delayed, q.dead, _remarks(q)] for q in found]
        output.table(["QUEUE", "READY", "IN FLIGHT", "DELAYED", "DEAD", ""], rows)
    raise typer.Exit(any(queue.error for queue in found))


@cli.command()
def purge(queue: str, yes: Yes = False, app: AppOption = None, broker: Broker = None) -> None:
    """Delete every message of a queue, for good, and cancel the jobs that were waiting."""
    admin = loading.load(app, broker, optional=True).admin
    if not yes:
        typer.confirm(f"Delete ALL messages of {queue}, for good?", abort=True)
    purged = io.run(admin._purge(queue))
    typer.echo(
        f"{queue} is purged. On SQS that takes a minute, and may take what is sent meanwhile."
    )
    if purged.cancelled:
        typer.echo(f"Waiting jobs that are now cancelled: {purged.cancelled:,}.")
    if purged.trouble:
        raise StoreError(purged.trouble)


def _remarks(queue: queues.QueueRecord) -> str:
    remarks = [queue.error, "paused" * queue.paused, "no worker serves it" * queue.unserved]
    for cause in queue.causes:
        if cause.kind == "paused" and cause.until:
            remarks.append(f"resumes at {output.text(cause.until)}")
        elif cause.kind != "paused" and not (cause.kind == "unserved" and queue.unserved):
            remarks.append(cause.text.removesuffix("."))
    if queue.oldest_wait:
        remarks.append(f"the oldest has waited {span(queue.oldest_wait)}")
    if queue.drain_time:
        remarks.append(f"drains in {span(queue.drain_time)}")
    if queue.shares_dead_with:
        others = ", ".join(queue.shares_dead_with)
        remarks.append(f"dead letters are shared with {others}, and counted once")
    return "; ".join(filter(None, remarks))
