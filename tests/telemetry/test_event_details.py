"""The arguments, headers and result that a hook sees."""

import threading

import pytest

from suisha import Retry
from suisha._telemetry import events
from suisha._wire.details import RunDetails
from suisha._worker.execution import reports


def listen(app, *statuses):
    heard = []
    for status in statuses:
        app.on(status)(heard.append)
    return heard


def test_every_event_of_a_job_has_its_redacted_arguments_and_its_headers(either):
    heard = listen(either, "queued", "processing", "success")

    @either.job(redact=["token"])
    def pay(user: int, token: str) -> dict[str, object]:
        return {"user": user, "token": "new"}

    pay.using(headers={"request": "r1"}).enqueue(7, "hunter2")
    either.drain()
    shown = {"user": 7, "token": "[redacted]"}
    assert [(e.status, e.arguments, e.headers, e.result) for e in heard] == [
        ("queued", shown, {"request": "r1"}, None),
        ("processing", shown, {"request": "r1"}, None),
        ("success", shown, {"request": "r1"}, shown),
    ]
    assert len(set(heard)) == 3


def test_a_result_that_holds_a_secret_is_left_out(app):
    heard = listen(app, "success")

    @app.job(redact=["token"])
    def echo(token: str) -> str:
        return f"Bearer {token}"

    echo.enqueue("hunter2")
    app.drain()
    assert [each.result for each in heard] == [None]


def test_a_consumers_event_has_the_body_and_one_with_no_handler_has_nothing(app, lab):
    heard = listen(app, "failed")
    lab.create("orders", dead_letters="orders-dead")

    @app.job
    def other(): ...

    @app.consumer("orders", retry=Retry(attempts=1))
    def consume(body):
        raise KeyError

    lab.fill("orders", ['{"id": 7}', "plain text"])
    lab.fill("default", ['{"token": "hunter2"}'])
    app.drain()
    assert sorted((e.arguments for e in heard), key=str) == [None, "plain text", {"id": 7}]


def test_nothing_is_decoded_or_encoded_without_a_hook(app, monkeypatch):
    done = []
    monkeypatch.setattr(RunDetails, "added_to", lambda *_: done.append("details"))
    monkeypatch.setattr(reports, "_with_value", lambda *_: done.append("result"))
    app.job(name="job")(lambda: 7).enqueue()
    assert (app.drain().success, done) == (1, [])


def test_hooks_that_fall_behind_lose_details_and_not_events(local, monkeypatch):
    monkeypatch.setattr(events, "_MAX_TEXT_BEHIND", 1000)
    may_go_on = threading.Event()
    local.on("queued")(lambda _: may_go_on.wait(30))
    heard = listen(local, "queued")

    @local.job
    def store(text: str): ...

    for _ in range(4):
        store.enqueue("x" * 2000)
    may_go_on.set()
    local.flush()
    store.enqueue("again")
    local.flush()
    assert [each.arguments for each in heard[2:]] == [None, None, {"text": "again"}]


@pytest.mark.slow
def test_a_child_process_hands_its_result_to_the_hook(lab, project):
    project.write("""
        app.on("success")(lambda event: note(event.arguments, event.result))

        @app.job(executor="process")
        def double(n: int) -> int: return 2 * n
    """)
    project.run("-c", "from jobs import *; double.enqueue(4); app.drain()")
    assert project.notes() == [[{"n": 4}, 8]]
