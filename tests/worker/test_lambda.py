"""Pushed batches. The test plays the mapping: it receives from sqslab, and calls the handler."""

import asyncio
import json
import shutil
import signal
import sys
import threading
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from lambdalab import RuntimeApi, sqs_event
from suisha import (
    App,
    ArgumentError,
    ConfigError,
    Message,
    Retry,
    SuishaError,
    UnfinishedRecords,
    current,
)
from tests.support import ROOT, job_body, wait_for


def seconds(left):
    deadline = time.monotonic() + left
    return SimpleNamespace(get_remaining_time_in_millis=lambda: (deadline - time.monotonic()) * 1e3)


@pytest.fixture
def push(lab, sqs):
    """Adds the messages to the queue, and returns the event for all that can be received."""
    client = sqs()

    def push(*messages, queue="default"):
        lab.fill(queue, messages)
        received = []
        while more := client.receive_message(
            QueueUrl=f"{lab.endpoint}/000000000000/{queue}",
            MaxNumberOfMessages=10,
            VisibilityTimeout=300,
            MessageSystemAttributeNames=["All"],
        ).get("Messages"):
            received += more
        lab.requests(reset=True)
        return sqs_event(queue, received)

    return push


@pytest.fixture
def runtime(project):
    """AWS's runtime client, running a handler of jobs.py."""
    with RuntimeApi() as api:
        api.start = lambda name: project.start("-m", "awslambdaric", f"jobs.{name}", **api.env)
        yield api


def failures(event, answer):
    ids = [failure["itemIdentifier"] for failure in answer["batchItemFailures"]]
    return [record["body"] for record in event["Records"] if record["messageId"] in ids]


def left(lab, queue="default"):
    return {message["Body"]: message["VisibleIn"] for message in lab.peek(queue)}


@pytest.mark.parametrize("partial", [False, True])
def test_a_batch_that_succeeds_runs_side_by_side_and_makes_no_request(lab, app, push, partial):
    together = threading.Barrier(5)
    app.consumer("default", name="c")(lambda _: together.wait(20))
    answer = app.lambda_handler(partial_batch=partial)(push(*"abcdefghij"), seconds(30))
    assert (answer, lab.requests()) == ({"batchItemFailures": []} if partial else None, {})


def test_without_partial_responses_the_rest_are_deleted_and_the_invocation_fails(lab, app, push):
    @app.consumer("default", retry=Retry(delay=100, jitter=0))
    def consume(n: int):
        assert n >= 12

    with pytest.raises(SuishaError, match="12 of 25 records must come back"):
        app.lambda_handler()(push(*map(str, range(25))), seconds(30))
    assert set(left(lab)) == set(map(str, range(12)))
    assert all(60 < wait <= 100 for wait in left(lab).values())


def test_with_partial_responses_only_what_must_come_back_is_listed(lab, app, push):
    @app.consumer("default")
    def consume(n: int):
        assert n

    event = push("0", "1", "junk")
    answer = app.lambda_handler(partial_batch=True)(event, seconds(30))
    assert (failures(event, answer), list(left(lab, "default-dead"))) == (["0"], ["junk"])
    assert "DeleteMessageBatch" not in lab.requests()


def test_a_job_retries_as_a_copy_so_its_record_is_finished(lab, app, push):
    app.job(name="fails")(lambda: 1 / 0)
    assert app.lambda_handler()(push(job_body("fails")), seconds(30)) is None
    assert [json.loads(body)["retry_count"] for body in left(lab)] == [0, 1]


@pytest.mark.parametrize("partial", [False, True])
def test_a_fifo_failure_brings_back_the_rest_of_its_group_only(lab, app, push, partial):
    lab.create("q.fifo")
    runs = []

    @app.consumer("q.fifo", retry=Retry(delay=0))
    def consume(name: str):
        runs.append((name, current().attempt))
        assert runs[-1] != ("A2", 1)

    entries = [
        {"MessageBody": name, "MessageGroupId": name[0], "MessageDeduplicationId": name}
        for name in ["A1", "A2", "A3", "B1"]
    ]
    handler, event = app.lambda_handler(partial_batch=partial), push(*entries, queue="q.fifo")
    if partial:
        assert failures(event, handler(event, seconds(30))) == ["A2", "A3"]
        assert sorted(runs) == [("A1", 1), ("A2", 1), ("B1", 1)]
    else:
        with pytest.raises(SuishaError, match="2 of 4"):
            handler(event, seconds(30))
        handler(push(queue="q.fifo"), seconds(30))
        assert runs[3:] == [("A2", 2), ("A3", 1)]


@pytest.mark.slow
@pytest.mark.parametrize("is_async", [False, True])
def test_ten_slow_records_with_four_seconds_left(lab, runtime, project, push, is_async):
    project.write(f"""
        def plain(body):
            time.sleep(1)
            note(body)

        async def awaited(body):
            await asyncio.sleep(1)
            note(body)

        app.consumer("default")({"awaited" if is_async else "plain"})
        handler = app.lambda_handler(concurrency=1, partial_batch=True)
    """)
    runtime.start("handler")
    runtime.invoke({"Records": []})
    event = push(*"abcdefghij")
    kind, answer, in_time = runtime.invoke(event, 4)
    finished = [body for [body] in project.notes()]
    assert kind == "response"
    assert in_time is True
    assert 1 <= len(finished) <= 3
    assert finished + failures(event, answer) == list("abcdefghij")


def test_a_batch_consumer_gets_the_event_without_waiting_for_its_window(app, push):
    sizes = []
    app.consumer("default", name="c", batch=20, window=600)(lambda batch: sizes.append(len(batch)))
    app.lambda_handler()(push(*["a"] * 25), seconds(30))
    assert sorted(sizes) == [5, 20]


def test_a_record_from_a_queue_with_no_handler_is_an_error_and_stays(lab, app, push):
    lab.create("other")
    app.consumer("default", name="c")(lambda _: None)
    event = {"Records": push("ours")["Records"] + push("stray", queue="other")["Records"]}
    with pytest.raises(ConfigError, match='No handler is for queue "other"'):
        app.lambda_handler(partial_batch=True)(event, seconds(30))
    assert (list(left(lab)), list(left(lab, "other"))) == ([], ["stray"])


def test_the_source_arn_finds_a_queue_by_its_real_name(lab, push):
    lab.create("stack-Orders-1X")
    app, got = App(queue_urls={"orders": f"{lab.endpoint}/000000000000/stack-Orders-1X"}), []
    app.consumer("orders", name="c")(lambda _: got.append(current().queue))
    app.lambda_handler()(push("a", queue="stack-Orders-1X"), seconds(30))
    assert got == ["orders"]


def test_odd_attributes_and_digests_fail_no_record(app, push):
    got = []

    @app.consumer("default")
    def consume(message: Message):
        got.append(message.attributes)

    event = push(*"abcd")
    odd = {
        "n": {"dataType": "Number", "stringValue": "1", "binaryValue": "not base64"},
        "b": {"dataType": "Binary", "binaryValue": "not base64"},
        "empty": {"dataType": "String", "stringValue": None},
        "shapeless": 7,
    }
    changes = [
        {"messageAttributes": odd, "md5OfBody": "wrong"},
        {"messageAttributes": None, "attributes": None},
        {"attributes": {"ApproximateReceiveCount": "many", "SentTimestamp": "9" * 30}},
    ]
    for record, change in zip(event["Records"], changes, strict=False):
        record.update(change)
    assert app.lambda_handler(concurrency=1)(event, seconds(30)) is None
    assert got == [{"n": 1, "b": "not base64"}, {}, {}, {}]


@pytest.mark.parametrize(
    "event", [None, "text", {"a": 1}, {"Records": [{"eventSource": "aws:s3"}]}]
)
def test_any_other_event_is_an_error(app, event):
    app.job(name="job")(lambda: None)
    with pytest.raises(ArgumentError, match="neither an SQS event, nor a scheduled event"):
        app.lambda_handler()(event, seconds(30))


def test_the_lifespan_opens_once_and_again_only_if_it_failed(app, push):
    opened, states = [], []

    @app.lifespan
    async def pool():
        opened.append(asyncio.get_running_loop())
        assert len(opened) > 1
        yield len(opened)

    @app.consumer("default")
    async def consume(_):
        states.append((current().state, asyncio.get_running_loop() is opened[-1]))

    handler, event = app.lambda_handler(), push("a")
    with pytest.raises(AssertionError):
        handler(event, seconds(30))
    handler(event, seconds(30))
    app.lambda_handler()(event, seconds(30))
    assert states == [(2, True), (2, True)]


@pytest.mark.slow
def test_all_has_arrived_when_the_process_is_frozen_and_it_works_after_the_thaw(
    lab, runtime, project, push
):
    lab.create("next")
    project.write("""
        @app.on("success")
        def slow_hook(event):
            time.sleep(0.3)
            app.queue("next").send("hook")

        @app.consumer("default")
        def consume(n: int):
            assert n

        handler = app.lambda_handler()
    """)
    lab.set(rtt_ms=50)
    process = runtime.start("handler")
    for round in (1, 2):
        assert runtime.invoke(push("0", "1", "junk")).body["errorType"] == "UnfinishedRecords"
        process.send_signal(signal.SIGSTOP)
        counts = [lab.ledger(queue)["left"] for queue in ("default", "default-dead", "next")]
        assert counts == [round] * 3
        time.sleep(16 if round == 1 else 0)  # Longer than a connection is kept.
        process.send_signal(signal.SIGCONT)
    assert "broker is failing" not in process.output()


@pytest.mark.slow
@pytest.mark.parametrize("event", ["pushed", "scheduled", "to_thread"])
def test_a_stuck_thread_ends_the_process_once_the_rest_is_settled(
    lab, runtime, project, push, event, monkeypatch
):
    monkeypatch.setenv("CASE", event)
    project.write("""
        def plain(body):
            time.sleep(600 * (body == "stuck"))

        async def to_thread(body):
            await asyncio.to_thread(plain, body)

        app.consumer("default")(globals().get(os.environ["CASE"], plain))
        handler = app.lambda_handler(partial_batch=True)
    """)
    process = runtime.start("handler")
    runtime.invoke({})
    lab.fill("default", ["fine", "stuck"])
    runtime.begin({} if event == "scheduled" else push(), 4)
    assert process.wait(30) == 1
    assert (list(left(lab)), left(lab)["stuck"] > 5) == (["stuck"], event != "to_thread")
    assert "would thaw beside its own retry" in process.output()


def test_a_stuck_hook_does_not_hold_up_later_invocations(app, push):
    finish, seen = threading.Event(), []
    app.consumer("default", name="c")(lambda _: None)
    app.on("success")(lambda event: seen.append(1) or len(seen) > 1 or finish.wait(60))
    handler, event = app.lambda_handler(), push("a")
    handler(event, seconds(1))
    handler(event, seconds(30))
    assert (len(seen), handler.__name__) == (2, "handler")
    finish.set()


def test_finished_fifo_records_are_deleted_in_order_or_not_at_all(lab, app, push):
    lab.create("q.fifo")
    app.consumer("q.fifo", name="c")(lambda n: 1 / (9 - int(n)))
    ids = {"MessageGroupId": "g"}
    entries = [{"MessageBody": n, "MessageDeduplicationId": n, **ids} for n in "123456789"]
    event = push(*entries, queue="q.fifo")
    event["Records"][2]["receiptHandle"] = "no good"
    with pytest.raises(UnfinishedRecords):
        app.lambda_handler()(event, seconds(30))
    assert list(left(lab, "q.fifo")) == list("3456789")


@pytest.mark.slow
def test_a_record_that_had_no_time_to_start_keeps_its_attempts(app, push):
    attempts = []
    app.consumer("default", name="c")(lambda _: attempts.append(current().attempt) or time.sleep(2))
    handler = app.lambda_handler(concurrency=1)
    with pytest.raises(UnfinishedRecords, match="1 of 2"):
        handler(push("a", "b"), seconds(4))
    handler(push(), seconds(30))
    assert attempts == [1, 1]


def test_only_true_turns_partial_responses_on(app):
    with pytest.raises(ConfigError, match="must be True or False"):
        app.lambda_handler(partial_batch="false")


def test_a_cold_start_loads_no_sdk_and_writes_no_file(project, push):
    project.write("""
        app.consumer("default", name="c")(lambda _: None)
        touched = []
        sys.addaudithook(lambda name, a: name == "open" and a[2] & 3 and touched.append(a))
        app.lambda_handler()(json.loads(sys.argv[1]), None)
        print({"botocore", "httptools", "multiprocessing", "sqlite3"} & sys.modules.keys(), touched)
    """)
    assert project.run("-B", "jobs.py", json.dumps(push("a"))) == "set() []\n"


def test_the_example_runs_both_ways(lab, runtime, project, push):
    shutil.copy(ROOT / "examples/lambda/function.py", project.folder / "jobs.py")
    for name in ("orders", "emails"):
        lab.create(name, dead_letters=f"{name}-dead")
    runtime.start("push_orders")
    event = push('{"id": 7, "email": "a@example.com"}', queue="orders")
    assert runtime.invoke(event).body == {"batchItemFailures": []}
    with RuntimeApi() as other:
        process = project.start("-m", "awslambdaric", "jobs.drain_emails", **other.env)
        report = other.invoke({"source": "aws.events", "detail-type": "Scheduled Event"}).body
    assert report == {"success": 1, "retrying": 0, "failed": 0, "reason": "empty"}
    wait_for(lambda: "Receipt for order 7 sent to a@example.com" in process.output())


@pytest.mark.slow
def test_the_examples_template_passes_cfn_lint(project):
    template = ROOT / "examples/lambda/template.yaml"
    assert project.run(Path(sys.executable).with_name("cfn-lint"), template) == ""
