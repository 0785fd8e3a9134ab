"""What a relay does with the rows that their own process did not send."""

import json
import os
import signal
import urllib.request

import pytest
import requests

import suisha.sqlalchemy
from suisha import App
from suisha._cli import web
from tests.support import free_port, wait_for, working

SLOW = pytest.mark.slow


@pytest.fixture
def left(app, engine, monkeypatch):
    """Runs a transaction whose process seems to die at the commit."""

    def left(work):
        with engine.begin() as connection:
            work(connection)
            connection.info.clear()

    return left


def make_due(database):
    database.ask("UPDATE suisha_outbox SET available_at = 0 WHERE error IS NOT NULL")


def test_a_drain_relays_what_is_left_and_what_its_jobs_commit(app, engine, left, charge, database):
    @app.job
    def first() -> None:
        with engine.begin() as connection:
            charge.using(transaction=connection).enqueue(1)

    left(lambda connection: first.using(transaction=connection).enqueue())
    [status] = app.admin.outbox()
    assert (status.waiting, status.oldest_age < 600) == (1, True)
    assert (app.drain().success, charge.ran) == (2, [1])
    assert database.rows == 0


def test_a_scheduled_lambda_run_relays(app, left, charge):
    left(lambda connection: charge.using(transaction=connection).enqueue(1))
    app.lambda_handler()({}, None)
    assert charge.ran == [1]
    resources = app.admin.cloudformation()["Resources"]
    assert resources["SweepSchedule"]["Properties"]["ScheduleExpression"] == "rate(1 minute)"


def test_a_dead_relays_lease_lapses(app, left, charge, database):
    left(lambda connection: [charge.using(transaction=connection).enqueue(n) for n in (1, 2)])
    [[first]] = database.ask("SELECT MIN(id) FROM suisha_outbox")
    database.ask(f"UPDATE suisha_outbox SET owner = 'aa', available_at = 1e11 WHERE id = {first}")
    app.drain()
    assert charge.ran == [2]
    database.ask("UPDATE suisha_outbox SET available_at = 0")
    app.drain()
    assert charge.ran == [2, 1]


@SLOW
def test_a_slow_transaction_that_commits_a_low_id_late_is_relayed(app, engine, left, charge):
    if engine.name == "sqlite":
        left(lambda connection: charge.using(transaction=connection).enqueue(2))
    with working(app), engine.begin() as slow:
        charge.using(transaction=slow).enqueue(1)
        slow.info.clear()
        if engine.name != "sqlite":  # That has one writer at a time.
            left(lambda connection: charge.using(transaction=connection).enqueue(2))
            wait_for(lambda: charge.ran == [2])
    app.drain()
    assert sorted(charge.ran) == [1, 2]


def test_a_commit_does_not_send_past_an_earlier_row_of_its_group(app, engine, left, lab, sent):
    lab.create("orders.fifo")
    queue = app.queue("orders.fifo")
    app.job(lambda: None, name="any")
    left(lambda connection: queue.send("a1", group="a", transaction=connection))
    with engine.begin() as connection:
        queue.send_many(["a2", "b1", "b2", "a3"], group=lambda b: b[0], transaction=connection)
    assert sent("orders.fifo") == ["b1", "b2"]
    app.drain()
    assert sent("orders.fifo") == ["b1", "b2", "a1", "a2", "a3"]


def test_a_refused_row_is_kept_and_shown_and_holds_back_only_its_group(
    app, engine, database, lab, sent
):
    lab.create("orders.fifo", MaximumMessageSize=1024)
    queue = app.queue("orders.fifo")
    app.job(lambda: None, name="any")
    with engine.begin() as connection:
        bodies = ["a1", "a" * 2000, "a3", "b1"]
        ids = queue.send_many(bodies, group=lambda b: b[0], transaction=connection)
        app.queue("missing").send("later", transaction=connection)
    assert sorted(sent("orders.fifo")) == ["a1", "b1"]
    app.drain()
    [status] = app.admin.outbox()
    assert (status.waiting, status.refused) == (3, 2)
    assert [(f.queue, f.is_refused) for f in status.failures] == [
        ("orders.fifo", True),
        ("missing", True),
    ]
    assert "does not exist" in status.failures[1].error
    assert any(f.level == "problem" and "refuses 2" in f.text for f in app.admin.doctor())
    site = suisha.web.dashboard(app, auth=lambda _: True)
    with web.listen("127.0.0.1", 0) as listener, web.on_thread(site, listener):
        page = requests.get(f"http://127.0.0.1:{listener.getsockname()[1]}/", timeout=60).text
    assert "has 3 rows, the oldest for" in page
    lab.create("missing")
    make_due(database)
    app.drain()
    assert (sent("missing"), database.rows) == (["later"], 2)
    outbox = app._wiring.outbox("")
    assert not outbox.ask(outbox.sources[0], lambda table: table.drop(int(ids[2])))
    assert outbox.ask(outbox.sources[0], lambda table: table.drop(int(ids[1])))
    app.drain()
    assert (sent("orders.fifo")[2:], database.rows) == (["a3"], 0)


def test_a_commit_does_not_wait_for_sqs(app, engine, lab, charge, database):
    lab.set(error_rate=1)
    with engine.begin() as connection:
        charge.using(transaction=connection).enqueue(1)
    wait_for(lambda: sum(lab.requests().values()) > 1)
    assert database.rows == 1
    lab.set(error_rate=0)
    wait_for(lambda: (lab.ledger("default")["sent"], database.rows) == (1, 0))


def test_apps_that_share_a_database_send_only_their_own_rows(app, engine, left, charge, database):
    other = App(queue_prefix="other-")
    suisha.sqlalchemy.install(other, engine)
    left(lambda connection: other.queue("default").send("x", transaction=connection))
    suisha.sqlalchemy.install(named := App(), engine, name="billing")
    left(lambda connection: named.queue("default").send("x", transaction=connection))
    app.drain()
    [status] = app.admin.outbox()
    assert (status.waiting, database.rows) == (0, 2)
    assert status.other_apps == {"other-@us-east-1": 1, "billing/main@us-east-1": 1}


def test_a_row_of_a_later_format_is_kept(app, left, charge, database):
    left(lambda connection: charge.using(transaction=connection).enqueue(1))
    database.ask("""UPDATE suisha_outbox SET message = '{"v": 2}'""")
    app.drain()
    assert "needs a newer Suisha" in app.admin.outbox()[0].failures[0].error


def test_a_row_of_version_1_is_sent(app, engine, charge, database):
    job = json.dumps({"id": "1", "type": "charge", "payload": '{"order": 5}'})
    message = json.dumps({"v": 1, "queue": "default", "address": "default", "body": job})
    with engine.begin() as connection:
        table = suisha.sqlalchemy.install(app, engine)
        zeros = dict.fromkeys(["size", "created_at", "available_at", "attempts", "refusals"], 0)
        connection.execute(table.insert().values(app="main@us-east-1", message=message, **zeros))
    app.drain()
    assert charge.ran == [5]


@SLOW
def test_a_database_that_is_down_stops_no_other_job(app, left, charge, database):
    left(lambda connection: charge.using(transaction=connection).enqueue(2))
    stop = database.server.stop if database.server else None
    stop() if stop else database.ask("ALTER TABLE suisha_outbox RENAME TO away")
    with working(app):
        try:
            charge.enqueue(1)
            wait_for(lambda: charge.ran == [1] and app.admin.outbox()[0].error)
        finally:
            database.server.start() if stop else database.ask(
                "ALTER TABLE away RENAME TO suisha_outbox"
            )
        wait_for(lambda: charge.ran == [1, 2])


@SLOW
@pytest.mark.parametrize("database", ["postgres"], indirect=True)
def test_a_connection_that_hangs_is_given_up(app, engine, database, charge, sent, caplog):
    assert app.admin.outbox()[0].waiting == 0
    [[pid]] = database.ask(
        "SELECT pid FROM pg_stat_activity WHERE backend_type = 'client backend'"
        " AND pid <> pg_backend_pid()"
    )
    os.kill(pid, signal.SIGSTOP)
    try:
        with engine.begin() as connection:
            charge.using(transaction=connection).enqueue(1)
        wait_for(lambda: sent() == [1])
    finally:
        os.kill(pid, signal.SIGCONT)
    assert "did not answer within 5 s" in caplog.text


@SLOW
def test_the_command_line_and_metrics(project, lab):
    project.write("""
        import sqlalchemy

        engine = sqlalchemy.create_engine("sqlite:///shop.sqlite3")
        suisha.sqlalchemy.install(app, engine).create(engine, checkfirst=True)

        @app.job
        def charge(order: int): ...

        if __name__ == "__main__":
            with engine.begin() as connection:
                charge.using(transaction=connection, queue=sys.argv[1]).enqueue(1)
                if "dies" in sys.argv:
                    connection.info.clear()
    """)
    app = ("--app", "jobs:app")
    project.run("jobs.py", "default")
    assert lab.ledger("default")["sent"] == 1  # A program that ends at once still sends.
    project.run("jobs.py", "default", "dies")
    assert json.loads(project.suisha("outbox", "status", "--json", *app))[0]["waiting"] == 1
    assert "no relay can be seen" in project.suisha("doctor", *app, status=1)
    assert "Sent 1." in project.suisha("outbox", "relay", "--once", *app)
    project.run("jobs.py", "missing")
    assert 'Queue "missing" does not exist' in project.suisha("outbox", "status", *app)
    assert "Not every row" in project.suisha("outbox", "relay", "--once", *app, status=1)
    project.worker("--health-port", port := free_port(), "--processes", "2")
    address = f"http://127.0.0.1:{port}/metrics"
    wait_for(lambda: b"suisha_slots 20" in urllib.request.urlopen(address).read())
    wait_for(lambda: b"suisha_outbox_refused 1.0\n" in urllib.request.urlopen(address).read())
    assert "Deleted row 3" in project.suisha("outbox", "drop", "3", "--yes", *app)
