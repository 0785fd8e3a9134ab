"""`debounce` and `unique_until="start"`."""

import asyncio
import threading

import pytest
import sqlalchemy

import suisha.sqlalchemy
from suisha import App, EnqueueError, Retry, current
from suisha.testing import harness
from tests.support import broker_of, on_io, wait_for, working


@pytest.fixture
def runs():
    return []


@pytest.fixture
def job(h, runs):
    @h.app.job
    def reindex(edit: int, fails: bool = False):
        runs.append((edit, round(h.seconds())))
        assert not fails

    return reindex


def test_it_runs_once_calls_have_paused_with_the_last_arguments(h, job, runs):
    debounced, handles = job.using(unique="doc", debounce=5), []
    for edit in range(4):
        handles.append(debounced.enqueue(edit))
        h.advance(3)
        h.run(delayed=False)
    assert (len(set(handles)), h.enqueued(job)) == (1, [{"edit": 3, "fails": False}])
    h.run()
    assert runs[0][0] == 3
    assert runs[0][1] in (14, 15)
    assert h.app.admin.job(handles[0].id).arguments == {"edit": 3}
    assert debounced.enqueue(4) != handles[0]


def test_debounce_max_ends_a_burst_that_never_pauses(h, job, runs):
    for edit in range(10):
        job.using(unique="doc", debounce=5, debounce_max=12).enqueue(edit)
        h.advance(4)
        h.run(delayed=False)
    assert [edit for edit, _ in runs] == [2, 5, 8]


def test_a_call_during_a_run_gets_a_run_of_its_own(h, runs):
    @h.app.job
    def reindex(edit: int):
        runs.append(edit)
        if edit == 2:
            reindex.using(unique="doc", unique_until="start").enqueue(3)

    for edit in (1, 2):
        reindex.using(unique="doc", unique_until="start").enqueue(edit)
    h.run()
    assert runs == [2, 3]


def test_a_newer_call_supersedes_a_retry(h, job, runs):
    debounced = job.using(unique="doc", debounce=20)
    older = debounced.enqueue(1, fails=True)
    h.run(max_messages=1)
    newer = debounced.enqueue(2)
    h.run()
    assert ([edit for edit, _ in runs], older.status(), newer.status()) == (
        [1, 2],
        "cancelled",
        "success",
    )
    assert "took its place" in h.app.admin.job(older.id).error


def test_a_call_that_was_never_sent_does_not_supersede_a_retry(lab, redis):
    app, runs = App(retry=Retry(delay=0)), []

    @app.job
    def job(edit: int):
        runs.append(edit)
        if len(runs) == 1:
            with pytest.raises(EnqueueError):
                job.using(unique="doc", unique_until="start", queue="missing").enqueue(2)
            raise ConnectionError

    job.using(unique="doc", unique_until="start").enqueue(1)
    app.drain(queues=["default"])
    assert runs == [1, 1]


def test_retries_and_the_dead_letter_keep_the_arguments_that_it_started_with(h, job, runs):
    for edit in (1, 2):
        handle = job.using(unique="doc", debounce=1).enqueue(edit, fails=True)
    h.run(raises=False)
    h.app.admin.dead("default").redrive()
    h.run(max_messages=1)
    assert ([edit for edit, _ in runs], handle.status()) == ([2] * 4, "retrying")


def test_a_redelivery_runs_nothing_again(runs):
    app = App(broker="sqs")
    job = app.job(name="job")(lambda edit: runs.append(edit))
    with harness(app, chaos=True) as h:
        job.using(unique="doc", debounce=1).enqueue(1)
        h.run()
    assert runs == [1]


@pytest.mark.parametrize("how", ["cancel", "purge", "vanish"])
def test_a_call_after_the_job_has_gone_is_followed_by_a_run(h, job, runs, how):
    debounced = job.using(unique="doc", debounce=5)
    handle = debounced.enqueue(1)
    if how == "vanish":
        on_io(broker_of(h.app).purge("default"))
        h.advance(36)
    else:
        handle.cancel() if how == "cancel" else h.app.admin.purge("default")
    later = debounced.enqueue(2)
    h.run()
    assert ([edit for edit, _ in runs], later.status()) == ([2], "success")


def test_the_last_calls_expiry_counts(h, job, runs):
    debounced = job.using(unique="doc", debounce=50, expires=10)
    debounced.enqueue(1)
    h.advance(40)
    debounced.enqueue(2)
    h.advance(55)
    h.run()
    handle = debounced.enqueue(3)
    h.advance(61)
    h.run()
    assert ([edit for edit, _ in runs], handle.status()) == ([2], "cancelled")


def test_runs_of_one_key_never_overlap(stored):
    events, release = [], threading.Event()

    @stored.job
    def slow(edit: int):
        events.append(f"start {edit}")
        release.wait(30)
        events.append(f"end {edit}")

    sent = slow.using(unique="doc", unique_until="start")
    with working(stored):
        sent.enqueue(1)
        wait_for(lambda: events)
        handle = sent.enqueue(2)
        wait_for(lambda: handle.status() == "scheduled")
        release.set()
        handle.result(timeout=30)
    assert events == ["start 1", "end 1", "start 2", "end 2"]


def test_thousands_of_calls_send_one_message(lab, redis):
    app, runs = App(), []
    job = app.job(name="job")(lambda edit: runs.append((edit, current().headers["edit"])))

    async def burst():
        for first in range(0, 2000, 100):
            calls = [
                job.using(unique="doc", debounce=1, headers={"edit": str(n)}).aenqueue(n)
                for n in range(first, first + 100)
            ]
            handles = await asyncio.gather(*calls)
        return handles[-1]

    handle = asyncio.run(burst())
    assert lab.ledger("default")["sent"] == 1
    with working(app):
        handle.result(timeout=30)
    assert runs == [(1999, "1999")]


def test_through_the_outbox_only_committed_calls_count(h, job, runs, tmp_path):
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    suisha.sqlalchemy.install(h.app, engine).create(engine)
    handles = []
    for edit in (1, 2, 3):
        with engine.connect() as connection:
            handles.append(
                job.using(unique="doc", debounce=5, transaction=connection).enqueue(edit)
            )
            connection.commit() if edit < 3 else connection.rollback()
    h.run()
    assert ([edit for edit, _ in runs], handles[0]) == ([2], handles[1])
    engine.dispose()


def test_a_call_that_the_store_has_forgotten_still_runs(lab, redis):
    app, runs = App(), []
    job = app.job(name="job")(lambda edit: runs.append(edit)).using(
        unique="a", unique_until="start"
    )
    job.enqueue(1)
    app.drain()
    [key] = redis.client.keys("*:documents:calls:item:*")
    snapshot = redis.client.hgetall(key)
    job.enqueue(2)
    redis.client.hset(key, mapping=snapshot)
    app.drain()
    assert runs == [1, 2]


def test_redriving_an_old_call_does_not_cancel_a_newer_ones_retry(h, job, runs):
    debounced = job.using(unique="doc", unique_until="start")
    debounced.enqueue(1, fails=True)
    h.run(raises=False)
    newer = debounced.enqueue(2, fails=True)
    h.run(max_messages=1)
    h.app.admin.dead("default").redrive()
    h.run(raises=False)
    assert (newer.status(), [edit for edit, _ in runs].count(2)) == ("failed", 3)


def test_a_later_call_may_shorten_the_wait(h, job, runs):
    job.using(unique="doc", debounce=600).enqueue(1)
    job.using(unique="doc", debounce=1).enqueue(2)
    h.run()
    assert runs in ([(2, 1)], [(2, 2)])
