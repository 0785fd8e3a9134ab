"""Queues are on sqslab, which is strict about sizes, and S3 is on moto."""

import json

import boto3
import pytest
import sqs_extended_client  # noqa: F401  It extends every SQS client that boto3 makes.

from suisha import App, EnqueueError, Message, Retry, current
from suisha._core import sqs
from tests.support import depth, take, wait_for, working

LARGE = "水車" * 200_000


@pytest.fixture
def s3(moto, lab, monkeypatch):
    monkeypatch.setenv("AWS_ENDPOINT_URL", lab.endpoint)
    monkeypatch.setenv("AWS_ENDPOINT_URL_S3", moto.endpoint)
    monkeypatch.setenv("SUISHA_LARGE_PAYLOADS", "s3://payloads/big/")
    client = boto3.Session().client("s3")
    for bucket in ("payloads", "secrets"):
        client.create_bucket(Bucket=bucket)
    return client


@pytest.fixture
def extended(s3):
    client = boto3.Session().client("sqs")
    client.large_payload_support, client.s3_client = "payloads", s3
    client.url = client.get_queue_url(QueueName="default")["QueueUrl"]
    return client


def keys(s3):
    return [found["Key"] for found in s3.list_objects_v2(Bucket="payloads").get("Contents", [])]


def test_the_extended_client_reads_what_suisha_sends(s3, extended):
    App().queue("default").send(LARGE, attributes={"kind": "big"})
    reply = extended.receive_message(QueueUrl=extended.url, MessageAttributeNames=["All"])
    [message] = reply["Messages"]
    assert (message["Body"], message["MessageAttributes"]["kind"]["StringValue"]) == (LARGE, "big")
    assert keys(s3)[0].startswith("big/")


@pytest.mark.parametrize("legacy", [False, True])
def test_suisha_reads_what_the_extended_client_sends_and_leaves_it(s3, extended, legacy):
    app, got = App(), []

    @app.consumer("default")
    def consume(message: Message[list[str]]):
        got.append((message.value, message.attributes))

    extended.use_legacy_attribute = legacy
    extended.send_message(QueueUrl=extended.url, MessageBody=json.dumps([LARGE]))
    with working(app):
        wait_for(lambda: depth(app) == 0)
    assert (got, len(keys(s3))) == ([([LARGE], {})], 1)


def test_s3_is_used_only_for_what_the_queue_will_not_take(lab, s3):
    lab.create("old", MaximumMessageSize=262_144)
    App().queue("default").send("x" * 500_000)
    assert keys(s3) == []
    App().queue("old").send("x" * 500_000)
    assert len(keys(s3)) == 1


def test_a_large_job_is_retried_and_dead_lettered_whole(s3):
    app, runs = App(), []

    @app.job(retry=Retry(attempts=2, delay=0))
    def job(text: str):
        runs.append((text == LARGE, current().attempt))
        raise ValueError

    job.enqueue(LARGE)
    with working(app), app.stream("default-dead", dict) as dead:
        assert json.loads(next(dead).value["payload"]) == {"text": LARGE}
    assert runs == [(True, 1), (True, 2)]


def test_a_small_message_does_not_pass_a_large_one_of_its_group(lab, s3):
    lab.create("q.fifo")
    app, got, sent = App(), [], ["a", LARGE, "b", LARGE + "!", "c"]
    app.consumer("q.fifo", name="c")(lambda body: got.append(body))
    app.queue("q.fifo").send_many(sent, group="g")
    with working(app):
        assert lab.wait_empty("q.fifo", 30)
    assert got == sent


@pytest.mark.parametrize(
    ("bucket", "key", "reason"),
    [
        ("secrets", "there", "large_payloads does not name that bucket"),
        ("payloads", "gone", "NoSuchKey"),
        ("payloads", "there", "not UTF-8"),
        ("payloads", "huge", "over the limit"),
    ],
)
def test_a_pointer_that_cannot_be_followed_is_dead_lettered(s3, monkeypatch, bucket, key, reason):
    monkeypatch.setattr(sqs, "MAX_PAYLOAD", 2_000_000)
    s3.put_object(Bucket=bucket, Key="there", Body=b"\xff")
    s3.put_object(Bucket=bucket, Key="huge", Body=b"x" * 2_000_001)
    app, place = App(), {"s3BucketName": bucket, "s3Key": key}
    body = json.dumps(["software.amazon.payloadoffloading.PayloadS3Pointer", place])
    app.consumer("default", name="c")(lambda _: None)
    app.queue("default").send(body, attributes={"ExtendedPayloadSize": 1})
    with working(app):
        [dead] = take(app, "default-dead", 1)
    assert (dead.body, reason in dead.attributes["suisha.reason"].value) == (body, True)


def test_what_cannot_be_stored_is_not_sent(lab, s3):
    with pytest.raises(EnqueueError, match=r"was not sent.*NoSuchBucket"):
        App(large_payloads="s3://absent").queue("default").send(LARGE)
    with pytest.raises(EnqueueError, match="only 9 attributes"):
        App().queue("default").send(LARGE, attributes=dict.fromkeys("abcdefghij", 1))
    assert lab.peek("default") == []
