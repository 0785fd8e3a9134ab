"""What becomes of a job: success, retries, waits and dead letters."""

import asyncio
import json
import time
from datetime import UTC, datetime, timedelta

import pytest

from suisha import JobTimeout, Reject, Retry, Snooze, current
from suisha._core.sqs import Attribute, Outgoing, QueueInfo
from tests.support import broker_of, depth, job_body, logged, on_io, put, take, wait_for, working

AT_ONCE = Retry(attempts=3, delay=0)


def test_sync_and_async_jobs_run_and_are_deleted(either):
    ran = []

    @either.job
    def plain(n: int, word: str = "default"):
        ran.append((n, word, current().name, current().queue, current().attempt))

    @either.job
    async def awaited(n: int):
        ran.append((n, current().id))

    plain.enqueue(1)
    handle = awaited.enqueue(2)
    with working(either):
        wait_for(lambda: depth(either) == 0)
    assert sorted(ran) == [(1, "default", "plain", "default", 1), (2, handle.id)]


def test_a_job_in_the_go_format_sent_with_boto3_runs(lab, app, sqs):
    ran = []
    app.job(name="SendMail")(lambda to="nobody": ran.append(to))
    bodies = [
        job_body("SendMail", to="a@example.com"),
        job_body("SendMail", {"payload": ""}),
        "\ufeff \n" + job_body("SendMail", {"payload": None}) + "\r\n",
    ]
    for body in bodies:
        sqs().send_message(QueueUrl=f"{lab.endpoint}/000000000000/default", MessageBody=body)
    with working(app):
        assert lab.wait_empty("default", 30)
    assert sorted(ran) == ["a@example.com", "nobody", "nobody"]


def test_three_attempts_are_three_runs_and_one_whole_dead_letter(either, caplog):
    runs = []

    @either.job(retry=AT_ONCE)
    def fails(n: int):
        runs.append((current().id, current().attempt, json.loads(current().message.body)["status"]))
        raise ValueError("no luck")

    body, attributes = job_body("fails", {"tenant": [1]}, n=7), {"k": Attribute("String", "v")}
    put(either, "default", Outgoing(body, attributes))
    with working(either):
        [dead] = take(either, "default-dead", 1)
    sent, kept = json.loads(body), json.loads(dead.body)
    assert runs == [(sent["id"], 1, "queued"), *[(sent["id"], n, "retrying") for n in (2, 3)]]
    assert kept.pop("suisha") == {"v": 1, "generation": 1, "error": "ValueError: no luck"}
    assert kept | {"updated_at": ""} == sent | {"updated_at": ""}
    assert (dead.attributes, depth(either)) == (attributes, 0)
    assert caplog.text.count('raise ValueError("no luck")') == 3
    assert "runner.py" not in caplog.text


def test_a_retry_waits_in_the_broker(lab, app):
    app.job(name="fails", retry=Retry(delay=100))(lambda: 1 / 0).enqueue()
    with working(app):
        wait_for(lambda: lab.ledger("default")["deleted"])
    [copy] = lab.peek("default")
    assert 70 < copy["VisibleIn"] <= 101
    assert lab.ledger("default")["in_flight"] == 0


def test_snooze_uses_no_attempt_and_reject_needs_none(either):
    attempts = []

    @either.job(retry=Retry(attempts=2))
    async def picky():
        attempts.append(current().attempt)
        raise Snooze(0) if len(attempts) < 5 else Reject("no such user")

    picky.enqueue()
    with working(either):
        [dead] = take(either, "default-dead", 1)
    assert attempts == [1] * 5
    assert json.loads(dead.body)["suisha"]["error"] == "Reject: no such user"


@pytest.mark.parametrize("error", [SystemExit, KeyboardInterrupt, asyncio.CancelledError])
@pytest.mark.parametrize("name", ["plain", "awaited"])
def test_no_exception_of_a_handler_stops_the_worker(local, name, error):
    @local.job(retry=AT_ONCE)
    def plain():
        raise error

    @local.job(retry=AT_ONCE)
    async def awaited():
        raise error

    put(local, "default", job_body(name), job_body(name))
    with working(local, concurrency=1):
        take(local, "default-dead", 2)


def test_a_timeout_cancels_an_async_job_and_asks_a_sync_one_to_stop(local):
    errors = []
    local.on("failed")(lambda event: errors.append(event.error))

    @local.job(timeout=0.2, retry=Retry(attempts=1))
    async def awaited():
        await asyncio.sleep(60)

    @local.job(timeout=timedelta(seconds=0.2), retry=Retry(attempts=1))
    def plain():
        assert 0 <= current().time_left <= 0.2
        wait_for(lambda: current().stopping)

    awaited.enqueue()
    plain.enqueue()
    with working(local):
        take(local, "default-dead", 2)
    assert list(map(type, errors)) == [JobTimeout, JobTimeout]


def test_unreadable_bodies_are_dead_lettered_unchanged_and_the_rest_run(either):
    ran = []
    either.job(name="good")(lambda: ran.append(1))
    bad = ["plain text", job_body("good")[:40], "null", "{}", "[" * 100_000]
    bad.append(job_body("good", {"suisha": {"generation": 10**400}}))
    put(either, "default", job_body("good"), *bad, job_body("good"))
    with working(either):
        dead = take(either, "default-dead", len(bad))
        wait_for(lambda: depth(either) == 0)
    assert (sorted(d.body for d in dead), ran) == (sorted(bad), [1, 1])
    assert all(d.attributes["suisha.reason"].value.startswith("ArgumentError") for d in dead)


def test_arguments_of_the_wrong_type_are_dead_lettered_at_once(local):
    @local.job
    def typed(n: int):
        raise AssertionError

    put(local, "default", job_body("typed", n="seven"), job_body("typed"))
    with working(local):
        reasons = sorted(
            json.loads(d.body)["suisha"]["error"] for d in take(local, "default-dead", 2)
        )
    assert 'argument "n": Expected `int`, got `str`' in reasons[0]
    assert "the payload lacks n" in reasons[1]


def test_with_no_dead_letter_queue_a_job_stays_and_does_not_spin(lab, app, caplog):
    lab.create("bare")
    runs = []
    app.job(name="fails", queue="bare", retry=AT_ONCE)(lambda: runs.append(1) or 1 / 0).enqueue()
    with working(app):
        wait_for(lambda: logged(caplog, "stays in its queue"))
    [kept] = lab.peek("bare")
    assert len(runs) == 3
    assert kept["VisibleIn"] > 800
    assert logged(caplog, "has no dead-letter queue, so")


@pytest.mark.parametrize("attempts", [1, 3], ids=["dead letter", "retry"])
def test_the_original_survives_when_its_copy_is_denied(lab, app, attempts, caplog):
    app.job(name="fails", retry=Retry(attempts=attempts))(lambda: 1 / 0).enqueue()
    lab.set(denied=["SendMessage"])
    with working(app):
        wait_for(lambda: logged(caplog, "Allow sqs:SendMessage"))
    [kept] = lab.peek("default")
    assert kept["VisibleIn"] > 15
    assert lab.ledger("default")["deleted"] == 0


def test_deletes_that_fail_inside_a_batch_are_tried_again(lab, app):
    ran = []
    job = app.job(name="job")(lambda n: ran.append(n))
    app.enqueue_many(job.prepare(n) for n in range(100))
    lab.set(entry_failure_rate=0.3)
    with working(app):
        assert lab.wait_empty("default", 25)
    assert sorted(ran) == list(range(100))
    assert lab.ledger("default")["stale_deletes"] == 0


@pytest.mark.parametrize("delay", [901, 13 * 3600, 15 * 86_400])
def test_a_delay_of_any_length_ends_when_due_on_attempt_one(local, clock, delay):
    broker, runs = broker_of(local), []
    on_io(broker.configure("default", QueueInfo(dead_letters="default-dead", max_receives=3)))
    local.queue("default", visibility=43_200)
    job = local.job(name="job")(lambda: runs.append((clock.now(), current().attempt)))
    due = clock.now() + delay
    job.using(at=datetime.fromtimestamp(due, UTC)).enqueue()

    def step():
        """Longer than SQS's longest delay, as if no worker had been running for a while."""
        if on_io(broker.depth("default")).delayed == depth(local) == 1:
            clock.skip(min(max(due - clock.now(), 1), max(delay / 40, 900)))
        return runs

    with working(local):
        wait_for(step)
    [(when, attempt)] = runs
    assert when >= due
    assert attempt == 1
    assert depth(local, "default-dead") == 0


@pytest.mark.slow
def test_a_delay_outlasts_the_visibility_timeout_and_a_restart(lab, app):
    lab.create("short", VisibilityTimeout=2)
    runs, began = [], time.time()
    job = app.job(name="job", queue="short")(lambda: runs.append(time.time()))
    job.using(delay=6).enqueue()
    with working(app):
        with working(app):
            time.sleep(1)
        with working(app):
            assert lab.wait_empty("short", 30)
    [when] = runs
    assert when >= began + 6
    assert lab.ledger("short")["first_receive"] >= began + 6


@pytest.mark.parametrize(
    "body",
    [job_body("brand_new"), job_body("known", extra=1), job_body("known", {"suisha": {"v": 3}})],
    ids=["name", "argument", "format"],
)
def test_what_no_worker_knows_waits_an_hour_then_dies_with_the_reason(local, clock, body, caplog):
    local.queue("default", visibility=3600)
    local.job(name="known")(lambda: None)
    put(local, "default", body)

    def step():
        if on_io(broker_of(local).depth("default")).delayed == depth(local) == 1:
            clock.skip(700)
        return depth(local, "default-dead")

    with working(local):
        wait_for(step)
    assert clock.skipped >= 3600
    assert len(logged(caplog, "waits up to an hour")) == 1
    assert logged(caplog, "No worker knew it for an hour")


def test_a_new_job_waits_for_the_worker_that_knows_it(local, clock, caplog):
    local.job(name="old")(lambda: None)
    local.remote("new").enqueue()
    with working(local):
        wait_for(lambda: logged(caplog, 'No job "new"'))
    clock.skip(60)
    attempts = []
    local.job(name="new")(lambda: attempts.append(current().attempt))
    with working(local):
        assert wait_for(lambda: attempts) == [1]


def test_receives_are_not_attempts(lab, app, caplog):
    lab.create("tight", dead_letters="tight-dead", max_receives=3)
    attempts = []
    job = app.job(name="job", retry=AT_ONCE)(lambda: attempts.append(current().attempt))
    app.job(name="other", queue="tight", retry=AT_ONCE)(lambda: None)
    job.enqueue()
    for _ in range(3):
        on_io(broker_of(app).receive("default", 1, 1, 0, asyncio.Event()))
    with working(app):
        assert wait_for(lambda: attempts) == [1]
    assert logged(caplog, 'queue "tight" moves a message after 3 receives, which is too tight')
