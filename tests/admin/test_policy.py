"""The IAM policy that `infra` prints. sqslab enforces it."""

import pytest

from suisha import App, ConfigError, Reject
from tests.support import logged

HERE = "https://sqs.us-east-1.amazonaws.com/000000000000"


def reject(_):
    raise Reject("no")


def resources(app):
    return {arn for each in app.admin.iam_policy()["Statement"] for arn in each["Resource"]}


def test_doctor_passes_and_dead_letters_arrive_under_it(lab):
    targets = {"ours": "ours-dead", "renamed": "dlq", "theirs": "failures", "declared": "chosen"}
    for name, target in targets.items():
        lab.create(name, dead_letters=target, MessageRetentionPeriod=60)
        lab.fill(name, ["a"])
    for name in ("outgoing", "remote"):
        lab.create(name)
    app = App(queue_urls={"theirs": f"{HERE}/theirs"})
    app.queue("declared", dead_letters="chosen")
    app.queue("outgoing")
    app.remote("job", queue="remote")
    for name in targets:
        app.consumer(name, name=name)(reject)
    guessed = [arn for arn in resources(app) if arn.endswith("-dead")]
    lab.set(policy=app.admin.iam_policy())
    assert [finding for finding in app.admin.doctor() if finding.level == "problem"] == []
    app.drain()
    assert [len(lab.peek(target)) for target in targets.values()] == [1] * len(targets)
    assert guessed == ["arn:aws:sqs:*:*:ours-dead"]


def test_without_sqs_it_names_only_the_dead_letter_queues_that_suisha_would_make(lab, caplog):
    lab.set(denied=["GetQueueUrl", "GetQueueAttributes"])
    app = App(queue_urls={"theirs": f"{HERE}/theirs"})
    for name in ("ours", "theirs"):
        app.consumer(name, name=name)(reject)
    assert {arn.rpartition(":")[2] for arn in resources(app)} == {"ours", "ours-dead", "theirs"}
    [warning] = logged(caplog, "dead_letters=")
    assert '"theirs"' in warning


@pytest.mark.parametrize(
    ("region", "partition"),
    [("eu-west-1", "aws"), ("cn-north-1", "aws-cn"), ("us-gov-west-1", "aws-us-gov")],
)
def test_names_and_buckets_are_in_the_apps_partition(region, partition):
    app = App(broker="local", region=region, large_payloads="s3://bucket")
    app.job(name="job")(lambda: None)
    assert {arn.split(":")[1] for arn in resources(app)} == {partition}


@pytest.mark.parametrize(
    ("host", "partition", "region"),
    [
        ("queue.amazonaws.com", "aws", "us-east-1"),
        ("eu-west-1.queue.amazonaws.com", "aws", "eu-west-1"),
        ("sqs-fips.us-east-2.amazonaws.com", "aws", "us-east-2"),
        ("vpce-0a1b-c2d3.sqs.eu-west-1.vpce.amazonaws.com", "aws", "eu-west-1"),
        ("cn-north-1.queue.amazonaws.com.cn", "aws-cn", "cn-north-1"),
        ("sqs.us-gov-west-1.amazonaws.com", "aws-us-gov", "us-gov-west-1"),
    ],
)
def test_a_url_is_in_its_own(host, partition, region):
    app = App(broker="local", queue_urls={"q": f"https://{host}/123456789012/q"})
    app.queue("q")
    assert resources(app) == {f"arn:{partition}:sqs:{region}:123456789012:q"}


def test_an_app_with_no_queues_is_told_so():
    with pytest.raises(ConfigError, match="has no queues"):
        App(broker="local").admin.iam_policy()


def test_it_allows_scale_in_protection_only_when_asked_to():
    app = App(broker="local", region="cn-north-1")
    app.job(name="job")(lambda: None)
    *usual, added = app.admin.iam_policy(protect=True)["Statement"]
    assert usual == app.admin.iam_policy()["Statement"]
    assert added["Action"] == ["ecs:UpdateTaskProtection"]
    assert added["Resource"] == ["arn:aws-cn:ecs:*:*:task/*"]
