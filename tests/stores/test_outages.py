"""The store never holds up work, and stays within its bounds."""

import contextlib
import signal
import sqlite3
import sys
import time
from contextlib import closing

import pytest

from redislab import Redis
from suisha import App, ConfigError, EnqueueError, Limit, Retry, StoreError
from suisha._stores import journal
from suisha._stores.redis_client import RedisClient
from tests.support import job_body, logged, wait_for, working


@pytest.mark.parametrize("how", ["stops", "hangs"])
def test_work_goes_on_once_jobs_wait_and_it_recovers_alone(lab, redis, how, caplog):
    app, ran = App(), []
    plain = app.job(name="plain")(lambda: ran.append("plain"))
    careful = app.job(name="careful", once=True)(lambda: ran.append("careful"))
    app.consumer("other", name="c", limit=Limit(concurrency=9))(lambda _: ran.append("consumed"))
    lab.create("other")
    with working(app), contextlib.ExitStack() as undo:
        wait_for(app.admin.workers)
        undo.callback(redis.process.send_signal, signal.SIGCONT)  # Or a failure could hang.
        redis.stop() if how == "stops" else redis.process.send_signal(signal.SIGSTOP)
        waiting = careful.enqueue()
        lab.fill("other", ["a"] * 300)
        handles = app.enqueue_many(plain.prepare() for _ in range(500))
        wait_for(lambda: lab.ledger("default")["left"] == 1 and logged(caplog, "store is failing"))
        with pytest.raises(EnqueueError, match="unique key could not be checked"):
            plain.using(unique="key").enqueue()
        with pytest.raises(StoreError):
            waiting.cancel()
        assert ran == ["plain"] * 500
        assert lab.ledger("other")["received"] < 200
        redis.start() if how == "stops" else redis.process.send_signal(signal.SIGCONT)
        wait_for(lambda: len(ran) == 801 and not lab.ledger("other")["left"])
    assert (handles[0].status(), waiting.status()) == ("success", "success")
    assert lab.ledger("other")["received"] <= 300 + lab.ledger("other")["released"] <= 400
    assert len(logged(caplog, "The store")) == 2


def test_a_completion_is_written_before_the_delete(lab, redis):
    app = App()
    app.job(name="job", once=True)(lambda: redis.stop()).enqueue()
    with working(app):
        wait_for(lambda: redis.process.poll())
        time.sleep(1.5)
        assert lab.ledger("default")["deleted"] == 0
        redis.start()
        assert lab.wait_empty("default", 30)


def test_what_waits_for_a_store_that_is_down_is_bounded(lab, redis, monkeypatch, caplog):
    monkeypatch.setattr(journal, "_MAX_BYTES", 100_000)
    app = App()
    job = app.job(name="job")(lambda: None)
    redis.stop()
    app.enqueue_many(job.prepare() for _ in range(2000))
    redis.start()
    wait_for(lambda: logged(caplog, "statuses were not recorded"))
    assert 100 < app.admin.counts()["queued"] < 400


@pytest.mark.slow
def test_five_thousand_huge_failures_are_cut_capped_and_expire(lab, redis, caplog):
    caplog.set_level("CRITICAL", "suisha")
    app = App(max_records=1000, keep_failed=3600)

    @app.job(retry=Retry(attempts=1))
    async def fails(text: str):
        raise ValueError("水" * 20_000)

    rare = app.job(name="rare", retry=Retry(attempts=1))(lambda: 1 / 0).enqueue()
    lab.fill("default", (job_body("fails", text="x" * 9000) for _ in range(5000)))
    with working(app):
        assert lab.wait_empty("default", 100)
    [record] = app.admin.jobs(name="fails", limit=1)
    sizes = len(record.arguments), len(record.error), len(record.attempts[0].traceback)
    assert (sizes, rare.status()) == ((8192, 1000, 4000), "failed")
    assert 1000 <= app.admin.counts()["failed"] <= 3500
    lives = {key: redis.client.ttl(key) for key in redis.client.scan_iter(count=1000)}
    assert all(key.startswith("suisha:{main}:") for key in lives)
    lasting = {key.partition(":documents:")[2] for key, life in lives.items() if life < 0}
    assert lasting == {"version"}
    failed = [f"record:{each.id}" for each in app.admin.jobs(status="failed", limit=1000)]
    failed.append('index:["failed","default","fails"]')
    assert max(lives[f"suisha:{{main}}:{key}"] for key in failed) <= 3600
    assert len(lives) < 3600


def test_a_password_is_in_no_log_error_or_repr(lab, caplog):
    caplog.set_level("DEBUG")
    with Redis(password="right") as server:
        app = App(store=server.url.replace("right", "hunter2"))
        handle = app.job(name="job")(lambda: None).enqueue()
        with working(app):
            assert lab.wait_empty("default", 30)
        with pytest.raises(StoreError, match="AuthenticationError") as refused:
            handle.status()
        assert App(store=server.url).admin.jobs() == []
    with pytest.raises(ConfigError, match="%2F") as malformed:
        App(store="redis://:hunter2/x@cache:6379")
    with pytest.raises(ConfigError, match="%5B"):
        App(store="redis://:a[hunter2]b@cache")
    wiring = app._wiring
    shown = [
        logged(caplog, ""),
        refused.value,
        malformed.value,
        handle,
        wiring.given,
        wiring.settings,
    ]
    assert f"Store: redis://127.0.0.1:{server.port}/0" in caplog.text
    assert "hunter2" not in repr(shown)


def test_a_newer_layout_is_refused_by_name(redis, tmp_path):
    redis.client.set("suisha:{main}:version", 7)
    with closing(sqlite3.connect(tmp_path / "store.sqlite3")) as db:
        db.execute("PRAGMA user_version = 7")
    for store in (redis.url, f"local:{tmp_path}"):
        with pytest.raises(StoreError, match=r"format version 7.*Upgrade Suisha"):
            App(broker="local", store=store).admin.cancel("id")
    assert redis.client.keys() == ["suisha:{main}:version"]


def test_prefixes_keep_apps_apart(redis):
    App(broker="local", store=f"{redis.url}?prefix=shop", queue_prefix="test-").admin.pause("q")
    assert not App(broker="local").admin.is_paused("q")
    assert all(key.startswith("shop:{test-}:") for key in redis.client.scan_iter())


@pytest.mark.parametrize(
    "use",
    [
        lambda app: app.job(name="j", once=True)(lambda: None) and app.worker().run(),
        lambda app: app.job(name="j", cron="* * * * *")(lambda: None) and app.drain(),
        lambda app: app.job(name="j")(lambda: None).using(unique="key").enqueue(),
        lambda app: app.job(name="j")(lambda: None).enqueue().status(),
        lambda app: app.admin.jobs(),
    ],
)
def test_a_feature_that_needs_a_store_says_so(app, use):
    with pytest.raises(ConfigError, match=r"needs a store.*Set SUISHA_STORE"):
        use(app)


def test_a_missing_extra_gives_the_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "redis", None)
    with pytest.raises(ConfigError, match=r'pip install "suisha\[redis\]"'):
        App(broker="local", store="redis://127.0.0.1:9").admin.jobs()


def test_a_slow_import_of_the_client_is_not_taken_for_an_outage(redis, monkeypatch):
    def slowly(self, url, make=RedisClient.__init__):
        time.sleep(3.2)
        make(self, url)

    monkeypatch.setattr(RedisClient, "__init__", slowly)
    assert App(broker="local").admin.job("missing") is None
