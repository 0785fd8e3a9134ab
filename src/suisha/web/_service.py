"""What the pages and the API share: the app's admin, what was last read, and what is down."""

import contextlib
from collections.abc import AsyncIterator

from .._admin.claims import first_time
from .._admin.insight.waiting import Waiting
from .._admin.records import Records
from .._app.app import App
from .._core.errors import BrokerError, ConfigError, StoreError
from .._core.records import JobRecord
from .._core.specs import Plan
from ._depths import Depths
from ._listings import Listings
from ._outages import Shared, StoreHealth
from ._reading import Refused
from ._searches import Searches


class Service:
    """The dashboard's access to one app."""

    def __init__(self, app: App, read_only: bool, *, can_sign_out: bool) -> None:
        self.admin, self.setup = app.admin, app._wiring
        self.read_only, self.can_sign_out = read_only, can_sign_out
        self.depths = Depths(self.setup)
        self.outbox = Shared(self.admin.aoutbox, self.now)
        self.store = StoreHealth(self.admin.aworkers, self.now)
        self.listings = Listings(self.admin, self.now)
        self.searches = Searches(self.setup)

    @property
    def has_store(self) -> bool:
        return bool(self.setup.settings.store)

    @property
    def has_outbox(self) -> bool:
        self.setup.registry.load()
        return self.setup.has_outbox

    @property
    def place(self) -> str:
        """The broker and queue prefix, in words for the page."""
        settings = self.setup.settings
        return f"{'embedded broker' if settings.folder else 'SQS'} {settings.prefix}".strip()

    @property
    def plan(self) -> Plan:
        return self.setup.plan()

    @property
    def records(self) -> Records:
        return self.admin._records

    @property
    def most_records(self) -> int:
        return self.setup.storage("This").journal.keep.records

    @property
    def waiting(self) -> Waiting:
        return Waiting(self.plan, self.setup.services)

    def now(self) -> float:
        return self.setup.clock.now()

    async def job(self, id: str) -> JobRecord:
        if record := await self.admin.ajob(id):
            return record
        raise Refused(404, f"No job {id!r:.100} is in the store. Its record may have expired.")

    async def check_queue(self, name: str) -> None:
        """A queue that the app names is known even while the broker is down."""
        known = self.plan.queues or await self.depths.queues()
        if name not in [each.name for each in known]:
            if self.depths.outage and not known:
                raise BrokerError(self.depths.outage.cause)
            raise Refused(404, f"This app has no queue {name!r:.100}.")

    def may_act(self) -> None:
        """Refuse the request if the dashboard is read-only."""
        if self.read_only:
            raise Refused(403, "This dashboard is read-only.")

    def need_store(self) -> None:
        try:
            self.setup.settings.need_store("This")
        except ConfigError as error:
            raise Refused(409, str(error)) from None

    async def reach_store(self) -> None:
        """An action is refused at once during an outage, rather than left in doubt."""
        self.need_store()
        if not await self.store.is_up() and self.store.outage:
            raise StoreError(
                f"Nothing was done, since the store is down. {self.store.outage.cause}"
            )

    async def reach_broker(self) -> None:
        await self.depths.settled()
        if outage := self.depths.outage:
            raise BrokerError(f"Nothing was done, since the broker is down. {outage.cause}")

    @contextlib.asynccontextmanager
    async def once(self, key: str | None, *what: str) -> AsyncIterator[bool]:
        """Yields False if the form with that key has been sent before, to any process."""
        if not key:
            yield True
            return
        async with first_time(self.setup.storage("This"), key, *what) as is_first:
            yield is_first
