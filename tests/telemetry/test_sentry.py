"""What reaches Sentry's server from the real SDK."""

import json
import re
import textwrap

import pytest

from tests.support import free_port, job_body, wait_for

pytestmark = pytest.mark.slow

SET_UP = """
import logging, sentry_sdk
from sentry_sdk.integrations.logging import LoggingIntegration
from suisha import Flow, Message, Snooze, StepFailed

integrations = [LoggingIntegration(event_level=logging.ERROR)]
if "CELERY" in os.environ:
    from sentry_sdk.integrations.celery import CeleryIntegration
    integrations.append(CeleryIntegration())
sentry_sdk.init(
    traces_sample_rate=1, auto_enabling_integrations=False, integrations=integrations,
    before_send=lambda event, _: sys.exit(3) if "BROKEN" in os.environ else event,
)
sentry_sdk.set_tag("service", "shop")
TWICE, ONCE = Retry(attempts=2, delay=0), Retry(attempts=1)
"""


def run(project, source, main, **variables):
    """Declares the handlers, and runs `main` inside a trace. It ends with no flush at exit."""
    project.write(SET_UP + textwrap.dedent(source))
    script = "from jobs import *\nnote('trace', sentry_sdk.get_traceparent().split('-')[0])\n"
    return project.run("-c", f"{script}{textwrap.dedent(main)}\nos._exit(0)", **variables)


def error_of(event):
    return event["exception"]["values"][-1]


def variables_of(event):
    return error_of(event)["stacktrace"]["frames"][-1]["vars"]


def retries_in(event):
    crumbs = event["breadcrumbs"]["values"]
    return [crumb["message"] for crumb in crumbs if crumb.get("category") == "suisha.retry"]


def test_each_kind_of_handler_has_its_own_scope_and_one_event(lab, project, sentry):
    lab.create("orders", dead_letters="orders-dead")
    source = """
        def fail(number):
            sentry_sdk.set_tag(f"only.{current().name}", "yes")
            raise KeyError(number)

        @app.job(retry=TWICE)
        def on_thread(number: int): fail(number)

        @app.job(retry=TWICE)
        async def on_loop(number: int): fail(number)

        @app.job(retry=TWICE, executor="process")
        def in_process(number: int): fail(number)

        @app.consumer("orders", retry=TWICE)
        def consume(number: int): fail(number)

        @app.job(retry=TWICE)
        def recovers(number: int):
            if current().attempt == 1: fail(number)

        @app.job
        def snoozes(number: int): raise Snooze(600)
    """
    main = """
        for job in (on_thread, on_loop, in_process, recovers, snoozes):
            note(job.name, job.enqueue(7).id)
        note("consume", app.queue("orders").send(7))
        failed = 0
        for _ in range(5):
            failed += app.drain().failed if failed < 4 else 0
    """
    run(project, source, main)
    notes = dict(project.notes())
    assert len(sentry.events()) == 4
    for name in ("on_thread", "on_loop", "in_process", "consume"):
        [event] = sentry.events(name)
        assert event["tags"] == {
            "job.name": name,
            "job.id": notes[name],
            "job.attempt": "2",
            "job.queue": "orders" if name == "consume" else "default",
            "service": "shop",
            f"only.{name}": "yes",
        }
        assert (event["transaction"], variables_of(event)) == (name, {"number": "7"})
        assert event["contexts"]["trace"]["trace_id"] == notes["trace"]
        assert len(retries_in(event)) == 1
    assert retries_in(sentry.events("on_loop")[0]) == ["Attempt 1 failed with KeyError: 7"]
    ran = sentry.transactions()
    assert {trace for _, trace, _ in ran} == {notes["trace"]}
    assert sorted(ok for name, _, ok in ran if name == "recovers") == [False, True]
    assert [ok for name, _, ok in ran if name in ("snoozes", "in_process")].count(True) == 1


def test_failures_that_no_handler_raises_have_one_event_each(lab, project, sentry):
    lab.create("orders", dead_letters="orders-dead")
    lab.fill("default", [job_body("typed", number="x"), "not a job"])
    lab.fill("orders", ["1", "2", "3"])
    source = """
        @app.job
        def typed(number: int): ...

        @app.job(retry=ONCE, timeout=0.05)
        async def slow(): await asyncio.sleep(60)

        @app.job(retry=ONCE, executor="process")
        def dies(): os._exit(9)

        @app.job(retry=ONCE)
        def reports_itself():
            try: 1 / 0
            except Exception:
                sentry_sdk.capture_exception()
                raise

        @app.consumer("orders", batch=3, window=30, retry=ONCE)
        def batch(numbers: list[int]): raise KeyError
    """
    run(project, source, "slow.enqueue(), dies.enqueue(), reports_itself.enqueue(), app.drain()")
    assert sorted((e["tags"]["job.name"], error_of(e)["type"]) for e in sentry.events()) == [
        ("", "ArgumentError"),
        ("batch", "KeyError"),
        ("dies", "ProcessDied"),
        ("reports_itself", "ZeroDivisionError"),
        ("slow", "JobTimeout"),
        ("typed", "ArgumentError"),
    ]
    assert len(sentry.events("batch")[0]["contexts"]["job"]["batch"]) == 3
    assert [ok for name, _, ok in sentry.transactions() if name == "slow"] == [False]


@pytest.mark.parametrize("executor", ["default", "process"])
def test_redacted_values_are_nowhere_in_an_event(lab, project, sentry, executor):
    source = f"""
        from dataclasses import dataclass

        @dataclass
        class Card:
            holder: str
            cvv: str

        def circle():
            items = []
            items += [items] * 3
            return items

        @app.job(retry=TWICE, redact=["api_token", "cvv"], executor="{executor}")
        def pay(user: int, api_token: str, card: Card):
            header, nested = f"Bearer {{api_token}}", {{"all": [{{"cvv": card.cvv}}]}}
            logging.getLogger("shop").warning("Using %s", api_token)
            sentry_sdk.set_extra("event_id", api_token)
            sentry_sdk.set_extra("sent", Exception(api_token))
            sentry_sdk.set_extra("circle", circle())
            sentry_sdk.set_context("call", {{api_token: 1}})
            sentry_sdk.capture_message(f"Paying with {{api_token}}")
            try: raise KeyError(api_token)
            except KeyError as error: raise ValueError(f"{{api_token}} is wrong") from error
    """
    main = """
        pay.enqueue(7, os.environ["TOKEN"], Card("Ann", os.environ["CVV"]))
        app.drain().failed or app.drain()
    """
    run(project, source, main, TOKEN="hunter2-hunter2", CVV="x9z")
    all_but_logs = json.dumps([item for kind, item in sentry.items if kind != "log"])
    assert re.findall(r".{0,200}(?:hunter2|x9z)", all_but_logs) == []
    [event] = [each for each in sentry.events() if "exception" in each]
    assert error_of(event)["value"] == "[redacted] is wrong"
    assert variables_of(event) == {
        "user": "7",
        "api_token": "[redacted]",
        "card": "[redacted]",
        "header": "'Bearer [redacted]'",
        "nested": {"all": [{"cvv": "[redacted]"}]},
    }


def test_a_workflow_has_a_transaction_for_each_step_and_one_event(project, sentry):
    source = """
        def fine(): sentry_sdk.set_tag("only.fine", "yes")
        def broken(number): raise KeyError(number)

        @app.workflow(retry=TWICE)
        def fails(flow: Flow):
            sentry_sdk.set_tag("order", "7")
            flow.step("first", fine)
            flow.step("second", broken, 7)

        @app.workflow(retry=ONCE)
        async def copes(flow: Flow):
            try: await flow.astep("only", broken, 8)
            except StepFailed: pass

        @app.workflow(retry=ONCE)
        async def raises(flow: Flow): raise OSError
    """
    main = """
        from suisha.testing import harness
        with harness(app) as h:
            fails.enqueue(), copes.enqueue(), raises.enqueue()
            h.run(raises=False)
    """
    run(project, source, main)
    assert sorted(error_of(each)["type"] for each in sentry.events()) == ["KeyError", "OSError"]
    [event] = sentry.events("fails")
    tags = event["tags"]
    assert (tags["job.step"], tags["job.attempt"], tags["order"]) == ("second", "2", "7")
    assert ("only.fine" in tags, variables_of(event)) == (False, {"number": "7"})
    assert retries_in(event) == ['Attempt 1 of step "second" failed with KeyError: 7']
    trace = dict(project.notes())["trace"]
    assert sorted(each for each in sentry.transactions() if each[0].startswith("fails")) == [
        *[("fails", trace, False), ("fails", trace, True), ("fails: first", trace, True)],
        *[("fails: second", trace, False)] * 2,
    ]


def test_lambda_has_sent_everything_when_it_returns(lab, project, sentry):
    source = """
        @app.job(retry=ONCE)
        def fails(): raise KeyError

        @app.job(executor="process")
        def works(): ...
    """
    main = "fails.enqueue(), works.enqueue(), app.lambda_handler()({}, None)"
    run(project, source, main, AWS_LAMBDA_FUNCTION_NAME="jobs")
    assert [error_of(each)["type"] for each in sentry.events()] == ["KeyError"]
    assert sorted(name for name, _, _ in sentry.transactions()) == ["fails", "works"]


def test_a_worker_reports_when_the_lifespan_calls_init(lab, project, sentry):
    project.write("""
        import sentry_sdk

        @app.lifespan
        def start():
            sentry_sdk.init(auto_enabling_integrations=False)
            yield

        @app.job(retry=Retry(attempts=3))
        def fails(): raise KeyError
    """)
    lab.fill("default", [job_body("fails", {"retry_count": 2})])
    worker = project.worker()
    [event] = wait_for(sentry.events, explain=worker.output)
    assert retries_in(event) == [
        "Earlier attempts that failed, and whose errors are not known here: 2"
    ]


def test_a_celery_task_is_left_to_sentrys_own_integration(lab, project, sentry):
    source = """
        import celery, suisha.celery

        tasks = celery.Celery("shop", broker="sqs://")
        tasks.conf.task_default_queue = "default"
        suisha.celery.install(app, tasks)

        @tasks.task
        def fails(): raise KeyError
    """
    run(project, source, "fails.delay(), note(app.drain().failed), sentry_sdk.flush()", CELERY="1")
    errors = [error_of(each) for each in sentry.events()]
    assert [(e["type"], e["mechanism"]["type"]) for e in errors] == [("KeyError", "celery")]
    assert project.notes()[-1] == [1]


@pytest.mark.parametrize("trouble", ["BROKEN", "SENTRY_DSN"])
def test_a_broken_callback_or_server_changes_no_outcome(lab, project, sentry, trouble):
    source = """
        import dataclasses, structlog

        @dataclasses.dataclass(frozen=True)
        class Frozen(Exception): ...

        @app.job(retry=Retry(attempts=2, delay=600, on=AttributeError))
        def divide(by: int):
            if not by: raise Frozen
    """
    lab.fill("default", [job_body("divide", {"suisha": {"trace": {"sentry-trace": "?"}}}, by=1)])
    nowhere = {trouble: f"http://key@127.0.0.1:{free_port()}/1"}
    run(project, source, "divide.enqueue(0); r = app.drain(); note(r.success, r.failed)", **nowhere)
    assert (project.notes()[-1], len(lab.peek("default-dead"))) == ([1, 1], 1)
