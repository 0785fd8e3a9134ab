"""The PostgreSQL store stays exact when many connections use it at once."""

import asyncio
import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from suisha import App
from suisha._core import io
from suisha._stores.protocol import NEVER
from tests.stores.helpers import NOW, storage_of, store_of, update
from tests.support import on_io, wait_for

pytestmark = pytest.mark.slow
WAITING = "SELECT 1 FROM pg_locks WHERE NOT granted"


@pytest.fixture(params=["pgbouncer", "serializable"])
def url(request, postgres):
    if request.param == "pgbouncer":
        return request.getfixturevalue("pgbouncer").url
    return f"{postgres.url}?options=-c%20default_transaction_isolation%3Dserializable"


def test_processes_get_all_their_permits_or_none_and_never_too_many(url, postgres, project):
    """All ask for the same keys at about the same time, in batches of both sizes of lock."""
    project.write("""
        import random
        from suisha._core import io
        from suisha._stores.protocol import Need

        store = app._wiring.storage("").link.store
        io.run(store.advance([("ready", 0, 1, 600)]))
        while io.run(store.advance([("ready", 0, 0, 600)])) < [4]:
            time.sleep(0.002)
        for turn in range(60):
            asked = []
            for n in range(random.choice([2, 25])):
                keys = [(f"{turn} own {os.getpid()} {n}", 1), (f"{turn} few {n % 2}", 3)]
                keys += [(f"{turn} own too {os.getpid()} {n}", 1), (f"{turn // 10} many", 40)]
                random.shuffle(keys)
                asked.append((f"{os.getpid()} {turn} {n}", [Need(*key, 600) for key in keys]))
            for (owner, _), answer in zip(asked, io.run(store.acquire(asked))):
                if answer.blocked < 0:
                    note(owner)
    """)
    variables = {"SUISHA_STORE": url, "SUISHA_BROKER": "local"}
    for process in [project.start("jobs.py", **variables) for _ in range(4)]:
        assert process.wait(90) == 0, process.output()
    held = postgres.ask("SELECT key, owner FROM suisha_store.permits")
    by_key = Counter(key for key, _ in held)
    assert Counter(owner for _, owner in held) == {owner: 4 for [owner] in project.notes()}
    assert [count for key, count in by_key.items() if "many" in key] == [40] * 6
    assert max(count for key, count in by_key.items() if "few" in key) == 3


def test_writers_that_overlap_neither_deadlock_nor_lose_a_write(url):
    def write(rank):
        store, names = store_of(App(broker="local", store=url)), [f"{n}" for n in range(40)]
        for turn in range(15):
            random.Random(rank * 100 + turn).shuffle(names)
            attempt = {"attempt": f"{rank}", "attempt_began": rank}
            updates = [update(f"{turn} {n}", f"b{rank}", rank, **attempt) for n in names]
            store.write(updates, [("k", name, 1) for name in names])
            store.advance([(name, 0, 1, 600) for name in names])
            store.buckets(NOW)
        return store

    with ThreadPoolExecutor(5) as pool:
        store, *_ = pool.map(write, range(5))
    assert store.buckets(NOW) == {"b4": 600}
    assert store.read(["7 7"], NOW)[0].attempts == [*"01234"]
    assert set(store.counters(["k"])[0].values()) == set(store.advance([("7", 0, 0, 9)])) == {75}


def test_a_reader_misses_no_broadcast_whose_commit_is_slow(postgres):
    app = App(broker="local")
    store = store_of(app)
    store.post([("first", 60)])
    with psycopg.connect(postgres.url) as slow:
        slow.execute("SELECT suisha_store.set_up('suisha_store', 1)")
        slow.execute(f"""SELECT post('', '[["slow", 60]]', {NEVER})""")
        quick = io.submit(storage_of(app).link.store.post([("quick", 60)]))
        wait_for(lambda: quick.done() or postgres.ask(WAITING))
        seen = store.changes(0, 9)
    quick.result(60)
    seen += store.changes(seen[-1][0], 9)
    assert [entry for _, entry, _ in seen] == ["first", "slow", "quick"]


def test_any_number_of_calls_share_four_connections_and_give_them_back(postgres):
    app = App(broker="local", store=f"{postgres.url}?application_name=counted")
    store = storage_of(app).link.store
    connections = "SELECT pid FROM pg_stat_activity WHERE application_name = 'counted'"

    async def call_and_cancel():
        calls = [asyncio.create_task(store.advance([("m", 0, 1, 60)])) for _ in range(600)]
        await asyncio.sleep(0)
        for call in calls[::2]:
            call.cancel()
        return await asyncio.gather(*calls[1::2])

    assert sorted(on_io(call_and_cancel())) == [[n] for n in range(1, 301)]
    wait_for(lambda: 1 <= len(postgres.ask(connections)) <= 4)
    app.close()
    wait_for(lambda: not postgres.ask(connections))


def test_a_forked_child_leaves_its_parents_connection_alone(postgres, project):
    project.write("""
        import psycopg

        def connections():
            with psycopg.connect(os.environ["SUISHA_STORE"]) as db:
                query = "SELECT pid FROM pg_stat_activity WHERE application_name = 'suisha'"
                return set(db.execute(query))

        app.admin.pause("before")
        before = connections()
        if not (child := os.fork()):
            app.admin.pause("child")
            sys.exit()
        assert os.waitpid(child, 0)[1] == 0
        assert app.admin.is_paused("child")
        assert before and before <= connections()
    """)
    project.suisha("store", "migrate")
    project.run("jobs.py", SUISHA_BROKER="local")
