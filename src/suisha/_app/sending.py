"""From a call of a job to its parcel."""

import functools
import os
import sys

from .._core import checks
from .._core.errors import ArgumentError
from .._producer.parcel import Parcel
from .._wire import envelope
from .options import Options
from .wiring import Wiring


class PreparedJob:
    """One call of a job, checked and ready for `app.enqueue_many`. Each sending is a new job."""

    __slots__ = ("_caller", "_headers", "_name", "_options", "_payload", "_wiring")

    def __init__(self, wiring: Wiring, name: str, options: Options, payload: str) -> None:
        """Called from a public method, in the enqueuer's own thread and context."""
        self._wiring, self._name, self._options, self._payload = wiring, name, options, payload
        self._headers = options.headers
        if makers := wiring.registry.header_makers:
            made = [checks.strings("An @app.headers result", make()) for make in makers]
            self._headers = {k: v for part in (*made, options.headers) for k, v in part.items()}
        self._caller = _caller()

    def __repr__(self) -> str:
        return f"<PreparedJob {self._name}>"

    def _parcel(self) -> Parcel:
        options, now = self._options, self._wiring.clock.now()
        address = self._wiring.address(options.queue)
        options.check(address)
        id, due = envelope.new_id(now), options.due(now)
        try:
            body = envelope.write(
                id, self._name, self._payload, self._caller, now, due, self._headers
            )
        except UnicodeEncodeError as error:
            raise ArgumentError(f"{self._name}(): a header is not valid text: {error}.") from None
        return Parcel(options.queue, address, options.outgoing(body, now, due), id, self._name)


_OWN_CODE = os.path.dirname(__file__)


def _caller() -> str:
    """The nearest frame that is the user's, or asyncio's for a task made from `aenqueue`."""
    frame = sys._getframe(2)
    while frame.f_back and frame.f_code.co_filename.startswith(_OWN_CODE):
        frame = frame.f_back
    return f"{_short(frame.f_code.co_filename)}:{frame.f_lineno}"


@functools.lru_cache(maxsize=1024)
def _short(filename: str) -> str:
    roots = [os.path.join(os.path.abspath(entry), "") for entry in sys.path]
    short = min([filename.removeprefix(root) for root in roots], key=len, default=filename)
    return short.replace(os.sep, "/").encode(errors="replace").decode()
