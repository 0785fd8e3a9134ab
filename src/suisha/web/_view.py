"""Gathers the data for one page. What cannot be read is left out, and a banner says why."""

import asyncio
import os
from collections.abc import Coroutine
from typing import Any, TypeVar

from starlette.requests import Request
from starlette.responses import Response

from .._admin.queues import QueueRecord
from .._core import io
from .._core.errors import StoreError
from .._outbox.status import OutboxStatus
from .._stores.protocol import WritesRefused
from . import _reading, _writing
from ._actions import Actions
from ._outages import Outage
from ._service import Service

T = TypeVar("T")

_STORE = "The store is down", "Work goes on, but what needs the store is missing here."
_FULL = "The store refuses writes", "What it shows may be out of date."
_BROKER = "The broker cannot be read", "Any counts of messages are the last that it gave."
_OUTBOX = "The outbox cannot be read", "Any counts of rows are the last that it gave."


class View:
    def __init__(self, service: Service, request: Request) -> None:
        self.service, self.admin, self.request = service, service.admin, request
        self.actions = Actions(service, request)
        self._outages: dict[tuple[str, str], Outage] = {}
        self._is_store_up: asyncio.Task[bool] | None = None

    @property
    def has_lost_store(self) -> bool:
        return _STORE in self._outages

    async def stored(self, reading: Coroutine[Any, Any, T]) -> T | None:
        """Await a reading from the store. Return None if there is no store, or it is down."""
        health, asked_at = self.service.store, self.service.now()
        if self.service.has_store:
            self._is_store_up = self._is_store_up or asyncio.create_task(health.is_up())
            try:
                if await self._is_store_up and not self.has_lost_store:
                    return await reading
            except WritesRefused as error:
                self._outages[_FULL] = Outage(asked_at, str(error), asked_at)
            except StoreError as error:
                health.failed(error, asked_at)
            if health.outage:
                self._outages[_STORE] = health.outage
        reading.close()
        return None

    async def depths(self) -> list[QueueRecord]:
        found = await self.service.depths.queues()
        if outage := self.service.depths.outage:
            self._outages[_BROKER] = outage
        return found

    async def queues(self) -> list[QueueRecord]:
        """Returns the depths, with what the store knows of each queue."""
        counted = await self.depths()

        async def explained() -> list[QueueRecord]:
            return await io.arun(self.service.waiting.of_queues(counted))

        return await self.stored(explained()) or counted

    async def outbox(self) -> list[OutboxStatus]:
        found = await self.service.outbox.get() if self.service.has_outbox else None
        if outage := self.service.outbox.outage:
            self._outages[_OUTBOX] = outage
        return found or []

    def query(self, shape: type[T]) -> T:
        return _reading.query(self.request, shape)

    def show(self, template: str, status: int = 200, /, **facts: Any) -> Response:
        """Each page has a new `key`, by which a form that is sent twice is known."""
        shared = {"service": self.service, "outages": self._outages, "key": os.urandom(12).hex()}
        shared |= {"now": self.service.now(), "has_lost_store": self.has_lost_store}
        return _writing.page(self.request, template, status, **shared, **facts)

    def redirect(self, back: str, notice: str = "") -> Response:
        return _writing.redirect(self.request, back, notice)
