"""The app under test. No worker runs it, so whatever reaches SQS stays there to be judged."""

import os
from collections.abc import Callable
from functools import partial

from sqlalchemy import make_url

from suisha import App
from suisha._outbox import batches, relay, table

from . import sabotage
from .plans import Message

URL = make_url(os.environ["SOAK_DATABASE"])

if lease := int(os.environ["SOAK_LEASE"]):
    table.LEASE = relay.LEASE = batches._SHORTEST_DEFERRAL = lease
    batches._LONGEST_WAIT = batches._LONGEST_OUTAGE_WAIT = lease
sabotage.apply(os.environ["SOAK_SABOTAGE"])
app = App()


@app.job(queue="jobs")
def plain(number: int) -> None:
    pass


@app.job(queue="ordered.fifo")
def ordered(number: int) -> None:
    pass


def sending(message: Message, transaction: object, prefix: str = "") -> Callable[[], object]:
    """The call that writes the message into the outbox. With the prefix `a`, it is async."""
    options = {"transaction": transaction} | ({"group": message.group} if message.group else {})
    if message.is_job:
        job = (ordered if message.group else plain).using(**options)
        return partial(getattr(job, f"{prefix}enqueue"), message.number)
    queue = app.queue("ordered.fifo" if message.group else "jobs")
    return partial(getattr(queue, f"{prefix}send"), {"number": message.number}, **options)


def recording(message: Message) -> str:
    """The statement that goes with each message, and so shares its fate."""
    return f"INSERT INTO truth VALUES ({message.number:d})"
