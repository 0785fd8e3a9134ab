"""Each example, run as its own docstring says."""

import shutil

import boto3

from tests.support import ROOT, wait_for


def set_up(project, name):
    shutil.copy(ROOT / "examples" / f"{name}.py", project.folder / "jobs.py")
    project.suisha("queues", "create", "--app", "jobs:app")


def prints(project, *lines):
    worker = project.worker(PYTHONUNBUFFERED="1")
    wait_for(lambda: all(line in worker.output() for line in lines), explain=worker.output)
    assert "ERROR" not in worker.output()


def test_the_topic_pipeline(moto, project):
    topic = boto3.Session().client("sns").create_topic(Name="orders")["TopicArn"]
    set_up(project, "topic_pipeline")
    project.suisha("queues", "subscribe", "orders", "billing")
    project.run("jobs.py", topic)
    prints(project, f"Charging 19.90 for order 1 from {topic}", "Refunding 19.90 for order 2")


def test_the_upload_consumer(moto, project):
    s3 = boto3.Session().client("s3")
    s3.create_bucket(Bucket="inbox")
    set_up(project, "s3_uploads")
    project.run("jobs.py", "inbox")
    s3.put_object(Bucket="inbox", Key="報告 a+b/100%.txt", Body=b"one\ntwo\n")
    prints(project, "報告 a+b/100%.txt has 2 lines")
