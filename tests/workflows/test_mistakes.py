"""A mistake gets an error that names the workflow and the step. Nothing that was saved is lost."""

import asyncio
import contextlib
import itertools
import threading
from dataclasses import dataclass
from datetime import datetime

import pytest

from suisha import (
    App,
    ArgumentError,
    ConfigError,
    EnqueueError,
    Flow,
    Reject,
    Signal,
    StepFailed,
    SuishaError,
)
from suisha._workflows import history, lease, rounds
from tests.support import logged

number = Signal("number", int)


@dataclass
class Point:
    x: int


def mistyped() -> int:
    return "seven"


def swallow(flow):
    with contextlib.suppress(BaseException):
        flow.sleep("it", 5)


def loop_that_catches(flow):
    for _ in itertools.count():
        with contextlib.suppress(Exception):
            flow.step("it", mistyped)


def on_a_thread(flow):
    def call():
        with contextlib.suppress(SuishaError):
            flow.step("it", int)

    (thread := threading.Thread(target=call)).start()
    thread.join()


MISTAKES = {
    "used twice": lambda flow, job: [flow.step("it", int) for _ in range(2)],
    "cannot be saved: .* Point, .* plain JSON": lambda flow, job: flow.step("it", lambda: Point(1)),
    "cannot be saved: Expected `int`": lambda flow, job: flow.step("it", mistyped),
    "Expected `int`, got `str`": lambda flow, job: loop_that_catches(flow),
    "cannot be saved: object cannot": lambda flow, job: flow.step("it", lambda: object()),
    "cannot be saved: nan": lambda flow, job: flow.step("it", lambda: float("nan")),
    "the limit is 1,048,576": lambda flow, job: flow.step("it", lambda: "x" * 2**20),
    "has succeeded. Its result is 1,": lambda flow, job: flow.call("it", job.prepare(2**20)),
    "not a function": lambda flow, job: flow.step("it", job.prepare(1)),
    "inside another step": lambda flow, job: flow.step("outer", lambda: flow.step("it", int)),
    "another thread": lambda flow, job: on_a_thread(flow),
    "caught the exception": lambda flow, job: swallow(flow),
    "is not async": lambda flow, job: asyncio.run(flow.astep("it", int)),
    "no time zone": lambda flow, job: flow.sleep("it", datetime(2030, 1, 1)),
    "too short": lambda flow, job: flow.wait("it", number, timeout=-1),
    "takes a Signal": lambda flow, job: flow.wait("it", "number"),
    "window=0": lambda flow, job: flow.map("it", [], window=0),
    "errors='ignore'": lambda flow, job: flow.map("it", [], errors="ignore"),
    "list or a generator": lambda flow, job: flow.map("it", job.prepare(1)),
    "job.prepare": lambda flow, job: flow.call("it", job),
    "has unique": lambda flow, job: flow.call("it", job.using(unique="a").prepare(1)),
    "has transaction": lambda flow, job: flow.call("it", job.using(transaction="db").prepare(1)),
    "FIFO": lambda flow, job: flow.call("it", job.using(queue="q.fifo", group="g").prepare(1)),
    "not a job of this app": lambda flow, job: flow.call("it", App().remote("far").prepare()),
    "the limit is 1,047": lambda flow, job: flow.call("it", job.prepare(1, "x" * 2**20)),
    "100,000 jobs": lambda flow, job: flow.map("it", itertools.repeat(job.prepare(1))),
}


@pytest.mark.parametrize("words", MISTAKES)
def test_a_mistake_fails_the_workflow_at_once_even_if_it_is_caught(app, h, words):
    @app.job
    def job(size: int, text: str = "") -> str:
        return "x" * size

    @app.workflow
    def careless(flow):
        flow.step("saved", int)
        with contextlib.suppress(Exception):
            MISTAKES[words](flow, job)

    began, handle = h.now, careless.enqueue()
    with pytest.raises(SuishaError, match=f'^Workflow "careless", step "it": .*{words}'):
        h.run()
    assert (handle.status(), handle.steps()[0].status, h.now) == ("failed", "success", began)
    assert len(h.dead()) == 1


@pytest.mark.parametrize(
    ("words", "call"),
    [
        ("Only astep may run in gather", lambda flow: asyncio.gather(flow.asleep("it", 1))),
        ("write `await flow.await_", lambda flow: flow.wait("it", number)),
    ],
)
def test_a_mistake_of_an_async_workflow_is_named(app, h, words, call):
    @app.workflow
    async def careless(flow):
        await call(flow)

    careless.enqueue()
    with pytest.raises(SuishaError, match=f'step "it": .*{words}'):
        h.run()


@pytest.mark.parametrize(
    ("words", "after"),
    [
        ("saved by flow.step, and is now flow.sleep", lambda flow: flow.sleep("it", 1)),
        ("no longer fits its type: Expected `int`", lambda flow: flow.step("it", mistyped)),
    ],
)
def test_a_deploy_that_breaks_a_saved_step_can_be_mended_and_retried(app, h, words, after):
    runs = []
    body = before = lambda flow: flow.step("it", lambda: runs.append(1) or "text")
    handle = app.workflow(name="w")(lambda flow: [body(flow), flow.wait("n", number)]).enqueue()
    h.run()
    body = after
    handle.signal(number, 7)
    with pytest.raises(SuishaError, match=words):
        h.run()
    body = before
    app.admin.retry(handle.id)
    h.run()
    assert (handle.result(), runs) == (["text", 7], [1])


def test_the_limits_on_steps_and_state(app, h, monkeypatch):
    monkeypatch.setattr(history, "MAX_STEPS", 20)
    for module in (lease, rounds):
        monkeypatch.setattr(module, "MAX_STATE", 20_000)
    big = app.job(name="big")(lambda: "x" * 9000)
    cases = {
        'step "20": A workflow may have 20 steps': lambda flow, n: flow.step(n, int),
        'step "2": .* state past the limit': lambda flow, n: flow.step(n, big),
        'step "0": big .* state past the limit': lambda flow, n: flow.map(n, [big.prepare()] * 3),
    }

    @app.workflow
    def endless(flow, case: str):
        for n in itertools.count():
            cases[case](flow, str(n))

    for words in cases:
        endless.enqueue(words)
        with pytest.raises(SuishaError, match=words):
            h.run()


def test_a_workflows_own_result_must_be_savable(app, h):
    app.workflow(name="w")(lambda flow: Point(1)).enqueue()
    with pytest.raises(SuishaError, match='Workflow "w": Its result cannot be saved'):
        h.run()


def test_a_signal_is_refused_with_its_cause(app, h):
    w = app.workflow(name="w")(lambda flow: flow.wait("it", number))
    handle = w.enqueue()
    h.run()
    for words, send in {
        f"not sent to workflow w {handle.id}, .* Expected `int`": lambda: handle.signal(
            number, "7"
        ),
        "wrong type: Expected `int`, got `null`": lambda: app.admin.signal(handle.id, "number"),
        'Did you mean "number"': lambda: app.admin.signal(handle.id, "numbre", 7),
        "takes a Signal": lambda: handle.signal("number", 7),
        "id=7 must be a string": lambda: handle.signal(number, 7, id=7),
        "the limit is 1,048,576": lambda: handle.signal(Signal("text", str), "x" * 2**20),
        "there is no workflow nobody": lambda: w.handle("nobody").signal(number, 7),
    }.items():
        with pytest.raises(SuishaError, match=words):
            send()
    app.admin.signal(handle.id, "number", 7)
    h.run()
    assert handle.result() == 7
    with pytest.raises(SuishaError, match="has succeeded"):
        handle.signal(number, 8)


def test_a_signal_of_another_type_is_passed_over_and_shown(app, h, caplog):
    handle = app.workflow(name="w")(lambda flow: flow.wait("it", number)).enqueue()
    handle.signal(Signal("number", str), "seven")
    h.run()
    assert "wrong type: Expected `int`" in handle.steps()[0].error
    assert logged(caplog, f'w {handle.id} on "default" is still waiting at step "it"')
    handle.signal(number, 7)
    h.run()
    assert handle.result() == 7


def test_declaring_and_enqueueing_are_checked(app, h):
    @app.workflow
    def typed(flow: Flow, text: str): ...

    with pytest.raises(ConfigError, match="must take the flow first"):

        @app.workflow
        def forgetful(order_id: int): ...

    with pytest.raises(ConfigError, match="FIFO"):
        app.workflow(name="ordered", queue="q.fifo")(lambda flow: None)
    with pytest.raises(ConfigError, match="FIFO"):
        typed.using(queue="q.fifo", group="g").enqueue("")
    with pytest.raises(ConfigError, match="only a worker can run it"):
        typed("")
    with pytest.raises(ArgumentError):
        typed.enqueue(7)
    with pytest.raises(EnqueueError, match='Workflow "typed" is 1,'):
        typed.enqueue("x" * 2**20)
    with pytest.raises(ConfigError, match='Signal "lock" cannot carry'):
        typed.enqueue("x").signal(Signal("lock", threading.Thread), threading.Thread())


def test_a_missing_store_is_named(lab):
    app = App()
    w = app.workflow(name="w")(lambda flow: None)
    for use in (w.enqueue, app.drain, w.handle("id").steps):
        with pytest.raises(ConfigError, match='Workflow "w" needs a store'):
            use()
    assert "w cannot run without" in app.admin.doctor()[-1].text


def test_errors_do_not_show_secrets(app, h):
    @app.job
    def log_in(word: str) -> None:
        raise Reject(f"{word} is wrong.")

    @app.workflow(redact=["token"])
    def secretive(flow, token: str):
        with contextlib.suppress(StepFailed):
            flow.call("child", log_in.prepare(token))
        flow.step("it", lambda: Point("SECRET-2"))

    handle = secretive.enqueue("SECRET-1")
    h.run(raises=False)
    shown = f"{handle.steps()} {app.admin.job(handle.id).error}"
    assert ("[redacted] is wrong" in shown, "type is Point" in shown) == (True, True)
    assert "SECRET" not in shown


def test_a_child_that_returns_none_for_an_int_is_blamed(app, h):
    @app.job
    def count() -> int:
        pass

    app.workflow(name="w")(lambda flow: flow.call("it", count.prepare())).enqueue()
    with pytest.raises(SuishaError, match=r"has succeeded\. Its result cannot be saved"):
        h.run()


def test_a_loop_that_catches_everything_is_reported(app, h, caplog):
    @app.workflow
    def endless(flow):
        while "is in an endless loop" not in "".join(caplog.messages):
            swallow(flow)

    endless.enqueue()
    with pytest.raises(SuishaError, match="caught the exception"):
        h.run()
