"""What an event shows of a job's arguments, headers and result. Making one decodes nothing."""

from collections.abc import Collection, Mapping
from typing import TYPE_CHECKING

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from .._core.errors import ArgumentError, SuishaError
from .._telemetry.events import Event
from . import envelope, redaction, text

if TYPE_CHECKING:
    from .encryption import Keyring


class RunDetails(Struct, frozen=True):
    """Those of a message that a worker holds. The result has been redacted already."""

    arguments: str | None
    redact: Collection[str]
    headers: Mapping[str, str] | None
    result: str | None = None

    @property
    def size(self) -> int:
        headers = self.headers.values() if self.headers else ()
        return len(self.arguments or "") + len(self.result or "") + sum(map(len, headers))

    def added_to(self, event: Event) -> Event:
        shown, headers = self.arguments, dict(self.headers or {})
        if shown is not None and self.redact:
            shown = redaction.redact(shown, self.redact).json
        return replace(event, arguments=_value(shown), headers=headers, result=_value(self.result))


class SentDetails(Struct, frozen=True):
    """Those of a job that was just sent. `redact` is None if this process does not know the job."""

    body: str
    redact: Collection[str] | None
    keyring: "Keyring | None"

    @property
    def size(self) -> int:
        return len(self.body)

    def added_to(self, event: Event) -> Event:
        try:
            job = envelope.read(self.body)
            job = self.keyring.open(job) if self.keyring else job
        except SuishaError:
            return event
        arguments = None if self.redact is None else job.payload or "{}"
        return RunDetails(arguments, self.redact or (), job.extras.headers).added_to(event)


def _value(json: str | None) -> object:
    try:
        return json and msgspec.json.decode(text.checked(json))
    except (ValueError, ArgumentError):
        return json
