"""A pytest plugin that points Celery's suite at a worker in another process.

The suite's own fixtures start Celery's worker inside pytest, and ask it over remote control
whether it is idle. This replaces those two. It also runs one shard of the tests, and writes down
how each one ended.
"""

import contextlib
import json
from pathlib import Path
from types import SimpleNamespace

import pytest
from celery.contrib.testing.manager import Manager
from celery.exceptions import TimeoutError
from t.integration import conftest

from .plan import REPORTS, Plan, usual_seconds


class OutsideManager(Manager):
    """Asks the worker by sending it a task, since SQS does not carry remote control."""

    def ping(self) -> dict[str, dict[str, str]]:
        try:
            return {"worker": {"ok": self.app.send_task("celery.ping").get(timeout=60)}}
        except TimeoutError:
            pytest.exit("The worker has not run a task for a minute, so no other test can pass.")

    def inspect(self, timeout=0.1):
        """A dozen tests of groups and chains begin with a ping, to see that a worker is there."""
        inspector = super().inspect(timeout)
        inspector.ping = self.ping
        return inspector

    def wait_until_idle(self) -> None:
        """The worker runs one task at a time, so it has run the others when it answers."""
        self.ping()

    def wait_for(self, *arguments, max_retries=3, **options):
        """Tests use it to watch the memory of a worker inside pytest, which never changes."""
        return super().wait_for(*arguments, max_retries=max_retries, **options)


@pytest.fixture(scope="session")
def celery_session_worker(celery_session_app, celery_class_tasks):
    for task in celery_class_tasks:
        celery_session_app.register_task(task)
    OutsideManager(celery_session_app).ping()


@pytest.fixture
def manager(app, celery_session_worker):
    manager = OutsideManager(app)
    yield manager
    manager.wait_until_idle()


@pytest.fixture
def subtests():
    """Ends a test at the first subtest that fails, since those after it may wait for minutes."""
    return SimpleNamespace(test=lambda *_, **__: contextlib.nullcontext())


# A conftest's fixtures override a plugin's, so these take their places there.
conftest.celery_session_worker, conftest.manager = celery_session_worker, manager
conftest.subtests = subtests


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    mine = Plan.read().share([_name(item) for item in items])
    items[:] = [item for item in items if _name(item) in mine]
    for item in items:
        # Some tests would wait for ever for a result that was lost.
        item.add_marker(pytest.mark.timeout(90 + 2 * usual_seconds(_name(item))), append=False)
        _write(item, "collected", "not run")


def pytest_runtest_logreport(report):
    _write(report, report.when, report.outcome)


def _name(test) -> str:
    return test.nodeid.removeprefix("t/integration/")


def _write(test, phase: str, outcome: str) -> None:
    with Path(REPORTS).open("a") as file:
        print(json.dumps([_name(test), phase, outcome]), file=file)
