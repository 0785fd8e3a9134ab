"""A PostgreSQL store that restarts, hangs or fails over holds up only what needs it."""

import contextlib
from concurrent.futures import ThreadPoolExecutor

import psutil
import psycopg
import pytest

from pgbouncerlab import PgBouncer
from postgreslab import Postgres
from suisha import App, StoreError
from suisha._stores.postgres import schema
from suisha._stores.postgres.url import PostgresUrl
from suisha._stores.protocol import Need, WritesRefused
from tests.stores.helpers import NOW, following, store_of, update
from tests.support import free_port, logged, wait_for, working

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def stopped(server):
    server.stop()
    try:
        yield
    finally:
        server.start()


@contextlib.contextmanager
def hung(server):
    with contextlib.ExitStack() as undo:
        for _ in ("the main process, which starts no more once it hangs", "and the others"):
            for process in server.processes():
                with contextlib.suppress(psutil.NoSuchProcess):
                    process.suspend()
                    undo.enter_context(contextlib.suppress(psutil.NoSuchProcess))
                    undo.callback(process.resume)
        yield


@pytest.mark.parametrize(("trouble", "pooled"), [(stopped, False), (stopped, True), (hung, False)])
def test_work_goes_on_once_jobs_wait_and_it_recovers_alone(lab, postgres, trouble, pooled, caplog):
    caplog.set_level("INFO")
    with PgBouncer(free_port(), postgres) if pooled else contextlib.nullcontext(postgres) as server:
        app, ran = App(store=server.url.replace("postgres@", "postgres:hunter2@")), []
        # A claim that the server grants after its caller has given up lasts for one lease.
        app.queue("default", visibility=5)
        plain = app.job(name="plain")(lambda: ran.append("plain"))
        careful = app.job(name="careful", once=True)(lambda: ran.append("careful"))
        with working(app):
            wait_for(app.admin.workers)
            with trouble(postgres):
                handles = app.enqueue_many([careful.prepare()] + [plain.prepare()] * 200)
                wait_for(lambda: len(ran) == 200 and logged(caplog, "store is failing"))
                assert ran == ["plain"] * 200
            wait_for(lambda: logged(caplog, "store has recovered") and len(ran) == 201)
        assert {handles[0].status(), handles[-1].status()} == {"success"}
        app.close()
    assert "Store: postgresql://127.0.0.1:" in caplog.text
    assert "hunter2" not in caplog.text


def test_a_restart_between_two_calls_fails_neither_and_loses_nothing(postgres):
    store, need = store_of(App(broker="local")), Need("key", 1, 600)
    store.acquire([("first", [need])])
    postgres.stop()
    postgres.start()
    assert store.acquire([("second", [need])])[0].holder == "first"
    postgres.ask(
        "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE application_name = 'suisha'"
    )
    assert store.acquire([("third", [need])])[0].holder == "first"


def test_a_call_that_waits_for_a_lock_leaves_nothing_waiting(postgres):
    admin = App(broker="local").admin
    admin.pause("before")
    with psycopg.connect(postgres.url) as other:
        other.execute("LOCK suisha_store.board")
        with pytest.raises(StoreError, match=r"lock timeout|did not answer"):
            admin.pause("during")
        wait_for(lambda: not postgres.ask("SELECT 1 FROM pg_locks WHERE NOT granted"))
    assert (admin.is_paused("before"), admin.is_paused("during")) == (True, False)


def test_a_standby_is_read_refuses_writes_and_takes_over(postgres, caplog, monkeypatch):
    monkeypatch.setattr("suisha._stores.broadcasts._LONGEST_GAP", 600)
    store_of(App(broker="local")).write([update("old", life=1), update("new", "c")], [])
    with Postgres(free_port(), standby_of=postgres) as standby:
        reader = store_of(App(broker="local", store=standby.url))
        assert reader.buckets(NOW + 9_000_000) == {"c": 1}
        with pytest.raises(WritesRefused, match="read-only"):
            reader.write([], [])

        hosts = f"127.0.0.1:{standby.port},127.0.0.1:{postgres.port}"
        app = App(broker="local", store=f"postgresql://postgres@{hosts}/postgres")
        app.admin.pause("copied")
        with following(app) as board:
            wait_for(lambda: reader.posted(["pause:copied"]) == [True])
            standby.ask("SELECT pg_promote()")
            app.admin.pause("lost")
            wait_for(lambda: "lost" in board.paused)
            assert reader.posted(["pause:lost"]) == [False]
            with stopped(postgres):
                wait_for(lambda: logged(caplog, "put back 1 "))
        assert reader.posted(["pause:copied", "pause:lost"]) == [True, True]


def test_it_leaves_a_connection_that_has_become_read_only(postgres):
    """New connections can write, as when the URL's name has moved to a new primary."""
    store = store_of(App(broker="local"))
    store.post([("before", 60)])
    postgres.ask("ALTER ROLE postgres SET default_transaction_read_only = on")
    try:
        stale = store_of(App(broker="local"))
        assert stale.posted(["before"]) == [True]
    finally:
        with psycopg.connect(postgres.url) as db:
            db.execute("SET TRANSACTION READ WRITE")
            db.execute("ALTER ROLE postgres RESET default_transaction_read_only")
    stale.post([("after", 60)])
    assert store.posted(["after"]) == [True]


def test_a_server_with_room_for_one_connection_serves_every_call(postgres):
    postgres.ask("CREATE ROLE limited LOGIN CONNECTION LIMIT 1")
    try:
        schema.migrate(PostgresUrl(postgres.url), ["limited"])
        store = store_of(App(broker="local", store=postgres.url.replace("postgres@", "limited@")))
        with ThreadPoolExecutor(8) as pool:
            marks = pool.map(lambda _: store.advance([("m", 0, 1, 60)])[0], range(200))
            assert sorted(marks) == [*range(1, 201)]
    finally:
        postgres.ask("DROP OWNED BY limited; DROP ROLE limited")


def test_a_worker_puts_back_its_pause_when_the_schema_is_dropped(postgres, caplog, monkeypatch):
    monkeypatch.setattr("suisha._stores.broadcasts._LONGEST_GAP", 600)
    app = App(broker="local")
    app.admin.pause("q")
    with following(app):
        postgres.ask("ALTER SCHEMA suisha_store RENAME TO dropped; DROP SCHEMA dropped CASCADE")
        wait_for(lambda: logged(caplog, "put back 1 "))
    assert app.admin.is_paused("q")
