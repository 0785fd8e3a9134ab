"""Celery keeps much global state, so each test's app lives in processes of its own."""

import json
import textwrap

import pytest

from tests.support import Project, wait_for

PRELUDE = """\
import json, os, signal, sys, time
from celery import Celery, Task, chain, chord, group, signals
from celery.exceptions import Ignore, Reject, SoftTimeLimitExceeded

def note(*facts):
    with open("notes", "a") as notes:
        notes.write(json.dumps(facts, default=repr) + "\\n")

def wait_until_told(name="go"):
    while not os.path.exists(name):
        time.sleep(0.02)

app = Celery("shop", broker=os.environ["AWS_ENDPOINT_URL"].replace("http", "sqs"))
app.conf.result_backend = os.getenv("RESULTS")
app.conf.broker_transport_options = {"client-config": {"retries": {"max_attempts": 0}}}
"""


class Shop(Project):
    """A user's folder with a Celery app in `tasks.py`."""

    def write(self, source, name="tasks.py"):
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(source))

    def python(self, source):
        """Runs the source beside the app, and returns the JSON that it prints last, if any."""
        output = self.run("-c", f"from tasks import *\n{textwrap.dedent(source)}")
        last = [line for line in output.splitlines() if line[:1] in ("[", "{")][-1:]
        return json.loads(last[0]) if last else None

    def worker(self, *flags, app="tasks:app", **options):
        process = self.start("-m", "suisha", "worker", app, *flags, **options)
        wait_for(lambda: 'Queue "' in process.output() or process.poll(), explain=process.output)
        assert process.poll() is None, process.output()
        return process

    def drain(self, *flags, **options):
        return self.suisha("drain", "tasks:app", *flags, **options)

    def wait_for(self, first, count, worker):
        wait_for(lambda: len(self.notes(first)) >= count, explain=worker.output)
        return [facts[1:] for facts in self.notes(first)]

    def tell(self, name="go"):
        (self.folder / name).touch()


@pytest.fixture
def shop(lab, tmp_path, monkeypatch):
    """Its queue `celery` has the dead-letter queue `celery-dead`."""
    monkeypatch.delenv("SUISHA_BROKER")
    lab.create("celery", dead_letters="celery-dead")
    with Shop(tmp_path) as project:
        yield project


@pytest.fixture
def results(redis, monkeypatch):
    """Redis is both the result backend and Suisha's store."""
    monkeypatch.setenv("RESULTS", redis.url)
    return redis
