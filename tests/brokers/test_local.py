import asyncio
import shutil
import sqlite3

import pytest

from suisha import App, EnqueueError
from suisha._brokers import local_queue
from suisha._core.sqs import Outgoing, QueueInfo
from tests.support import broker_of, depth, logged, on_io, put, take, wait_for


def poll(app, queue):
    return on_io(broker_of(app).receive(queue, 10, 0, 30, asyncio.Event()))


def test_retention_ends(local, clock, caplog):
    put(local, "q", "old")
    clock.skip(4 * 86_400 + 1)
    assert poll(local, "q") == []
    assert logged(caplog, "outlived the retention")


def test_deduplication_lasts_five_minutes_even_after_a_delete(local, clock):
    message = Outgoing("a", group="g", dedup="d")
    put(local, "q.fifo", message)
    on_io(broker_of(local).delete("q.fifo", [take(local, "q.fifo", 1)[0].receipt]))
    put(local, "q.fifo", message)
    assert depth(local, "q.fifo") == 0
    clock.skip(301)
    put(local, "q.fifo", message)
    assert depth(local, "q.fifo") == 1


def test_a_stale_receipt_deletes_nothing(local, clock):
    put(local, "q", "a")
    [first] = poll(local, "q")
    clock.skip(31)
    poll(local, "q")
    assert on_io(broker_of(local).delete("q", [first.receipt])) == [None]
    assert depth(local, "q") == 1


@pytest.mark.parametrize("name", ["q", "q.fifo"])
def test_the_cost_of_a_message_does_not_grow_with_the_backlog(name):
    """Counted in SQLite's own steps, behind a backlog that is delayed or blocked."""

    def steps(backlog):
        db, counted = sqlite3.connect(":memory:"), []
        for statement in local_queue.MIGRATIONS[0]:
            db.execute(statement)
        local_queue.configure(db, name, QueueInfo())
        queue, fifo = local_queue.LocalQueue(db, name, 0), name.endswith(".fifo")
        for n in range(backlog):
            queue.send(Outgoing("x", group="a", dedup=f"{n}") if fifo else Outgoing("x", delay=9))
        queue.receive(1, 30)
        db.set_progress_handler(lambda: counted.append(1), 1)
        queue.send(Outgoing("y", group="b", dedup="y") if fifo else Outgoing("y"))
        [got] = queue.receive(10, 30)
        queue.delete(got.receipt)
        db.close()
        return len(counted)

    assert steps(5000) == steps(20)


def test_what_was_confirmed_survives_kill_9(project, monkeypatch):
    monkeypatch.setenv("SUISHA_BROKER", "local")
    project.write("""
        for n in range(1_000_000):
            app.remote("x").enqueue(n=n)
            note(n)
    """)
    producers = [project.start("jobs.py") for _ in range(2)]
    wait_for(lambda: len(project.notes()) > 500)
    for producer in producers:
        producer.kill()
        producer.wait()
    assert 0 <= depth(App()) - len(project.notes()) <= 2


def test_a_file_of_a_later_version_is_refused_untouched(local, tmp_path):
    put(local, "q", "a")
    local.close()
    db = sqlite3.connect(tmp_path / "broker/broker.sqlite3")
    db.execute("PRAGMA user_version = 99")
    with pytest.raises(EnqueueError, match=r"format version 99.*Upgrade Suisha"):
        local.remote("x").enqueue()
    assert db.execute("SELECT body FROM bodies").fetchall() == [("a",)]
    db.close()


def test_a_file_that_is_no_database_is_named(local, tmp_path):
    (tmp_path / "broker").mkdir()
    (tmp_path / "broker/broker.sqlite3").write_text("not a database, " * 100)
    with pytest.raises(EnqueueError, match=r"broker\.sqlite3 cannot be used"):
        local.remote("x").enqueue()


def test_deleting_the_folder_starts_afresh(local, tmp_path):
    put(local, "q", "a")
    shutil.rmtree(tmp_path / "broker")
    put(local, "q", "b")
    assert [d.body for d in take(App(broker=f"local:{tmp_path}/broker"), "q", 1)] == ["b"]
