"""A message that has been checked and is ready to send."""

from msgspec import Struct

from .._core.sqs import Outgoing


class Parcel(Struct, gc=False):
    queue: str
    """As the app names it."""
    address: str
    message: Outgoing
    job_id: str = ""
    job_name: str = ""

    def __str__(self) -> str:
        what = f'Job "{self.job_name}"' if self.job_name else "The message"
        return f'{what} for queue "{self.queue}"'
