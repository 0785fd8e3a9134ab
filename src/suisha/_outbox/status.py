"""What is waiting in an outbox, and what the doctor makes of that."""

from collections.abc import Iterator

from msgspec import Struct

from .._core.errors import BrokerError
from .._telemetry.logs import span
from . import rows
from .table import Table

_MOST_SHOWN = 20
_LONGEST_UNTAKEN = 120
"""Longer than the gap between two scheduled runs of a Lambda function."""
_RELAY = (
    "Run a worker or `suisha outbox relay`. On Lambda alone, add the schedule in `suisha infra`."
)


class OutboxFailure(Struct, frozen=True, kw_only=True):
    """A row whose last send failed. It is kept, and is tried again."""

    id: int
    queue: str | None
    job: str | None
    attempts: int
    is_refused: bool
    """SQS refused it, so waiting will not help. Otherwise SQS or the store could not be reached."""
    error: str


class OutboxStatus(Struct, frozen=True, kw_only=True):
    """The app's rows in one database. With an `error`, they could not be read."""

    database: str
    waiting: int = 0
    refused: int = 0
    oldest_age: float | None = None
    """In seconds."""
    untaken_for: float = 0
    """The longest that a row has been ready to send without any relay's taking it."""
    failures: list[OutboxFailure] = []
    """The first twenty."""
    other_apps: dict[str, int] = {}
    """How many rows each other app has there. This app's relays leave those alone."""
    error: str | None = None


def read(database: str, table: Table, *, with_failures: bool) -> OutboxStatus:
    counts = {app: figures for app, *figures in table.counts()}
    waiting, refused, oldest, untaken = counts.pop(table.app, (0, 0, None, 0))
    failed = table.failures(_MOST_SHOWN) if with_failures and waiting else ()
    return OutboxStatus(
        database=database,
        waiting=waiting,
        refused=int(refused),
        oldest_age=oldest and max(float(oldest), 0),
        untaken_for=max(float(untaken), 0),
        failures=[_failure(*each) for each in failed],
        other_apps={app: figures[0] for app, figures in counts.items()},
    )


def _failure(id: int, attempts: int, refusals: int, error: str, message: str) -> OutboxFailure:
    found = rows.read(message, 0)
    queue, job = (None, None) if isinstance(found, BrokerError) else (found.queue, found.job_name)
    return OutboxFailure(
        id=id, queue=queue, job=job or None, attempts=attempts, is_refused=refusals > 0, error=error
    )


def findings(status: OutboxStatus) -> Iterator[tuple[str, str]]:
    if status.error:
        yield "problem", status.error
        return
    if status.refused:
        first = next((each.error for each in status.failures if each.is_refused), "")
        yield (
            "problem",
            f"SQS refuses {status.refused:,} of its rows. See: suisha outbox status. {first}",
        )
    if status.untaken_for > _LONGEST_UNTAKEN:
        yield "problem", f"A row has waited {span(status.untaken_for)} for a relay. {_RELAY}"
    for app, count in status.other_apps.items():
        yield (
            "warning",
            f'It has {count:,} rows of the app "{app}", which only that app sends. If that is this '
            "app under an earlier queue_prefix or region, run `suisha outbox relay` with those.",
        )
    age = "" if status.oldest_age is None else f", the oldest for {span(status.oldest_age)}"
    yield "ok", f"{status.waiting:,} rows are waiting{age}."


def without_relay(is_known: bool) -> str:
    doubt = "Nothing has relayed lately" if is_known else "With no store, no relay can be seen"
    return f"{doubt}. Without one, a job is stuck if its process dies after the commit. {_RELAY}"
