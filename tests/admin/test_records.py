import asyncio
import json
import threading
import time
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

import pytest

from suisha import App, JobCancelled, JobFailed, Progress, Retry, Snooze, SuishaError, current
from suisha._worker.reporting import heartbeat
from tests.support import depth, job_body, logged, put, wait_for, working


@dataclass
class Receipt:
    at: datetime


def test_a_record_tells_a_jobs_whole_life(stored):
    finish, noon = threading.Event(), datetime(2026, 1, 3, 12, tzinfo=UTC)

    @stored.job(retry=Retry(delay=0))
    def job(n: int) -> Receipt:
        assert current().attempt == 2, "no luck"
        current().progress(0.4, "page 4")
        finish.wait(60)
        return Receipt(noon)

    handle = job.enqueue(7)
    assert handle.status() == "queued"
    with working(stored, concurrency=3):
        wait_for(
            lambda: stored.admin.job(handle.id).progress == Progress(fraction=0.4, note="page 4")
        )
        assert handle.status() == "processing"
        [worker] = wait_for(lambda: [w for w in stored.admin.workers() if w.running])
        assert worker.running[0].id == handle.id
        assert worker.queues == ["default"]
        assert worker.concurrency == 3
        with pytest.raises(TimeoutError, match="is processing"):
            handle.result(timeout=0.05)
        finish.set()
        assert asyncio.run(job.handle(handle.id).aresult(timeout=30)) == Receipt(noon)
    record = stored.admin.job(handle.id)
    first, second = record.attempts
    assert record.name == "job"
    assert record.status == "success"
    assert record.arguments == {"n": 7}
    assert record.result == {"at": "2026-01-03T12:00:00Z"}
    assert "test_records.py:" in record.caller
    assert [(a.number, a.outcome, a.worker) for a in record.attempts] == [
        (1, "retrying", worker.id),
        (2, "success", worker.id),
    ]
    assert "no luck" in first.error
    assert "current().attempt == 2" in first.traceback
    assert record.created_at <= first.started_at <= first.ended_at <= second.started_at
    assert stored.admin.workers() == []
    assert handle.cancel() is False


def test_others_messages_get_a_record_when_first_seen(stored, lab):
    lab.create("orders", dead_letters="orders-dead")
    stored.job(name="greet")(lambda name: None)
    stored.consumer("orders", name="on_order")(lambda body: None)
    put(stored, "default", body := job_body("greet", name="go"))
    id = stored.queue("orders").send("plain text")
    stored.drain()
    job, message = stored.admin.job(json.loads(body)["id"]), stored.admin.job(id)
    assert job.status == "success"
    assert job.arguments == {"name": "go"}
    assert job.caller == "main.go:42"
    assert message.name == "on_order"
    assert message.queue == "orders"
    assert message.arguments == "plain text"


@pytest.mark.parametrize(
    ("function", "error", "complaint"),
    [
        (lambda: 1 / 0, JobFailed, "ZeroDivisionError"),
        (lambda: object(), SuishaError, "could not be written as JSON"),
        (lambda: "x" * 70_000, SuishaError, "the limit is 65,536"),
    ],
)
def test_a_result_that_is_not_there_says_why(local, function, error, complaint):
    handle = local.job(name="job", retry=Retry(attempts=1))(function).enqueue()
    with working(local), pytest.raises(error, match=complaint):
        handle.result(timeout=30)


def test_redacted_arguments_reach_no_record_or_log(stored, caplog):
    @stored.job(redact=["card", "pin"], retry=Retry(attempts=1))
    def pay(card: str, owner: dict):
        current().progress(0.5, f"charging {card}")
        raise ValueError(f"{card!r} with {owner['pin']} was refused")

    # Neither can turn up by chance in an id, a time or a duration, as a few digits would.
    pin = 987654321098765432
    handle = pay.enqueue("visa\\gold", {"name": "ann", "pin": pin})
    before = stored.admin.job(handle.id)
    stored.drain()
    record = stored.admin.job(handle.id)
    assert record.arguments == {"card": "[redacted]", "owner": {"name": "ann", "pin": "[redacted]"}}
    shown = repr((before, record, logged(caplog, "was refused"))) + caplog.text
    assert "visa" not in shown
    assert "gold" not in shown
    assert str(pin) not in shown
    assert "raise ValueError" in caplog.text


def test_redaction_covers_a_whole_batch_bytes_and_values_that_are_cut_short(local, caplog):
    @local.consumer("q", batch=2, redact=["key"], retry=Retry(attempts=1))
    def consume(items: list[dict]):
        raise ValueError(items)

    @local.job(redact=["token", "raw"], retry=Retry(attempts=1))
    def job(token: str, raw: bytes):
        raise ValueError(token[:40], raw)

    local.queue("q").send_many([{"key": "hush-one"}, {"key": "hush-two"}])
    job.enqueue("hush" * 100, b"hush-raw")
    local.drain()
    assert len(local.admin.jobs(status="failed")) == 3
    assert "hush" not in repr((local.admin.jobs(), logged(caplog, "")))


def test_listing_counts_and_history(stored):
    good = stored.job(name="good")(lambda: time.sleep(0.02))
    bad = stored.job(name="bad", retry=Retry(attempts=2, delay=0))(lambda: 1 / 0)
    stored.enqueue_many([good.prepare()] * 25 + [bad.prepare()] * 5)
    stored.drain()
    between, admin = datetime.now(UTC), stored.admin
    later = good.using(delay=600).enqueue()

    listed = []
    while page := admin.jobs(limit=7, after=listed[-1].cursor if listed else None):
        listed += page
    assert (len({record.id for record in listed}), listed[0].id) == (31, later.id)
    assert listed == sorted(listed, key=lambda record: record.updated_at, reverse=True)
    assert abs(listed[0].due_at - between - timedelta(seconds=600)) < timedelta(seconds=30)
    filters = [
        {"status": "failed"},
        {"name": "good"},
        {"queue": "x"},
        {"since": between},
        {"until": between},
    ]
    assert [len(admin.jobs(**each)) for each in filters] == [5, 26, 0, 1, 30]
    counts = {status: count for status, count in admin.counts().items() if count}
    assert counts == {"success": 25, "failed": 5, "scheduled": 1}
    for points in (admin.history(), admin.history(last=86_400, step=3600, queue="default")):
        sums = [sum(getattr(p, kind) for p in points) for kind in ("success", "retrying", "failed")]
        assert sums == [25, 5, 5]
        assert len(points) in (60, 24)
        assert max(point.run_time or 0 for point in points) > 0.01


def test_successes_expire_after_a_day_and_failures_after_fourteen(local, clock):
    good = local.job(name="good")(lambda: None).enqueue()
    bad = local.job(name="bad", retry=Retry(attempts=1))(lambda: 1 / 0).enqueue()
    local.drain()
    clock.skip(86_401)
    assert (good.status(), [record.id for record in local.admin.jobs()]) == (None, [bad.id])
    clock.skip(13 * 86_400)
    assert (bad.status(), sum(local.admin.counts().values())) == (None, 0)


def test_a_killed_workers_job_does_not_stay_processing(lab, redis, project):
    project.write(f"""
        import {heartbeat.__name__} as heartbeat
        heartbeat.BEAT_LIFE = 3
        app.job(name="job")(lambda: time.sleep(600))
    """)
    handle, worker = App().remote("job").enqueue(), project.worker()
    wait_for(lambda: handle.status() == "processing")
    worker.kill()
    wait_for(lambda: handle.status() == "queued")
    assert [attempt.outcome for attempt in App().admin.job(handle.id).attempts] == ["lost"]


def test_a_job_that_is_handed_back_or_snoozes_is_not_processing(local):
    @local.job
    async def job(snooze: bool):
        await asyncio.sleep(0.4 if snooze else 600)
        raise Snooze(600)

    handles = [job.enqueue(False), job.enqueue(True)]
    with working(local):
        wait_for(lambda: [handle.status() for handle in handles] == ["processing", "scheduled"])
    assert [handle.status() for handle in handles] == ["queued", "scheduled"]


def test_a_cancelled_job_does_not_run_whatever_it_was_waiting_for(stored):
    runs, events = [], []
    stored.on("cancelled")(events.append)
    job = stored.job(name="job", retry=Retry(delay=3, jitter=0))(lambda: runs.append(1) or 1 / 0)
    queued, scheduled, retrying = job.enqueue(), job.using(delay=3).enqueue(), job.enqueue()
    assert queued.cancel()
    assert scheduled.cancel()
    with working(stored):
        wait_for(lambda: retrying.status() == "retrying")
        assert stored.admin.cancel(retrying.id)
        wait_for(lambda: depth(stored) == 0)
    assert runs == [1]
    assert len(events) == 3
    assert stored.admin.counts()["cancelled"] == 3
    with pytest.raises(JobCancelled):
        queued.result()


def test_cancelling_from_elsewhere_stops_running_jobs(lab, redis):
    app, stopped = App(), []

    @app.job
    async def awaited():
        try:
            await asyncio.sleep(600)
        finally:
            stopped.append("async")

    @app.job
    def plain():
        wait_for(lambda: current().stopping)
        stopped.append("sync")

    handles = [awaited.enqueue(), plain.enqueue()]
    with working(app):
        wait_for(lambda: app.admin.counts()["processing"] == 2)
        for handle in handles:
            App().admin.cancel(handle.id)
        assert lab.wait_empty("default", 30)
    records = [app.admin.job(handle.id) for handle in handles]
    assert [(r.status, r.attempts[0].outcome) for r in records] == [("cancelled", "cancelled")] * 2
    assert (sorted(stopped), lab.ledger("default")["sent"]) == (["async", "sync"], 2)


def test_a_cancellation_outlasts_the_record_and_the_cap(tmp_path, clock):
    app, runs = App(broker="local", max_records=1, keep_success=60), []
    app._wiring.clock = clock.clock
    job = app.job(name="job")(lambda: runs.append(1))
    for _ in range(5):
        job.using(delay=3 * 86_400).enqueue().cancel()
    clock.skip(3 * 86_400 + 1)
    app.drain()
    assert (runs, depth(app)) == ([], 0)


def test_cancelling_a_resting_head_frees_its_group(local):
    runs = []
    job = local.job(name="job", queue="q.fifo")(lambda n: runs.append(n) or 1 / n).using(group="g")
    head, _ = job.enqueue(0), job.enqueue(1)
    with working(local):
        wait_for(lambda: head.status() == "retrying")
        head.cancel()
        wait_for(lambda: runs == [0, 1], 15)


def test_a_pause_holds_for_every_worker_until_it_is_resumed(stored):
    runs = []
    stored.consumer("default", name="c")(lambda _: runs.append(current().attempt))
    with working(stored), working(stored):
        wait_for(lambda: len(stored.admin.workers()) == 2)
        stored.admin.pause("default")
        stored.queue("default").send_many(["abc"] * 3)
        assert stored.drain().reason == "empty"
        time.sleep(1.5)
        assert runs == []
        assert stored.admin.is_paused("default") is True
        stored.admin.resume("default")
        wait_for(lambda: len(runs) == 3)
    assert runs == [1, 1, 1]


@pytest.mark.slow
def test_the_commands(project, monkeypatch):
    monkeypatch.setenv("SUISHA_BROKER", "local")
    app = App()

    @app.job(retry=Retry(attempts=1))
    def fails(text: str):
        raise ValueError(text)

    failed = fails.enqueue("\x1b[2Jboom")
    app.drain()
    waiting = fails.enqueue("later")
    app.flush()
    listing, shown = project.suisha("jobs", "list"), project.suisha("jobs", "show", failed.id)
    assert [line.split()[1] for line in listing.splitlines()] == ["STATUS", "queued", "failed"]
    assert "raise ValueError(text)" in shown
    assert "\x1b" not in listing + shown
    [record] = json.loads(project.suisha("jobs", "list", "--status", "failed", "--json"))
    assert record["arguments"] == {"text": "\x1b[2Jboom"}
    assert "There are: queued" in project.suisha("jobs", "list", "--status", "dead", status=1)
    project.suisha("jobs", "cancel", waiting.id, status=1)
    assert waiting.status() == "queued"
    project.suisha("jobs", "cancel", waiting.id, "--yes")
    assert waiting.status() == "cancelled"
    for command, paused in {"pause": True, "resume": False}.items():
        project.suisha("queues", command, "default")
        assert app.admin.is_paused("default") is paused
