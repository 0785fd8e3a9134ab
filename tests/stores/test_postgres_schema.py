"""The PostgreSQL store makes its schema once, says who may, and keeps its tables small."""

import time
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from postgreslab import Postgres
from suisha import App, StoreError
from suisha._stores.postgres import schema
from suisha._stores.postgres import store as store_module
from suisha._stores.postgres.url import PostgresUrl
from suisha._stores.protocol import Need
from tests.stores.helpers import NOW, TOP, store_of, update
from tests.support import free_port, wait_for

pytestmark = pytest.mark.slow


@pytest.fixture
def role(postgres):
    """The URL of a role that may create nothing."""
    postgres.ask("CREATE ROLE shop LOGIN")
    yield postgres.url.replace("postgres@", "shop:hunter2@")
    postgres.ask("DROP OWNED BY shop CASCADE; DROP ROLE shop")


@pytest.mark.parametrize("server", ["postgres", "pgbouncer"])
def test_of_many_that_start_together_one_migrates(server, request, postgres):
    url = request.getfixturevalue(server).url
    with ThreadPoolExecutor(8) as pool:
        assert sorted(pool.map(schema.migrate, [PostgresUrl(url)] * 8)) == [0] + [1] * 7
        postgres.ask("DROP SCHEMA suisha_store CASCADE")
        stores = [store_of(App(broker="local", store=url)) for _ in range(8)]
        marks = pool.map(lambda store: store.advance([("m", 0, 1, 60)])[0], stores)
        assert sorted(marks) == [*range(1, 9)]


def test_a_role_that_may_not_migrate_is_told_the_command_which_then_works(postgres, role, project):
    admin = App(broker="local", store=role).admin
    for said, flags in {"now at version 1": [], "already at": ["--grant", "shop"]}.items():
        with pytest.raises(StoreError, match="run: suisha store migrate --grant shop") as refused:
            admin.pause("q")
        assert "hunter2" not in str(refused.value)
        assert said in project.suisha("store", "migrate", *flags)
    admin.pause("q")
    assert (admin.is_paused("q"), admin.jobs()) == (True, [])
    assert 'role "shp" does not exist' in project.suisha(
        "store", "migrate", "--grant", "shp", status=1
    )
    assert "nothing to do" in project.suisha("store", "migrate", SUISHA_STORE="local")


def test_a_role_needs_no_more_than_a_schema_of_its_own(postgres, role):
    postgres.ask("CREATE SCHEMA suisha_store AUTHORIZATION shop")
    admin = App(broker="local", store=role).admin
    admin.pause("q")
    assert admin.is_paused("q")


def test_a_later_version_is_refused_by_name_even_while_connected(postgres):
    admin = App(broker="local").admin
    admin.pause("q")
    postgres.ask("UPDATE suisha_store.store_version SET version = 7")
    for use in (lambda: admin.pause("other"), lambda: schema.migrate(PostgresUrl(postgres.url))):
        with pytest.raises(StoreError, match=r"format version 7.*Upgrade Suisha"):
            use()
    assert postgres.ask("SELECT entry FROM suisha_store.board") == [("pause:q",)]


def test_a_database_that_cannot_hold_all_text_is_refused(postgres):
    postgres.ask("CREATE DATABASE latin ENCODING LATIN1 TEMPLATE template0")
    with pytest.raises(StoreError, match="encoding LATIN1"):
        App(broker="local", store=f"{postgres.url}?dbname=latin").admin.jobs()


def test_prefixes_and_schemas_keep_apps_apart(postgres):
    def use(store):
        found = [
            store.read(["a"], NOW),
            store.buckets(NOW),
            store.page(["b"], TOP, 0, 9),
            store.counters(["k"]),
            store.workers(),
            store.changes(0, 9),
            store.posted(["e"]),
            store.acquire([(f"{id(store)}", [Need("key", 1, 60)])])[0].blocked,
            store.advance([("m", 0, 1, 60)]),
        ]
        store.write([update()], [("k", "f", 1)])
        store.beat("w", "{}", 60)
        store.post([("e", 60)])
        return found

    others = [{"queue_prefix": "test-"}, {"store": f"{postgres.url}?schema=select"}]
    stores = [store_of(App(broker="local", **options)) for options in [{}, *others]]
    assert [use(each) for each in stores] == [[[None], {}, [], [{}], [], [], [False], -1, [1]]] * 3
    stores[1].remove("a")
    stores[1].forget(["w"])
    assert (stores[0].buckets(NOW), len(stores[0].workers())) == ({"b": 1}, 1)
    assert postgres.ask("SELECT * FROM pg_tables WHERE schemaname = 'public'") == []


def test_expired_records_go_in_batches_and_are_never_counted(postgres):
    store, later = store_of(App(broker="local")), NOW + 700_000_000
    store.write([update(f"{n}") for n in range(7000)] + [update("new", time=later)], [])
    for left in (2001, 1):
        assert store.buckets(later) == {"b": 1}
        assert postgres.ask("SELECT count(*) FROM suisha_store.records") == [(left,)]


def test_other_expired_rows_go_in_batches_too(postgres, monkeypatch):
    monkeypatch.setattr(store_module, "_SWEEP_EVERY", 0)
    store, names = store_of(App(broker="local")), [f"{n}" for n in range(1200)]
    store.acquire([(name, [Need("rate", 1200, 600)]) for name in names])
    store.advance([(name, 0, 1, 600) for name in names])
    store.post([(name, 600) for name in names])
    store.write([], [("k", name, 1) for name in names])
    tables = [f"suisha_store.{name}" for name in ("permits", "marks", "board", "counters")]
    for table in tables:
        postgres.ask(f"UPDATE {table} SET ends = 1 WHERE id <> (SELECT id FROM {table} LIMIT 1)")
    sizes = ", ".join(f"(SELECT count(*) FROM {table})" for table in tables)
    for left in (200, 1, 1):
        store.beat("w", "{}", 60)
        assert postgres.ask(f"SELECT {sizes}, count FROM suisha_store.permit_counts") == [
            (left,) * 5
        ]


def test_a_call_reads_few_pages_even_with_plans_made_for_empty_tables(postgres):
    url = PostgresUrl(postgres.url)
    schema.migrate(url)
    postgres.ask("VACUUM ANALYZE")

    def pages(db, n):
        calls = f"""
            write('', '[[["r{n}", "b", 1, {NOW}, 600, "", "", "", 0, false]]]', '[]'),
            write('', '[]', '[["k{n}", "f", 1]]'),
            read('', '["r{n}"]', {NOW}), buckets('', {NOW}), page('', '["b"]', {NOW}, 'r', 0, 1),
            counters('', '["k{n}"]'), evict('', 'b', 1), remove('', 'r{n}'),
            acquire('', '[["o{n}", [["rate", 99999, 600, false], ["k{n}", 1, 600, true]]]]'),
            renew('', '[["rate", "o{n}", 600]]'), release('', '[["rate", "o{n}", 0]]'),
            advance('', '[["m{n}", 0, 1, 600]]'), post('', '[["e{n}", 600]]', 0),
            changes('', 0, 1), broadcasts('', '["e{n}"]'), sweep(1000)"""
        with db.transaction():
            db.execute("SELECT suisha_store.set_up('suisha_store', 1)")
            [[[plan]]] = db.execute(f"EXPLAIN (ANALYZE, BUFFERS, FORMAT JSON) SELECT {calls}")
        return plan["Plan"]["Shared Hit Blocks"] + plan["Plan"]["Shared Read Blocks"]

    with psycopg.connect(postgres.url, autocommit=True) as db:
        pages(db, 0)
        store, names = store_of(App(broker="local")), [f"{n:0200}" for n in range(6000)]
        store.write([update(name) for name in names], [(name, "f", 1) for name in names])
        store.acquire([(name, [Need("rate", 99_999, 600)]) for name in names])
        store.advance([(name, 0, 1, 600) for name in names])
        store.post([(name, 600) for name in names])
        assert pages(db, 1) < 250


def test_doctor_names_each_unsafe_setting(postgres, project):
    def advice():
        url = f"{postgres.url}?options=-c%20synchronous_commit%3Doff"
        return " ".join(store_of(App(broker="local", store=url)).advice())

    output = project.suisha("doctor", "--broker", "local")
    assert f"store: postgresql://127.0.0.1:{postgres.port}/postgres" in output
    assert output.count("warning  store") == output.count("fsync is off") == 1
    assert "synchronous_commit is off" in advice()
    try:
        postgres.ask("ALTER SYSTEM SET autovacuum = off")
        postgres.ask("SELECT pg_reload_conf()")
        wait_for(lambda: "Autovacuum is off" in advice())
    finally:
        postgres.ask("ALTER SYSTEM RESET autovacuum")
        postgres.ask("SELECT pg_reload_conf()")


def test_doctor_names_a_standby_that_would_lose_steps():
    with Postgres(free_port()) as primary:
        store = store_of(App(broker="local", store=primary.url))
        assert store.workflow_advice() == []
        with Postgres(free_port(), standby_of=primary):
            wait_for(lambda: "synchronous_standby_names" in "".join(store.workflow_advice()))
            primary.ask("ALTER SYSTEM SET synchronous_standby_names = '*'")
            primary.ask("SELECT pg_reload_conf()")
            wait_for(lambda: store.workflow_advice() == [])


def test_doctor_names_a_crowded_server_and_an_old_transaction(postgres, monkeypatch):
    monkeypatch.setattr("suisha._stores.postgres.advice._LONG_TRANSACTION", 0.2)
    monkeypatch.setattr("suisha._stores.postgres.advice._CROWDED", 0.02)
    with psycopg.connect(postgres.url) as other:
        other.execute("SELECT pg_current_xact_id()")
        time.sleep(0.3)
        advice = " ".join(store_of(App(broker="local")).advice())
    assert "of its 100 connections are in use" in advice
    assert "A transaction has been open" in advice


@pytest.mark.parametrize(("name", "why"), [("public", "everyone's"), ("shop", "table orders")])
def test_a_schema_that_is_not_its_own_is_refused(postgres, name, why):
    postgres.ask("CREATE SCHEMA shop; CREATE TABLE shop.orders ()")
    try:
        with pytest.raises(StoreError, match=f"needs a schema of its own, and {name} .*{why}"):
            App(broker="local", store=f"{postgres.url}?schema={name}").admin.counts()
    finally:
        postgres.ask("DROP SCHEMA shop CASCADE")
