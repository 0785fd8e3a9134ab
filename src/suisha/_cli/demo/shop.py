"""A small shop's jobs: some slow, some flaky, a few that cannot succeed, and a workflow."""

import asyncio
import itertools
import math
import time
from collections.abc import AsyncIterator, Callable
from contextlib import AbstractContextManager, nullcontext
from importlib.util import find_spec
from typing import Any

from ..._app.app import App
from ..._app.flow import Flow
from ..._core.retry import Reject, Retry, Snooze
from ..._worker.context import current
from ..._workflows.values import Signal

_CITIES = ("Kyoto", "Lisbon", "Oslo", "Quito", "Accra")
_REVIEWED = Signal("reviewed", bool)


def shop(folder: str) -> App:
    local = f"local:{folder}"
    app = App(broker=local, store=local, queue_prefix="", queue_urls={}, large_payloads="")

    transaction = _outbox(app, folder)

    @app.job(queue="emails")
    async def send_receipt(order: int, to: str) -> None:
        await asyncio.sleep(0.02 + order % 5 * 0.03)

    @app.job(queue="emails")
    async def ask_for_review(order: int) -> None:
        await asyncio.sleep(0.03)

    @app.job(queue="payments", retry=Retry(delay=2), redact=["card"])
    def charge_card(order: int, cents: int, card: str) -> dict[str, object]:
        time.sleep(0.05 + cents % 7 * 0.03)
        if order % 11 == 2 and current().attempt == 1:
            raise ConnectionError("the payment gateway hung up")
        send_receipt.enqueue(order, f"customer{order}@example.com")
        return {"charge": f"ch_{order:06}", "cents": cents}

    @app.job(retry=Retry(attempts=2, delay=1))
    def print_label(order: int, address: dict[str, str]) -> None:
        _check_postcode(address["postcode"])

    @app.job(queue="reports", cron="* * * * *")
    async def sales_report() -> dict[str, int]:
        for page in range(1, 41):
            if current().stopping:
                raise Snooze(0)
            current().progress(page / 40, f"page {page} of 40")
            await asyncio.sleep(1)
        return {"pages": 40}

    @app.job(queue="reports")
    async def resize_photo(product: int, photo: int) -> str:
        await asyncio.sleep(0.2 + photo % 4 * 0.2)
        if product % 90 == 61 and photo == 2:
            raise Reject(f"products/{product}/{photo}.heic is not an image")
        return f"products/{product}/{photo}.webp"

    @app.workflow(queue="reports")
    def list_product(flow: Flow, product: int) -> dict[str, object]:
        count = flow.step("count photos", lambda: 4 + product % 5)
        photos = flow.map(
            "resize", (resize_photo.prepare(product, n) for n in range(count)), window=3
        )
        try:
            is_approved = flow.wait("review", _REVIEWED, timeout=600)
        except TimeoutError:
            is_approved = False
        flow.sleep("launch", 2)
        return {"photos": len(photos), "listed": is_approved}

    def order_label(order: int, address: dict[str, str]) -> None:
        with transaction() as connection:
            print_label.using(transaction=connection).enqueue(order, address)

    async def take_orders() -> None:
        await sales_report.aenqueue()
        for order in itertools.count(1):
            postcode = "soon" if order % 60 == 1 else f"{10000 + order}"
            await charge_card.aenqueue(order, 500 + order * 137 % 9000, "4242424242424242")
            address = {"city": _CITIES[order % 5], "postcode": postcode}
            await asyncio.to_thread(order_label, order, address)
            if order % 30 == 1:  # Every other product is left for you to review, in the dashboard.
                listing = await list_product.aenqueue(order)
                if order % 60 == 1:
                    await listing.asignal(_REVIEWED, True)
            if order % 4 == 0:
                await ask_for_review.using(delay=90).aenqueue(order)
            await asyncio.sleep(0.6 + 0.3 * math.sin(order / 200))

    @app.lifespan
    async def open_shop() -> AsyncIterator[None]:
        orders = asyncio.create_task(take_orders())
        yield
        orders.cancel()

    return app


def _outbox(app: App, folder: str) -> Callable[[], AbstractContextManager[Any]]:
    """Returns what opens a transaction. Without SQLAlchemy, the shop goes without an outbox."""
    if not find_spec("sqlalchemy"):
        return nullcontext
    import sqlalchemy

    from ...sqlalchemy import install

    engine = sqlalchemy.create_engine(sqlalchemy.URL.create("sqlite", database=f"{folder}/shop.db"))
    install(app, engine, metadata=sqlalchemy.MetaData()).create(engine)
    return engine.begin


def _check_postcode(postcode: str) -> None:
    if not postcode.isdigit():
        raise ValueError(f"{postcode!r} is not a postcode")
