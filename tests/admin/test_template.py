"""The CloudFormation template, for apps of every shape."""

import json

import boto3
import pytest
from cfnlint.api import lint

from suisha import App, ConfigError
from tests.support import logged

URL = "https://sqs.cn-north-1.amazonaws.com.cn/123456789012"


def app_with(handled, dead_letters=(), **options):
    app = App(broker="sqs", **options)
    for name, target in dict(dead_letters).items():
        app.queue(name, dead_letters=target)
    for name in handled:
        app.job(name=name, queue=name)(lambda: None)
    return app


def queues_of(app):
    """By name, from a template that cfn-lint accepts."""
    template = app.admin.cloudformation()
    assert lint(json.dumps(template)) == []
    resources = [r for r in template["Resources"].values() if r["Type"] == "AWS::SQS::Queue"]
    assert {(r["DeletionPolicy"], r["UpdateReplacePolicy"]) for r in resources} == {
        ("RetainExceptOnCreate", "Retain")
    }
    return {r["Properties"]["QueueName"]: r["Properties"] for r in resources}


@pytest.mark.slow
def test_the_longest_names_and_names_that_differ_only_in_punctuation():
    long = ["x" * 79 + "a", "x" * 79 + "b", "x" * 75 + ".fifo"]
    queues = queues_of(app_with(["a-b-n4", "a-b", "a_b", *long]))
    assert (len(queues), max(map(len, queues))) == (12, 80)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("url", "arn"),
    [
        (f"{URL}/failed", "cn-north-1:123456789012"),
        ("https://queue.amazonaws.com/123456789012/failed", "us-east-1:123456789012"),
        ("http://localhost:9324/queue/failed", "${AWS::Region}:${AWS::AccountId}"),
    ],
)
def test_a_dead_letter_queue_that_is_given_by_url(url, arn):
    [queue] = queues_of(app_with(["q"], {"q": "failed"}, queue_urls={"failed": url})).values()
    wanted = {"Fn::Sub": f"arn:${{AWS::Partition}}:sqs:{arn}:failed"}
    assert queue["RedrivePolicy"]["deadLetterTargetArn"] == wanted


@pytest.mark.slow
def test_a_dead_letter_queue_gets_one_of_its_own_only_if_it_has_a_handler():
    queues = queues_of(app_with(["a", "a-dead", "b"], {"b": "failed", "failed": None}))
    assert {name for name in queues if "RedrivePolicy" in queues[name]} == {"a", "a-dead", "b"}
    kept_longest = {name for name in queues if queues[name]["MessageRetentionPeriod"] == 1_209_600}
    assert kept_longest == {"a-dead", "a-dead-dead", "failed"}


def test_queues_that_hold_each_others_dead_letters_do_not_depend_on_each_other():
    assert queues_of(app_with(["a", "b"], {"a": "b", "b": "a"})).keys() == {"a", "b"}


def test_each_queue_that_should_be_emptied_has_an_alarm_on_its_oldest_message():
    template = app_with(["a", "b"], {"b": "failed", "failed": None}).admin.cloudformation()
    alarms = [r["Properties"] for r in template["Resources"].values() if "Alarm" in r["Type"]]
    assert {(a["Dimensions"][0]["Value"], a["MetricName"]) for a in alarms} == {
        ("a", "ApproximateAgeOfOldestMessage"),
        ("b", "ApproximateAgeOfOldestMessage"),
        ("a-dead", "ApproximateNumberOfMessagesVisible"),
        ("failed", "ApproximateNumberOfMessagesVisible"),
    }


@pytest.mark.slow
@pytest.mark.parametrize("prefix", ["", "big/"])
def test_the_payload_bucket_is_made_only_when_asked_for_since_it_may_exist(moto, prefix):
    app = app_with(["a"], large_payloads=f"s3://payloads/{prefix}")
    assert queues_of(app).keys() == {"a", "a-dead"}
    stacks, s3 = (boto3.Session().client(name) for name in ("cloudformation", "s3"))
    template = app.admin.cloudformation()
    stacks.create_stack(StackName="without", TemplateBody=json.dumps(template))
    assert s3.list_buckets()["Buckets"] == []
    moto.reset()
    chosen = [{"ParameterKey": "CreatePayloadBucket", "ParameterValue": "true"}]
    stacks.create_stack(StackName="with", TemplateBody=json.dumps(template), Parameters=chosen)
    assert [bucket["Name"] for bucket in s3.list_buckets()["Buckets"]] == ["payloads"]
    bucket = template["Resources"]["PayloadBucket"]
    [rule] = bucket["Properties"]["LifecycleConfiguration"]["Rules"]
    assert (rule["Prefix"], bucket["UpdateReplacePolicy"]) == (prefix, "Retain")
    assert template["Parameters"][rule["ExpirationInDays"]["Ref"]]["MinValue"] > 28


def test_a_stack_that_has_no_room_for_the_alarms_on_age_does_without(caplog):
    template = app_with(map("q{}".format, range(166))).admin.cloudformation()
    assert len(template["Resources"]) == 498
    assert list(template["Parameters"]) == ["AlarmTopic"]
    assert logged(caplog, "leaves out the alarms")


@pytest.mark.parametrize(
    ("handled", "cause"),
    [([], "has no queues"), (["theirs"], "given by URL"), (map("q{}".format, range(167)), "501")],
    ids=["none", "none of its own", "too many"],
)
def test_where_no_template_would_be_valid_the_error_says_why(handled, cause):
    with pytest.raises(ConfigError, match=cause):
        app_with(handled, queue_urls={"theirs": f"{URL}/theirs"}).admin.cloudformation()
