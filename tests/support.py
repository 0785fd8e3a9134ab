"""What many tests share."""

import asyncio
import contextlib
import json
import os
import re
import subprocess
import sys
import textwrap
import threading
import time
import urllib.request
import uuid
from concurrent.futures import Future
from pathlib import Path

import boto3

from loopback import free_port
from suisha._core import io
from suisha._core.clock import Clock
from suisha._core.sqs import Outgoing
from suisha._telemetry import logs

ROOT = Path(__file__).parents[1]


def wait_for(condition, timeout=40, explain=lambda: "The condition never held."):
    deadline = time.monotonic() + timeout
    while not (result := condition()):
        assert time.monotonic() < deadline, explain()
        time.sleep(0.02)
    return result


@contextlib.contextmanager
def working(app, **options):
    """A worker on another thread. Leaving the block stops it, and raises what it raised."""
    worker, ended = app.worker(**{"grace": 3, **options}), Future()
    threading.Thread(target=io.fulfil, args=(ended, worker.run), daemon=True).start()
    try:
        yield worker
    finally:
        worker.stop()
        ended.result(60)


def on_io(coroutine):
    return io.submit(coroutine).result(60)


def broker_of(app):
    return app._wiring.runtime.get().services.broker


def put(app, queue, *messages):
    """Send bodies, or `Outgoing`s, past the producer's checks."""
    for message in messages:
        outgoing = Outgoing(message) if isinstance(message, str) else message
        [id] = on_io(broker_of(app).send(queue, [outgoing]))
        assert isinstance(id, str), id


def depth(app, queue="default"):
    """How many messages the queue holds, in whatever state."""
    found = on_io(broker_of(app).depth(queue))
    return found.ready + found.in_flight + found.delayed


def take(app, queue, count):
    """Wait until the queue holds exactly that many messages, and receive them."""
    wait_for(lambda: depth(app, queue) == count, explain=lambda: depth(app, queue))
    taken = []
    while len(taken) < count:
        taken += on_io(broker_of(app).receive(queue, 10, 1, 300, asyncio.Event()))
    return taken


def job_body(name, /, keys=(), **arguments):
    """A job as go-sqs-worker writes one."""
    job = {
        "id": str(uuid.uuid4()),
        "type": name,
        "payload": json.dumps(arguments),
        "status": "queued",
        "retry_count": 0,
        "caller": "main.go:42",
        "created_at": "2026-01-03T10:00:00.123456789+09:00",
        "updated_at": "2026-01-03T10:00:00.12349+09:00",
    }
    return json.dumps(job | dict(keys))


def logged(caplog, text):
    logs.flushed().result(60)
    return [message for message in caplog.messages if text in message]


def code_blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", (ROOT / page).read_text("utf-8"), re.DOTALL)


class SteppedClock:
    """Real time, plus whatever the test has skipped."""

    def __init__(self):
        self.skipped = 0
        self.clock = Clock(self.now, lambda: time.monotonic() + self.skipped)

    def now(self):
        return time.time() + self.skipped

    def skip(self, seconds):
        self.skipped += seconds


class Moto:
    def __enter__(self):
        port = free_port()
        self.endpoint = f"http://127.0.0.1:{port}"
        self._process = subprocess.Popen(
            [sys.executable, "-m", "moto.server", "-H", "127.0.0.1", "-p", str(port)],
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
        )
        wait_for(self._answers, 90)
        # moto loads a service at its first request, which can take longer than Suisha waits.
        boto3.Session().client("sqs", endpoint_url=self.endpoint).list_queues()
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()

    def reset(self):
        urllib.request.urlopen(f"{self.endpoint}/moto-api/reset", b"").close()

    def _answers(self):
        assert self._process.poll() is None, "moto's server did not start."
        with contextlib.suppress(OSError):
            self.reset()
            return True


PRELUDE = """\
import asyncio, json, os, signal, sys, time
import suisha
from suisha import App, Retry, current

def note(*facts):
    with open("notes", "a") as notes:
        notes.write(json.dumps(facts) + "\\n")

app = App()
"""


class Project:
    """A user's folder with a `jobs.py`, and the processes that run it."""

    def __init__(self, folder):
        self.folder = folder
        self._processes = []

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for process in self._processes:
            process.kill()
            process.wait()

    def write(self, source, name="jobs.py"):
        """The source can use `app`, and `note(...)` to tell the test what happened."""
        (self.folder / name).write_text(PRELUDE + textwrap.dedent(source))

    def notes(self, first=None):
        path = self.folder / "notes"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [facts for facts in map(json.loads, lines) if first in (None, facts[0])]

    def start(self, *arguments, before=(), **variables):
        """Start Python in a process group of its own. `output()` is what it has printed."""
        log = self.folder / f"output-{len(self._processes)}"
        with log.open("w") as file:
            process = subprocess.Popen(
                [*before, sys.executable, *map(str, arguments)],
                cwd=self.folder,
                env=os.environ | variables,
                stdin=subprocess.DEVNULL,
                stdout=file,
                stderr=file,
                start_new_session=True,
            )
        process.output = log.read_text
        self._processes.append(process)
        return process

    def run(self, *arguments, status=0, **variables):
        process = self.start(*arguments, **variables)
        assert process.wait(90) == status, process.output()
        return process.output()

    def suisha(self, *arguments, **options):
        return self.run("-m", "suisha", *arguments, **options)

    def worker(self, *flags, **options):
        """Start `suisha worker`, and wait until it has announced its queues."""
        process = self.start("-m", "suisha", "worker", "jobs:app", *flags, **options)
        wait_for(lambda: "Queue " in process.output(), explain=process.output)
        return process
