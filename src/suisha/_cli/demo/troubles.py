"""What goes wrong around the shop, so that each view of the dashboard has something to explain."""

import contextlib
import os
import subprocess
import sys
import time
from collections.abc import Iterator

from ..._app.app import App
from ..._app.breaker import Breaker
from ..._core.limit import Limit
from ..._core.retry import Retry

_DOOMED = "import sys; from suisha._cli.demo.troubles import work; work(sys.argv[1])"


def add(app: App) -> None:
    """Adds a partner that is down, a rate limit, a stuck FIFO group, and a consumer that fails."""

    @app.job(queue="partners", breaker=Breaker(failures=3, cool=45, name="crm"))
    def sync_contact(customer: int) -> None:
        raise ConnectionError(f"the CRM answered HTTP 503 for customer {customer}")

    @app.job(queue="texts", limit=Limit(rate="20/m", name="sms"))
    def send_text(customer: int) -> None:
        time.sleep(0.05)

    @app.job(queue="ledger.fifo", retry=Retry(delay=120, jitter=0))
    def book_entry(account: str, cents: int) -> None:
        if cents < 0:
            raise ValueError(f"account {account!r} would be overdrawn")

    @app.consumer("reviews", retry=Retry(attempts=1))
    def index_review(review: dict[str, str]) -> None:
        raise ValueError(f"review {review['id']} has 2 faults:\n  stars: missing\n  text: too long")

    app.enqueue_many(sync_contact.prepare(1000 + n) for n in range(25))
    app.enqueue_many(send_text.prepare(1000 + n) for n in range(120))
    for cents in (500, -900, 250, 120):
        book_entry.using(group="shop").enqueue("shop", cents)
    app.queue("reviews").send_many({"id": f"r{7310 + n}", "text": "Lovely tea."} for n in range(3))
    for customer in (1001, 1002):
        app.admin.schedule(f"reminder for {customer}", send_text.prepare(customer), every=30)


@contextlib.contextmanager
def doomed_worker(app: App, folder: str) -> Iterator[None]:
    """Runs a second worker, which dies in the middle of a job and leaves its queue unserved."""
    app.remote("import_catalogue", queue="imports").enqueue(file="catalogue.csv")
    quiet = subprocess.DEVNULL
    with subprocess.Popen(
        [sys.executable, "-c", _DOOMED, folder], stdout=quiet, stderr=quiet
    ) as process:
        try:
            yield
        finally:
            process.kill()


def work(folder: str) -> None:
    local = f"local:{folder}"
    app = App(broker=local, store=local, queue_prefix="", queue_urls={}, large_payloads="")

    @app.job(queue="imports")
    def import_catalogue(file: str) -> None:
        time.sleep(3)
        os._exit(137)  # As if it had run out of memory.

    app.drain(budget=60)
