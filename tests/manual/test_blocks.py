"""Every Python block of the manual, with what it takes for granted, and what it should do."""

import asyncio
import contextlib
import functools
import threading
from dataclasses import dataclass
from datetime import datetime, timedelta
from types import SimpleNamespace
from uuid import uuid4

import pytest
import sqlalchemy
from sqlalchemy import orm
from starlette.applications import Starlette

from suisha import App, Reject, current
from suisha.testing import harness
from tests.support import ROOT, code_blocks, free_port, wait_for, working


@dataclass
class Order:
    id: int
    customer: str = "ann"


@pytest.fixture
def h(local):
    with harness(local) as h:
        yield h


def test_every_page_with_python_has_its_test():
    pages = {p.stem for p in ROOT.glob("docs/*.md") if code_blocks(p, "python")}
    elsewhere = {"getting-started", "django"}
    assert pages - {name.removeprefix("test_") for name in globals()} == elsewhere


def test_jobs(page, h):
    page.run()
    page.run(ids=[1, 2])
    assert len(h.enqueued(page["send_welcome"])) == 5
    page.run(functools=functools, Session=contextlib.ExitStack)
    database = SimpleNamespace(begin=contextlib.nullcontext)
    page.run(database=database, Pool=object, create_pool=contextlib.nullcontext)
    page["send_welcome"].enqueue(7)
    assert h.run().success == 7


def test_dependencies(page, h):
    page.run(Session=orm.Session, engine=sqlalchemy.create_engine("sqlite://"))
    assert h.run().success == 1
    page.run(harness=harness, test_session=None, engine=None)
    page.run()
    with harness(page["app"]) as inner:
        handle = page["refund"].enqueue([page["Money"](500, "EUR")])
        inner.run()
        assert handle.result().to_json() == "500 EUR"


def test_consumers(page, local):
    saved = []

    async def save(order):
        saved.append(order)
        page["stream"].stop()

    for _ in range(3):
        page.run(Order=Order, Credit=Order, Point=Order)
    local.queue("ledger").send(Order(1), attributes={"type": "credit", "version": 2})
    local.queue("metrics").send(Order(2))
    local.queue("orders").send(Order(3))
    page.run(save=save)
    page.run(bodies=[{"id": 4, "customer": "bob"}])
    assert saved == [Order(3)]
    assert local.drain().success == 4


def test_fifo(page, h):
    page.run(events=[Order(1), Order(2, "bob")])
    page.run()
    assert [message.group for message in h.sent("events.fifo")] == ["ann", "bob"]
    assert h.run().success == 1


@pytest.mark.slow
def test_observing(project):
    """Sentry and structlog change the process that imports them, so it has one of its own."""
    blocks = "\n".join(code_blocks("docs/observing.md", "python"))
    project.write(f"{blocks}\nsend_welcome.enqueue(7, 'hunter2')\napp.drain()")
    dsn = f"http://key@127.0.0.1:{free_port()}/1"
    output = project.run("jobs.py", SUISHA_BROKER="local", SENTRY_DSN=dsn)
    assert '"job_name": "send_welcome"' in output
    assert "send_welcome {'user_id': 7, 'api_token': '[redacted]'} {} sent" in output


def test_retries(page):
    policy = eval(page.left.pop(), page.names)
    assert policy == page["Retry"]()


def test_duplicates(page, h, local):
    page.run(Payment=Order)
    local.queue("payments").send_many([Order(1), Order(1)])
    assert h.run().success == 1
    page.run(rebuild_index=(job := local.job(name="rebuild_index")(lambda: None)))
    job.using(unique="products").enqueue()
    assert len(h.enqueued(job)) == 1


def test_store(page, local):
    @local.job(queue="emails")
    def send_welcome(user_id: int):
        if not user_id:
            raise Reject("no such user")

    with working(local):
        page.run(send_welcome=send_welcome)
        failed = send_welcome.enqueue(0)
        wait_for(lambda: failed.status() == "failed")
    page.run(id=failed.id)
    assert failed.status() == "queued"
    assert local.admin.is_paused("emails") is True
    page.run()
    page.run()
    with harness(local) as h:
        page["sync_contact"].enqueue("acme", 1)
        h.advance(7 * 86_400)
        assert h.run().success == 1 + 5
    page.run(report=local.job(name="report")(lambda customer: None))
    assert [each.name for each in local.admin.stored_schedules()] == ["report-42"]


def test_controls(page, h):
    page.run(deadline=h.now + timedelta(minutes=1))
    page.run()
    page.run(uuid4=uuid4)
    for _ in range(3):
        page.run()
    assert h.run().success == 3
    assert page["reindex"].handle(page["job_id"]).status() == "success"


def test_workflows(page, local, h):
    @dataclass
    class Review:
        publish_at: datetime

    ocr, upload = (local.job(name=name)(lambda text: text.upper()) for name in ("ocr", "upload"))
    tomorrow, refunds = h.now + timedelta(days=1), []
    page.run(
        Review=Review,
        split=lambda id: ["a", "b"],
        merge="".join,
        ocr=ocr,
        upload=upload,
        tomorrow=tomorrow,
    )
    page.run(asyncio=asyncio, ask_price=lambda carrier, parcel: len(carrier) * parcel)
    page.run(charge=str, ship=lambda id: 1 / 0, refund=refunds.append)
    quoted, order = page["quote"].enqueue(2), page["fulfil"].enqueue(7)
    h.run(raises=False)
    assert (page["handle"].result(), h.now) == ("AB", tomorrow)
    assert (quoted.result(), order.status(), refunds) == (6, "failed", ["7"])


def test_workers(page, local):
    ran = threading.Event()
    job = local.job(name="ping", queue="emails")(lambda: page["worker"].stop() or ran.set())
    job.enqueue()
    page.run()
    assert ran.is_set()

    async def serve_forever():
        await (await job.aenqueue()).aresult(timeout=30)

    page.run(serve_forever=serve_forever)


def test_lambda(page, local):
    ping = local.job(name="ping")(lambda: None)
    ping.enqueue()
    page.run()
    assert (page["report"].success, page["report"].reason) == (1, "empty")
    page.run()
    ping.enqueue()
    assert page["handler"]({})["success"] == 1


def test_operating(page, h):
    page.run()
    page["render"].enqueue(1)
    assert h.run().success == 1


def test_dashboard(page):
    page.run(api=Starlette())
    assert [route.path for route in page["api"].routes] == ["/suisha"]
    del page.left[:2]  # tests/web/test_mounted.py serves those of Django and Flask.


def test_settings(page, local):
    page.run()
    assert local._wiring.plan().queues[0].dead_letters == "emails-failed"


def test_celery(project):
    """Celery keeps global state, so this one runs in a process of its own."""
    [block] = code_blocks("docs/celery.md", "python")
    project.run("-c", f"{block}\ntest_add()")


def test_outbox(page, local, h, tmp_path):
    class Base(orm.DeclarativeBase): ...

    class Row(Base):
        __tablename__ = "orders"
        id: orm.Mapped[int] = orm.mapped_column(primary_key=True)

    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    page.run(engine=engine, Base=Base, Order=Row, Session=orm.Session)
    assert h.enqueued(page["charge"]) == [{"order_id": 1}]
    assert [each.body for each in h.sent("orders")] == ['{"placed":1}']


def test_porting(page, h):
    page.run()
    h.run()
    assert page["handle"].status() == "success"


def test_testing(page):
    app, charges = App(broker="sqs"), []

    @app.job(queue="emails")
    def send_welcome(user_id: int, locale: str = "en"):
        if not user_id:
            raise Reject("no such user")

    @app.job(once=True)
    def charge(order_id: int):
        charges.append(order_id)
        assert current().attempt == 1

    page.names |= {"app": app, "send_welcome": send_welcome, "charge": charge, "charges": charges}
    while page.left:
        page.run(sign_up=lambda name: send_welcome.enqueue(7))
    tests = [test for name, test in page.names.items() if name.startswith("test_")]
    for test in tests:
        with harness(app) as h:
            if rest := test(*[h][: test.__code__.co_argcount]):
                asyncio.run(rest)
    assert len(tests) == 5
