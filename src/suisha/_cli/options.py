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
    Option(
        "--queue",
        "-q",
        "--queues",
        "-Q",
        metavar="NAME",
        help="Only this queue. May be repeated, or be a list with commas.",
    ),
]
Concurrency = Annotated[
    int | None,
    Option(
        "--concurrency",
        "-c",
        min=1,
        help="How many handlers run at once. Default: 10, or Celery's for a Celery app.",
    ),
]
Pool = Annotated[
    str | None,
    Option("--pool", "-P", help="For Celery's tasks: processes, the default, or threads."),
]
LogLevel = Annotated[
    str | None, Option("--loglevel", "-l", metavar="LEVEL", help="Such as info or warning.")
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Yes = Annotated[bool, Option("--yes", help="Do not ask.")]
