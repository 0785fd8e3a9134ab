import pytest

from suisha import App, ConfigError
from tests.support import logged


def send(app, queue="default"):
    app.remote("x", queue=queue).enqueue()


def test_declaring_does_no_io_and_loads_no_sdk(project):
    project.write("""
        import threading
        app.job(name="job")(lambda: None)
        app.queue("q", weight=2)
        heavy = {"botocore", "httptools", "sqlite3", "typer", "pydantic"} & sys.modules.keys()
        print(heavy, threading.active_count(), os.path.exists(".suisha"))
    """)
    assert project.run("jobs.py") == "set() 1 False\n"


@pytest.mark.parametrize("marker", ["pyproject.toml", ".git"])
def test_the_default_folder_is_at_the_projects_root(tmp_path, monkeypatch, marker, caplog):
    (tmp_path / marker).touch()
    (tmp_path / "deep/down").mkdir(parents=True)
    monkeypatch.chdir(tmp_path / "deep/down")
    app = App()
    send(app)
    send(app)
    assert (tmp_path / ".suisha/broker.sqlite3").exists()
    assert len(logged(caplog, str(tmp_path / ".suisha"))) == 1


@pytest.mark.parametrize(
    "variable",
    [
        "AWS_LAMBDA_FUNCTION_NAME",
        "ECS_CONTAINER_METADATA_URI_V4",
        "KUBERNETES_SERVICE_HOST",
        "SUISHA_QUEUE_URLS",
    ],
)
def test_the_default_broker_is_refused_where_it_would_lose_jobs(monkeypatch, variable):
    monkeypatch.setenv(variable, "a=b")
    with pytest.raises(ConfigError, match="Set SUISHA_BROKER=sqs"):
        send(App())
    send(App(broker="local"))


def test_an_argument_beats_a_variable_with_a_warning(lab, caplog):
    send(App(broker="local"))
    assert lab.requests() == {}
    assert logged(caplog, 'overrules "sqs" from SUISHA_BROKER')


def test_the_prefix_is_for_queues_without_a_url(lab, monkeypatch):
    lab.create("test-a")
    monkeypatch.setenv("SUISHA_QUEUE_PREFIX", "test-")
    monkeypatch.setenv("SUISHA_QUEUE_URLS", f" b = {lab.endpoint}/000000000000/default/ , ")
    send(App(), "a")
    send(App(), "b")
    assert (lab.ledger("test-a")["sent"], lab.ledger("default")["sent"]) == (1, 1)


@pytest.mark.parametrize(
    ("variable", "value", "complaint"),
    [
        ("SUISHA_BROKER", "SQS", 'Did you mean "sqs"'),
        ("SUISHA_QUEUE_URLS", "https://example.com/1/a", "Write NAME=URL"),
        ("SUISHA_QUEUE_URLS", "a=b,a=c", "once for each queue"),
        ("SUISHA_QUEUE_URLS", "a=arn:aws:sns:eu-west-1:1:a", "not a name, URL or ARN"),
        ("SUISHA_QUEUE_PREFIX", "my app/", "is not a queue name"),
    ],
)
def test_a_bad_variable_is_explained(monkeypatch, variable, value, complaint):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ConfigError, match=complaint):
        send(App())
