"""Real servers on loopback, and an environment from which nothing can reach AWS."""

import compileall
import functools
import gc
import importlib
import logging
import os
import signal
import sys
import threading

import boto3
import botocore.session
import hypothesis
import pytest

from sqslab import Lab
from suisha import App
from suisha._brokers.local import LocalBroker
from suisha._telemetry import tracing
from tests.support import ROOT, Moto, Project, SteppedClock, free_port, wait_for

# redis-py imports OpenTelemetry if it can, which would turn Suisha's tracing on in every test.
sys.modules["opentelemetry"] = None
from redislab import Redis  # noqa: E402

del sys.modules["opentelemetry"]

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
# Or each test's session would spend a tenth of a second reading botocore's data files again.
botocore.session.create_loader = functools.cache(botocore.session.create_loader)
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_configure(config):
    config.outside = OUTSIDE  # The variables as they were, for the suite that can opt in to AWS.
    # With PYTHONDONTWRITEBYTECODE set, each process that a test starts would compile all again.
    if not hasattr(config, "workerinput"):
        for folder in ("src", "tools"):
            compileall.compile_dir(ROOT / folder, quiet=1)


def pytest_collection_finish():
    gc.freeze()  # All that is imported stays, so no later collection needs to look through it.


def logging_set_up():
    """All that the tests share of it, except the handlers that pytest adds and removes."""
    return {
        logger.name: {
            "level": logger.level,
            "disabled": logger.disabled,
            "propagate": logger.propagate,
            "filters": list(logger.filters),
            "handlers": [h for h in logger.handlers if not h.__module__.startswith("_pytest")],
        }
        for logger in (logging.getLogger(), logging.getLogger("suisha"))
    } | {"disabled up to": logging.root.manager.disable}


def turn_tracing_off():
    for name in [name for name in sys.modules if name.split(".")[0] == "opentelemetry"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def no_leaked_state():
    """Fails a test that leaves tracing on, or the logging set-up changed, for those after it."""
    assert not tracing.is_on(), "A test module imports OpenTelemetry, which turns tracing on."
    before = logging_set_up()
    yield
    # Starting a worker changes these two on purpose, so they are put back and are no fault.
    logging.setLogRecordFactory(logging.LogRecord)
    logging.getLogger("suisha").setLevel(logging.NOTSET)
    if tracing.is_on():
        turn_tracing_off()
        pytest.fail("The test left tracing on. Use the `traced` fixture, or a subprocess.")
    assert logging_set_up() == before, "The test changed the logging set-up."


@pytest.fixture
def traced():
    """Turns tracing on for one test."""
    importlib.import_module("opentelemetry.trace")
    yield
    turn_tracing_off()


@pytest.fixture(autouse=True)
def apps(no_leaked_state, monkeypatch, tmp_path):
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


@pytest.fixture(autouse=True)
def one_second_poll(request, monkeypatch):
    """How long a poll of one second really waits, on sqslab and on the embedded broker.

    A drain ends, and a worker stops, only after such a poll has come back empty, so most tests
    would spend most of their time there. The marker `real_polls` keeps the whole second.
    """
    if request.node.get_closest_marker("real_polls"):
        return 1
    seconds, original = 0.1, LocalBroker.receive

    def receive(self, queue, most, wait, *others, **options):
        return original(self, queue, most, seconds if wait == 1 else wait, *others, **options)

    monkeypatch.setattr(LocalBroker, "receive", receive)
    return seconds


@pytest.fixture(scope="session")
def lab_server():
    with Lab() as server:
        yield server


@pytest.fixture
def lab(lab_server, one_second_poll, monkeypatch):
    """sqslab, with the queues `default` and `default-dead`."""
    lab_server.reset()
    for name, value in (lab_server.env | {"SUISHA_BROKER": "sqs"}).items():
        monkeypatch.setenv(name, value)
    lab_server.set(one_second_poll_s=one_second_poll)
    lab_server.create("default", dead_letters="default-dead")
    return lab_server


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


@pytest.fixture(scope="session")
def postgres_server():
    from postgreslab import Postgres

    with Postgres(free_port()) as server:
        yield server


@pytest.fixture
def postgres(postgres_server, monkeypatch, apps):
    """The session's PostgreSQL as the store, with no schema yet. Mark the test as slow."""
    monkeypatch.setenv("SUISHA_STORE", postgres_server.url)
    yield postgres_server
    for app in apps:
        app.close()
    postgres_server.ask("DROP SCHEMA IF EXISTS suisha_store CASCADE")


@pytest.fixture(params=["redis", "sqlite", pytest.param("postgres", marks=pytest.mark.slow)])
def stored(request):
    """An app with a store: a server beside sqslab, or SQLite beside the embedded broker."""
    if request.param == "sqlite":
        return request.getfixturevalue("local")
    request.getfixturevalue("lab")
    request.getfixturevalue(request.param)
    return App()


@pytest.fixture
def project(tmp_path):
    with Project(tmp_path) as project:
        yield project
