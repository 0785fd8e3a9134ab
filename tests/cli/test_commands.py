import json
import re

import pytest

from tests.support import job_body, wait_for


def test_the_demo_shows_every_fate_and_sums_up(project):
    output = project.suisha("demo", "--seconds", 5)
    for fate in ("succeeded", "will be retried", "dead-lettered"):
        assert re.search(rf"attempt \d  {fate}", output)
    assert re.search(r"Summary: [1-9]\d* succeeded, [1-9]\d* retried, [1-9] dead-lettered", output)


@pytest.mark.slow
def test_a_worker_introduces_itself_and_logs_no_line_per_job(lab, project):
    project.write("app.job(name='greet')(lambda: None)")
    lab.fill("default", [job_body("greet")] * 300)
    worker = project.worker("--grace", 2)
    wait_for(lambda: "In the last 10 s: 300 succeeded" in worker.output())
    first, second, _ = worker.output().splitlines()
    assert f"Broker: SQS in us-east-1 ({lab.endpoint})" in first
    assert second.endswith('Queue "default" (lease 30 s, dead letters to default-dead): greet')


@pytest.mark.parametrize(
    ("target", "complaint"),
    [
        ([], "set SUISHA_APP"),
        (["job:app"], 'Did you mean "jobs"'),
        (["jobs.py"], "Write it as in jobs:app"),
        (["jobs:ap"], 'jobs has no "ap". Try jobs:app'),
        (["jobs:note"], "is a builtins.function, not a suisha.App"),
    ],
)
def test_a_wrong_app_says_what_was_found(project, target, complaint):
    project.write("")
    assert complaint in project.suisha("worker", *target, status=2)


def test_a_missing_queue_names_the_fix_without_a_traceback(lab, project):
    project.write("app.job(name='job', queue='emails')(lambda: None)")
    output = project.suisha("worker", "jobs:app", status=1)
    assert re.fullmatch(r'Error: Queue "emails" does not exist.*suisha queues create\n', output)


@pytest.mark.slow
def test_queues_are_created_with_dead_letters_and_left_alone_afterwards(moto, project, sqs):
    client = sqs()

    def attributes(name):
        url = client.get_queue_url(QueueName=name)["QueueUrl"]
        return client.get_queue_attributes(QueueUrl=url, AttributeNames=["All"])["Attributes"]

    client.create_queue(QueueName="old", Attributes={"VisibilityTimeout": "7"})
    project.write("for name in 'new', 'old': app.job(name=name, queue=name)(lambda: None)")
    output = project.suisha("queues", "create", "--app", "jobs:app")
    assert "new: created" in output
    assert "old: given a dead-letter queue" in output
    assert project.suisha("queues", "create", "new", "old", "x.fifo").count(": ready") == 2
    for name, dead in {"new": "new-dead", "old": "old-dead", "x.fifo": "x-dead.fifo"}.items():
        policy = {"deadLetterTargetArn": attributes(dead)["QueueArn"], "maxReceiveCount": 100}
        assert json.loads(attributes(name)["RedrivePolicy"]) == policy
        assert attributes(dead)["MessageRetentionPeriod"] == str(14 * 86_400)
    assert attributes("old")["VisibilityTimeout"] == "7"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("command", "words"),
    [
        ("worker --app jobs:app", "Write: suisha worker module:name"),
        ("doctor jobs:app", "Write --app jobs:app"),
        ("jobs list jobs:app", "Write --app jobs:app"),
        ("worker jobs.app", "with a colon: jobs:app"),
    ],
)
def test_an_app_in_the_wrong_form_is_shown_the_right_one(project, command, words):
    project.write("")
    assert words in project.suisha(*command.split(), status=2)
