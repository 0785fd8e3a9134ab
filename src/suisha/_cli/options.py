"""Options that several commands share."""

from typing import Annotated

from typer import Argument, Option

AppArgument = Annotated[
    str | None, Argument(metavar="APP", envvar="SUISHA_APP", help="The app, as module:name.")
]
AppOption = Annotated[
    str | None, Option("--app", metavar="APP", envvar="SUISHA_APP", help="The app, as module:name.")
]
Broker = Annotated[
    str | None, Option("--broker", help="sqs, local or local:DIR. Overrules the app's own.")
]
Queues = Annotated[
    list[str] | None,
    Option("--queue", "-q", metavar="NAME", help="Only this queue. May be repeated."),
]
Concurrency = Annotated[int, Option(min=1, help="How many handlers run at once.")]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask.")]
