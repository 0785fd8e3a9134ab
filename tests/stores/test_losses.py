"""When the store loses its data, it and each process come to agree again."""

import shutil
import threading
import time

import pytest

from redislab import Proxy, Redis
from suisha import App
from suisha._stores import broadcasts as board_module
from suisha._stores.protocol import BROADCAST_MEMORY
from tests.stores.helpers import following, storage_of, store_of
from tests.support import depth, logged, on_io, wait_for, working


@pytest.fixture(params=["restart", "flush", "folder", "file"])
def fragile(request, tmp_path):
    """Makes apps that share a store, and empties that store."""
    folder = tmp_path / "store"
    server = request.param in ("restart", "flush") and request.getfixturevalue("redis")

    def lose():
        if request.param == "restart":
            server.crash()
            server.start()
        elif request.param == "flush":
            server.client.flushall()
        elif request.param == "folder":
            shutil.rmtree(folder.rename(tmp_path / "gone"))
        else:
            (folder / "store.sqlite3").unlink()

    return lambda: App(broker="local", store=server.url if server else f"local:{folder}"), lose


def held_up(board):
    """Keeps a follower from reading, so that the test decides what it finds next."""
    on_io(board._syncing.acquire())

    async def release():
        board._syncing.release()

    return lambda: on_io(release())


@pytest.fixture(autouse=True)
def patient(monkeypatch):
    """A loaded machine must not make a follower look as if it had been away."""
    monkeypatch.setattr(board_module, "_LONGEST_GAP", 600, raising=False)


def test_a_paused_worker_and_the_store_agree_again_and_resume_works(fragile):
    make, lose = fragile
    app, ran = make(), []
    job = app.job(name="job")(lambda: ran.append(1))
    app.admin.pause("default")
    with working(app):
        wait_for(app.admin.workers)
        lose()
        operator, board = make().admin, storage_of(app).broadcasts
        wait_for(lambda: operator.is_paused("default") == ("default" in board.paused), 15)
        job.enqueue()
        operator.resume("default")
        wait_for(lambda: ran)


def test_a_worker_keeps_its_queue_paused_and_records_its_running_job_again(fragile, caplog):
    make, lose = fragile
    app, may_end = make(), threading.Event()
    handle = app.job(name="job")(lambda: may_end.wait(60)).enqueue()
    with working(app):
        wait_for(lambda: handle.status() == "processing")
        app.admin.pause("default")
        lose()
        wait_for(lambda: logged(caplog, "put back 1 "))
        assert make().admin.is_paused("default")
        wait_for(lambda: handle.status() == "processing")
        may_end.set()


def test_a_follower_puts_back_what_was_lost_with_the_life_that_it_had_left(fragile, caplog):
    make, lose = fragile
    lives = {"pause:q": 10**9, "cancel:a": 5000, "superseded:0:b": 700}
    store_of(make()).post([*lives.items(), ("pause:resumed", 0), ("unknown:x", 60)])
    with following(make()) as board:
        lose()
        wait_for(lambda: logged(caplog, "put back 3 "))
        there = {entry: left for _, entry, left in store_of(make()).changes(0, 99)}
    assert {e: there[e] for e in there if "marker" not in e} == pytest.approx(lives, abs=90)
    assert (board.losses, len(logged(caplog, "lost data"))) == (1, 1)
    assert [*board.paused, *board.cancelled, *board.superseded] == ["q", "a", "0:b"]


def test_what_an_operator_does_after_the_loss_wins(fragile, caplog):
    make, lose = fragile
    for queue in ("kept", "resumed"):
        make().admin.pause(queue)
    with following(make()) as board:
        go_on = held_up(board)
        lose()
        operator = make().admin
        operator.resume("resumed")
        operator.pause("new")
        go_on()
        wait_for(lambda: logged(caplog, "put back 1 "))
    assert [operator.is_paused(queue) for queue in ("kept", "resumed", "new")] == [1, 0, 1]
    assert set(board.paused) == {"kept", "new"}


def test_each_follower_counts_the_loss_even_if_nothing_is_left_to_put_back(fragile):
    make, lose = fragile
    with following(make()) as first, following(make()) as second:
        make().admin.pause("q")
        wait_for(lambda: first.paused and second.paused)
        go_on = held_up(second)
        lose()
        wait_for(lambda: first.losses and make().admin.is_paused("q"))
        go_on()
        wait_for(lambda: second.losses)
        on_io(second.sync())
    assert first.losses == 1
    assert second.losses == 1
    assert list(second.paused) == ["q"]


def test_the_loss_of_a_store_with_no_pause_or_cancellation_is_noticed_too(redis):
    with following(App(broker="local")) as board:
        redis.client.flushall()
        wait_for(lambda: board.losses)


def test_an_operators_old_copy_does_not_bring_a_pause_back(fragile):
    make, lose = fragile
    stale = make()
    stale.admin.pause("q")
    make().admin.resume("q")
    lose()
    board = storage_of(stale).broadcasts
    on_io(board.sync())
    assert board.paused == {}
    assert stale.admin.is_paused("q") is False


def test_nor_does_that_of_a_worker_that_was_frozen(redis, monkeypatch):
    app = App(broker="local")
    app.admin.pause("q")
    with following(app) as board:
        go_on = held_up(board)
        monkeypatch.setattr(board_module, "_LONGEST_GAP", 0)
        redis.client.flushall()
        go_on()
        wait_for(lambda: not board.paused)
    assert not app.admin.is_paused("q")


def test_a_replica_that_lagged_is_brought_up_to_date(redis, caplog):
    redis.client.config_set("repl-diskless-sync-delay", 0)
    with Redis() as replica, Proxy(redis) as name:
        app = App(broker="local", store=name.url)
        store = store_of(app)
        store.post([("pause:same", 600), ("pause:off", 600), ("pause:on", 0), ("cancel:off", 600)])
        with following(app) as board:
            replica.client.replicaof("127.0.0.1", redis.port)
            wait_for(lambda: replica.client.info()["master_link_status"] == "up")
            replica.client.replicaof("NO", "ONE")
            store.post([("pause:off", 0), ("pause:on", 600), ("cancel:off", 0), ("cancel:on", 600)])
            on_io(board.sync())
            name.target = replica
            redis.crash()
            wait_for(lambda: logged(caplog, "put back 4 "))
        names = ["pause:same", "pause:on", "cancel:on", "pause:off", "cancel:off"]
        assert store.posted(names) == [True] * 3 + [False] * 2
        assert (set(board.paused), set(board.cancelled)) == ({"same", "on"}, {"on"})


@pytest.mark.slow
def test_a_board_of_several_pages_is_put_back_whole(redis, caplog):
    app, entries = App(broker="local"), [f"cancel:{n}" for n in range(11_000)]
    store_of(app).post([(entry, 600) for entry in entries])
    with following(app) as board:
        redis.client.flushall()
        wait_for(lambda: logged(caplog, "put back 11000 "))
    assert all(store_of(app).posted(entries)) is True
    assert len(board.cancelled) == 11_000


def test_entries_that_change_or_grow_old_are_not_taken_for_a_loss(local, clock):
    store = store_of(local)
    with following(local) as board:
        for life in (600, 60, 0, 600):
            store.post([("cancel:a", life)])
            on_io(board.sync())
        for _ in range(3):
            clock.skip(9 * BROADCAST_MEMORY)
            store.post([(f"cancel:{clock.skipped}", 0)])
            on_io(board.sync())
    assert board.losses == 0


def test_a_resume_is_heard_whichever_of_two_clocks_is_ahead(redis):
    """A process's reading of the server's clock can be a little off, in either direction."""
    app = App(broker="local")
    app.admin.pause("q")
    app.admin.resume("q")
    ends = redis.client.zscore("suisha:{main}:board:ends", "pause:q")
    assert ends < (time.time() - 30) * 1000
    ahead = int(time.time() + 600) * 1000
    redis.client.zadd("suisha:{main}:board:ends", {"pause:q": ahead})
    redis.client.zadd("suisha:{main}:board:serials", {"pause:q": ahead * 1000 + 1})
    on_io(storage_of(app).broadcasts.sync())
    assert storage_of(app).broadcasts.paused == {}
    assert app.admin.is_paused("q") is False


@pytest.mark.parametrize("queue", ["default", "jobs.fifo"])
def test_a_worker_that_has_not_heard_of_a_retry_does_not_drop_it(lab, redis, queue):
    lab.create("jobs.fifo")
    app, operator, runs = App(), App(), []
    for each in (app, operator):
        job = each.job(name="job", queue=queue)(lambda: runs.append(1))
    handle = job.using(group="g" if "fifo" in queue else None).enqueue()
    assert handle.cancel()
    with working(app):
        wait_for(lambda: depth(app, queue) == 0)
        catch_up, receives = held_up(storage_of(app).broadcasts), lab.ledger(queue)["received"]
        operator.admin.retry(handle.id)
        wait_for(lambda: lab.ledger(queue)["received"] > receives + 1 or not depth(app, queue))
        catch_up()
        assert depth(app, queue) or runs
        wait_for(lambda: runs)
