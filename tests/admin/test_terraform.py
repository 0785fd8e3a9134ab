"""The Terraform module, as OpenTofu and the real AWS provider see it. They talk only to moto."""

import json
import os
import subprocess

import boto3
import pytest

from suisha import App
from tests.support import ROOT

pytestmark = pytest.mark.slow

FUNCTION = "arn:aws:lambda:us-east-1:123456789012:function:shop"
TOPIC = "arn:aws:sns:us-east-1:123456789012:alerts"
AWKWARD = """
    app = App(
        large_payloads="s3://payloads/${odd}/%{prefix}",
        queue_urls={
            "far": "http://localhost:9324/queue/far",
            "farther": "arn:aws:sqs:us-east-1:123456789012:farther",
        },
    )
    app.queue("near", dead_letters="far")
    app.queue("nearer", dead_letters="farther", visibility=90)
    app.queue("ledger.fifo", on_failure="block")
    for name in ["a-b", "a_b", "9", "-", "x.fifo", "x_fifo", "x" * 80, "a-b-dead", "ledger.fifo"]:
        app.consumer(name, name=name)(lambda message: None)

    @app.workflow
    def flow(flow): ...
"""


@pytest.fixture
def tofu(moto, tmp_path, pytestconfig):
    """Runs OpenTofu in the test's folder. The provider is used in place, so nothing is fetched."""
    subprocess.run(["make", "--silent", "tofu"], cwd=ROOT, check=True, env=pytestconfig.outside)
    [provider] = (ROOT / ".venv-tofu/plugins").rglob("terraform-provider-aws*")
    overrides = f'dev_overrides {{\n"hashicorp/aws" = "{provider.parent}"\n}}'
    (tmp_path / "tofurc").write_text(f"provider_installation {{\n{overrides}\n}}")
    (tmp_path / "provider.tf").write_text('provider "aws" {\n  s3_use_path_style = true\n}\n')

    def run(*arguments):
        ended = subprocess.run(
            [ROOT / ".venv-tofu/bin/tofu", *arguments],
            env=os.environ | {"TF_CLI_CONFIG_FILE": "tofurc", "TF_CLI_ARGS": "-no-color"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )
        assert ended.returncode == 0, ended.stdout + ended.stderr
        return ended.stdout

    return run


@pytest.mark.timeout(900)
def test_it_is_valid_and_plans_what_the_template_has(tofu, project):
    project.write(AWKWARD)
    (project.folder / "main.tf").write_text(
        project.suisha("infra", "--format", "terraform", "--app", "jobs:app")
    )
    tofu("fmt", "-check", "-diff")
    warnings = [each["summary"] for each in json.loads(tofu("validate", "-json"))["diagnostics"]]
    assert [each for each in warnings if "development overrides" not in each] == []
    chosen = [
        f"alarm_topic={TOPIC}",
        f"scheduled_function={FUNCTION}",
        "create_payload_bucket=true",
    ]
    tofu("plan", "-out=plan", *(f"-var={each}" for each in chosen))
    planned = json.loads(tofu("show", "-json", "plan"))["planned_values"]["root_module"][
        "resources"
    ]
    template = json.loads(project.suisha("infra", "--app", "jobs:app"))["Resources"].values()

    def ours(kind):
        return [each["values"] for each in planned if each["type"] == kind]

    def theirs(kind):
        return [each["Properties"] for each in template if each["Type"] == kind]

    assert {
        q["name"]: (
            q["fifo_queue"],
            q["visibility_timeout_seconds"],
            q["message_retention_seconds"],
        )
        for q in ours("aws_sqs_queue")
    } == {
        q["QueueName"]: (
            "FifoQueue" in q,
            q.get("VisibilityTimeout", 30),
            q["MessageRetentionPeriod"],
        )
        for q in theirs("AWS::SQS::Queue")
    }
    [near] = [queue for queue in ours("aws_sqs_queue") if queue["name"] == "near"]
    assert "arn:aws:sqs:us-east-1:123456789012:far" in near["redrive_policy"]
    alarms = ours("aws_cloudwatch_metric_alarm")
    assert sorted((a["dimensions"]["QueueName"], a["metric_name"]) for a in alarms) == sorted(
        (a["Dimensions"][0]["Value"], a["MetricName"]) for a in theirs("AWS::CloudWatch::Alarm")
    )
    assert len({alarm["alarm_name"] for alarm in alarms}) == len(alarms)
    assert all(alarm["alarm_actions"] == [TOPIC] for alarm in alarms)
    [[rule]] = [each["rule"] for each in ours("aws_s3_bucket_lifecycle_configuration")]
    assert (rule["filter"][0]["prefix"], rule["expiration"][0]["days"]) == ("${odd}/%{prefix}/", 90)
    assert [each["arn"] for each in ours("aws_cloudwatch_event_target")] == [FUNCTION]


@pytest.mark.timeout(900)
def test_it_makes_queues_that_pass_doctor_and_leaves_a_bucket_alone(tofu, tmp_path, sqs):
    app = App(large_payloads="s3://payloads")
    app.job(name="job")(lambda: None)
    (tmp_path / "main.tf").write_text(app.admin.terraform())
    tofu("apply", "-auto-approve")
    assert {finding.level for finding in app.admin.doctor()} == {"ok"}
    url = sqs().get_queue_url(QueueName="default")["QueueUrl"]
    made = sqs().get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]
    assert made["MaximumMessageSize"] == "1048576"
    assert boto3.Session().client("s3").list_buckets()["Buckets"] == []
