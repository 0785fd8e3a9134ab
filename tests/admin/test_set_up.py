"""`doctor`, `infra`, and `queues list` and `purge`."""

import json
import sys
from pathlib import Path

import boto3
import pytest

from sqslab.service import Service
from suisha import App, Retry, current
from tests.support import depth

APP = """
    app.queue("ledger.fifo", on_failure="block")
    app.queue("a-b", dead_letters="failures")
    for name in "default", "ledger.fifo", "a-b", "a_b":
        app.job(name=name, queue=name)(lambda: None)
"""


def test_doctor_finds_each_fault_with_its_fix_and_receives_nothing(lab, app):
    lab.create("bare")
    lab.create("tight", dead_letters="tight-dead", max_receives=3)
    lab.create("slow", dead_letters="slow-dead", VisibilityTimeout=36_000)
    for queue in ("absent", "bare", "tight", "slow"):
        app.job(name=queue, queue=queue, once=True)(lambda: None)
    lab.set(clock_skew_s=120)
    said = "\n".join(f"{f.level} {f.subject}: {f.text}" for f in app.admin.doctor())
    for expected in [
        "problem clock: It is",
        'problem queue absent: Queue "absent" does not exist',
        "problem queue bare: It has no dead-letter queue",
        "problem queue tight: Its redrive policy moves a message after 3 receives",
        "problem queue tight: Its dead letters are kept for 96 h",
        "warning queue slow: Its visibility timeout is 10 h",
        "problem store: There is none",
    ]:
        assert expected in said
    assert "ReceiveMessage" not in lab.requests()


@pytest.mark.slow
def test_doctor_names_bad_credentials_and_a_store_that_is_away(lab, redis, project):
    redis.stop()
    output = project.suisha("doctor", status=1, AWS_SECRET_ACCESS_KEY="wrong")
    assert "did not accept the credentials" in output
    assert "Check SUISHA_STORE" in output


@pytest.mark.slow
def test_doctor_names_an_eviction_policy_that_drops_keys(lab, redis, project):
    assert "eviction" not in project.suisha("doctor")
    redis.client.config_set("maxmemory-policy", "allkeys-lru")
    findings = json.loads(project.suisha("doctor", "--json"))
    [finding] = [each for each in findings if "allkeys-lru" in each["text"]]
    assert (finding["level"], finding["subject"]) == ("warning", "store")


@pytest.mark.slow
def test_the_template_passes_cfn_lint_and_makes_queues_that_pass_doctor(moto, project):
    project.write(APP)
    template = project.suisha("infra", "--app", "jobs:app")
    (project.folder / "template.json").write_text(template)
    assert project.run(Path(sys.executable).with_name("cfn-lint"), "template.json") == ""
    boto3.Session().client("cloudformation").create_stack(StackName="s", TemplateBody=template)
    findings = json.loads(project.suisha("doctor", "--app", "jobs:app", "--json"))
    assert [finding["level"] for finding in findings] == ["ok"] * 6
    kinds = [resource["Type"] for resource in json.loads(template)["Resources"].values()]
    assert (kinds.count("AWS::SQS::Queue"), kinds.count("AWS::CloudWatch::Alarm")) == (7, 7)


def test_the_policy_is_enough_with_every_other_action_denied(lab, app):
    lab.create("events", dead_letters="events-dead")

    @app.job(retry=Retry(attempts=2, delay=0))
    def fails():
        raise ValueError

    app.consumer("events", name="c", retry=Retry(delay=0))(lambda _: 1 / (current().attempt - 1))
    statements = app.admin.iam_policy()["Statement"]
    allowed = {
        arn.rpartition(":")[2]: {action[4:] for action in statement["Action"]}
        for statement in statements
        for arn in statement["Resource"]
    }
    to_dead_letter = {"GetQueueAttributes", "GetQueueUrl", "SendMessage"}
    assert allowed["default-dead"] == allowed["events-dead"] == to_dead_letter
    assert allowed["default"] - allowed["events"] == {"SendMessage"}
    lab.set(denied=[name for name in vars(Service) if name not in allowed["default"]])
    fails.enqueue()
    lab.fill("events", ["a"])
    report = app.drain()
    assert report.success == 1
    assert report.failed == 1
    assert len(lab.peek("default-dead")) == 1
    assert lab.peek("default") == lab.peek("events") == []


@pytest.mark.slow
def test_queues_are_listed_and_purged(lab, project):
    lab.fill("default", ["a", "b"])
    lab.fill("default-dead", ["c"])
    [queue] = json.loads(project.suisha("queues", "list", "--json"))
    assert queue["name"] == "default"
    assert queue["ready"] == 2
    assert queue["dead"] == 1
    project.suisha("queues", "purge", "default", status=1)
    assert len(lab.peek("default")) == 2
    project.suisha("queues", "purge", "default", "--yes")
    assert project.suisha("queues", "list").splitlines()[1].split() == [
        "default",
        "0",
        "0",
        "0",
        "1",
    ]


def test_the_embedded_broker_lists_and_purges_too():
    app = App(broker="local")
    app.queue("q.fifo").send_many(["a", "b"], group="g")
    assert [(q.name, q.ready) for q in App(broker="local").admin.queues()] == [("q.fifo", 2)]
    app.admin.purge("q.fifo")
    assert depth(app, "q.fifo") == 0
