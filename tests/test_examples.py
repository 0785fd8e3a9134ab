"""Each example, run as its own docstring says."""

import contextlib
import json
import shutil
import sqlite3
import uuid
from datetime import datetime

import boto3
import pytest
import requests

from tests.support import ROOT, free_port, job_body, wait_for


def set_up(project, name, **variables):
    shutil.copy(ROOT / "examples" / f"{name}.py", project.folder / "jobs.py")
    project.suisha("queues", "create", "--app", "jobs:app", **variables)


def prints(project, *lines):
    worker = project.worker(PYTHONUNBUFFERED="1")
    wait_for(lambda: all(line in worker.output() for line in lines), explain=worker.output)
    assert "ERROR" not in worker.output()


@pytest.mark.slow
def test_the_topic_pipeline(moto, project):
    topic = boto3.Session().client("sns").create_topic(Name="orders")["TopicArn"]
    set_up(project, "topic_pipeline")
    project.suisha("queues", "subscribe", "orders", "billing")
    project.run("jobs.py", topic)
    prints(project, f"Charging 19.90 for order 1 from {topic}", "Refunding 19.90 for order 2")


@pytest.mark.slow
def test_the_upload_consumer(moto, project):
    s3 = boto3.Session().client("s3")
    s3.create_bucket(Bucket="inbox")
    set_up(project, "s3_uploads")
    project.run("jobs.py", "inbox")
    s3.put_object(Bucket="inbox", Key="報告 a+b/100%.txt", Body=b"one\ntwo\n")
    prints(project, "報告 a+b/100%.txt has 2 lines")


def serving(project, ready, *arguments, **variables):
    server = project.start("-m", *arguments, **variables)
    wait_for(lambda: ready in server.output(), explain=server.output)
    return server


def test_fastapi_with_its_worker_and_dashboard(project):
    set_up(project, "fastapi_app", DASHBOARD_TOKEN="a-long-secret")
    site = f"http://127.0.0.1:{(port := free_port())}"
    command = "uvicorn", "jobs:api", "--port", port
    server = serving(project, "Uvicorn running", *command, DASHBOARD_TOKEN="a-long-secret")
    id = requests.post(f"{site}/reports/7").json()["id"]
    wait_for(lambda: requests.get(f"{site}/reports/{id}").json()["file"] == "reports/7.pdf")
    assert requests.post(f"{site}/reports/7").status_code == 409
    assert requests.get(f"{site}/suisha/api/jobs").status_code == 401
    token = {"Authorization": "Bearer a-long-secret"}
    assert "page 3 of 3" in requests.get(f"{site}/suisha/jobs/{id}", headers=token).text
    server.terminate()
    server.wait(30)
    assert "Application shutdown complete" in server.output()
    # The outbox has had one row, since the second request's was rolled back, and has sent it.
    with contextlib.closing(sqlite3.connect(project.folder / "reports.sqlite3")) as database:
        inserted = "SELECT seq FROM sqlite_sequence WHERE name = 'suisha_outbox'"
        assert database.execute(inserted).fetchall() == [(1,)]
        assert database.execute("SELECT * FROM suisha_outbox").fetchall() == []


@pytest.mark.slow
@pytest.mark.parametrize("broker", ["local", "lab"])
def test_flask_under_gunicorn_with_preload(project, request, broker):
    if broker == "lab":
        request.getfixturevalue("lab")
    set_up(project, "flask_app")
    address = f"127.0.0.1:{free_port()}"
    flags = "--preload", "--workers", 2, "--bind", address, "--no-control-socket"
    server = serving(project, "Booting worker", "gunicorn", *flags, "jobs:site")
    try:
        for user in range(20):
            assert requests.post(f"http://{address}/users/{user}").status_code == 202
        prints(project, "The cache is warm", *(f"Welcome, user {user}" for user in range(20)))
    finally:
        server.terminate()
    assert server.wait(30) == 0
    assert "ERROR" not in server.output()


@pytest.mark.slow
def test_the_exchange_with_go(moto, project, sqs):
    set_up(project, "go_exchange")
    client = sqs()
    theirs = client.create_queue(QueueName="go-jobs")["QueueUrl"]
    ours = client.get_queue_url(QueueName="python-jobs")["QueueUrl"]
    request = job_body("ResizeImage", key="cat.png", size={"Width": 640, "Height": 480})
    client.send_message(QueueUrl=ours, MessageBody=request)
    project.worker()
    [message] = wait_for(lambda: client.receive_message(QueueUrl=theirs).get("Messages"))
    reply = json.loads(message["Body"])
    assert reply.keys() == json.loads(request).keys()
    assert reply["type"] == "ImageResized"
    assert reply["status"] == "queued"
    assert reply["retry_count"] == 0
    assert json.loads(reply["payload"]) == {"key": "640x480/cat.png"}
    assert str(uuid.UUID(reply["id"])) == reply["id"]
    assert datetime.fromisoformat(reply["created_at"]).tzinfo
