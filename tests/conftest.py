"""Real servers on loopback, and an environment from which nothing can reach AWS."""

import functools
import os
import signal
import threading

import boto3
import hypothesis
import pytest

from redislab import Redis
from sqslab import Lab
from suisha import App
from tests.support import Moto, Project, SteppedClock, wait_for

OUTSIDE = dict(os.environ)
_UNWANTED = ("AWS_", "SUISHA_", "ECS_", "KUBERNETES_", "REQUESTS_CA")

for name in OUTSIDE:
    if name.startswith(_UNWANTED) or name.lower().endswith("_proxy"):
        del os.environ[name]
os.environ.update(
    AWS_ACCESS_KEY_ID="dummy",
    AWS_SECRET_ACCESS_KEY="dummy",
    AWS_REGION="us-east-1",
    AWS_DEFAULT_REGION="us-east-1",
    AWS_ENDPOINT_URL="http://127.0.0.1:9",
    AWS_EC2_METADATA_DISABLED="true",
    AWS_CONFIG_FILE=os.devnull,
    AWS_SHARED_CREDENTIALS_FILE=os.devnull,
)
# A shell starts a background command with SIGINT ignored, which the tests' processes would inherit.
if threading.current_thread() is threading.main_thread():
    signal.signal(signal.SIGINT, signal.default_int_handler)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    """Keep the variables as they were, for the one suite that can opt in to AWS."""
    config.outside = OUTSIDE


@pytest.fixture(autouse=True)
def apps(monkeypatch, tmp_path):
    """Closes every app that a test makes, and fails the test if it leaves a thread behind."""
    made, before, original = [], set(threading.enumerate()), App.__init__

    @functools.wraps(original)
    def remember(self, **options):
        original(self, **options)
        made.append(self)

    def leaked():
        new = set(threading.enumerate()) - before
        return {t.name for t in new if t.name.startswith("suisha")} - {"suisha-io", "suisha-log-1"}

    monkeypatch.setattr(App, "__init__", remember)
    monkeypatch.chdir(tmp_path)
    yield made
    for app in made:
        app.close()
    wait_for(lambda: not leaked(), 10, leaked)


@pytest.fixture
def lab(monkeypatch):
    """sqslab, with the queues `default` and `default-dead`."""
    with Lab() as lab:
        for name, value in (lab.env | {"SUISHA_BROKER": "sqs"}).items():
            monkeypatch.setenv(name, value)
        lab.create("default", dead_letters="default-dead")
        yield lab


@pytest.fixture(scope="session")
def moto_server():
    with Moto() as server:
        yield server


@pytest.fixture
def moto(moto_server, monkeypatch):
    moto_server.reset()
    monkeypatch.setenv("AWS_ENDPOINT_URL", moto_server.endpoint)
    monkeypatch.setenv("SUISHA_BROKER", "sqs")
    return moto_server


@pytest.fixture
def sqs():
    """Makes a boto3 client for whichever server the test has asked for."""
    return lambda: boto3.Session().client("sqs")


@pytest.fixture
def app(lab):
    return App()


@pytest.fixture
def clock():
    return SteppedClock()


@pytest.fixture
def local(tmp_path, clock):
    """An app on the embedded broker, whose clock the test can move."""
    app = App(broker=f"local:{tmp_path / 'broker'}")
    app._wiring.clock = clock.clock
    return app


@pytest.fixture(params=["app", "local"], ids=["sqslab", "local"])
def either(request):
    return request.getfixturevalue(request.param)


@pytest.fixture
def redis(monkeypatch, apps):
    with Redis() as server:
        monkeypatch.setenv("SUISHA_STORE", server.url)
        yield server
        for app in apps:
            app.close()


@pytest.fixture(params=["redis", "sqlite"])
def stored(request):
    """An app with a store: Redis beside sqslab, or SQLite beside the embedded broker."""
    if request.param == "sqlite":
        return request.getfixturevalue("local")
    request.getfixturevalue("lab")
    request.getfixturevalue("redis")
    return App()


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project
