"""What an operator's actions need to know of an app."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Protocol

from .._core.clock import Clock
from .._core.specs import Plan
from .._worker.services import Services

if TYPE_CHECKING:
    from .._outbox.outbox import Outbox
    from .._stores.storage import Storage
    from .._transport.sdk import Sdk
    from .._wire.values.own_types import OwnTypes


class Setup(Protocol):
    clock: Clock
    own_types: "OwnTypes | None"

    @property
    def services(self) -> Services: ...

    @property
    def prefix(self) -> str: ...

    @property
    def payloads(self) -> tuple[str, str] | None: ...

    @property
    def sdk(self) -> "Sdk": ...

    @property
    def has_outbox(self) -> bool:
        """It is known only once `plan` has loaded the app."""

    def outbox(self, feature: str) -> "Outbox":
        """Raises `ConfigError` if the app has no outbox."""

    def queue_name(self, name: str) -> str:
        """Returns the name, or raises `ConfigError` if no queue of this app could have it."""

    def storage(self, feature: str) -> "Storage":
        """Raises `ConfigError` if the app has no store."""

    def plan(self, queues: Iterable[str] | None = None) -> Plan:
        """For those queues, or for all that the app handles, declares or sends to. It imports the
        app's modules, so it is not for the I/O thread."""
