"""`suisha store ...`"""

from typing import Annotated

import typer

from ..._core import extras
from .. import loading, output
from ..options import AppOption, Broker

cli = typer.Typer(help="Set up and tend the store.", no_args_is_help=True, rich_markup_mode=None)


@cli.command()
def migrate(
    grant: Annotated[
        list[str] | None,
        typer.Option(metavar="ROLE", help="Let this role use the store. May be repeated."),
    ] = None,
    app: AppOption = None,
) -> None:
    """Create or update the schema of a PostgreSQL store, for an app whose own role may not."""
    from ..._stores.postgres.url import PostgresUrl, is_postgres

    # The broker is not used, so with no app SUISHA_STORE is all that has to be set.
    settings = loading.load(app, None if app else "sqs", optional=True)._wiring.settings
    settings.need_store("suisha store migrate")
    if not (settings.store and is_postgres(settings.store)):
        output.line("Only a PostgreSQL store has a schema to migrate, so there is nothing to do.")
        return
    extras.need("postgres", "A PostgreSQL store")
    from ..._stores.postgres import schema

    url = PostgresUrl(settings.store)
    state = "already" if schema.migrate(url, grant or ()) == schema.VERSION else "now"
    output.line(f"The store in {url.shown} is {state} at version {schema.VERSION}.")
    for role in grant or ():
        output.line(f"The role {role} may use it.")


@cli.command()
def reencrypt(app: AppOption = None, broker: Broker = None) -> None:
    """Encrypt schedules and unfinished workflows with the first key, so that an old one can go."""
    count = loading.load(app, broker).admin.reencrypt()
    output.line(f"{count:,} schedules and workflows need no key but the first.")
