"""A message that has been checked and is ready to send."""

from collections.abc import Awaitable, Callable
from typing import Any

from msgspec import Struct

from .._core.errors import BrokerError
from .._core.sqs import Outgoing


class Submission(Struct, gc=False):
    queue: str
    """The queue's name in the app."""
    address: str
    message: Outgoing
    job_id: str = ""
    job_name: str = ""
    wait: float = 0
    """The seconds until the job is due."""
    head: str = ""
    """The fixed part of the job's record, or "" if it gets no record."""
    unique: str | None = None
    exists: bool = False
    """An unfinished job had its unique key, and `job_id` is now that one's."""
    origin: Any = None
    is_remote: bool = False
    """It is a job for another service, whose worker may not be Suisha's."""
    transaction: Any = None
    """The user's transaction, if the message is to go by way of the outbox."""
    coalesces: bool = False
    """It may join a job of the same key that has not started."""
    first: Callable[["Submission"], Awaitable[BrokerError | None]] | None = None
    """What must be done just before it is sent. With an error, it is not sent."""

    @property
    def may_exist(self) -> bool:
        """Whether sending may find a job with the same key, and take that one's id."""
        return bool(self.unique) or self.coalesces

    def __str__(self) -> str:
        what = f'Job "{self.job_name}"' if self.job_name else "The message"
        return f'{what} for queue "{self.queue}"'
