"""`suisha doctor --live`"""

import json
import re
import signal

import pytest

from suisha import App
from suisha._admin.live import checks, scratch, trial
from suisha._admin.live.store import StoreTrial
from suisha._core import sqs as shapes
from tests.support import on_io, wait_for

ON_SQS = ["send", "receive", "renewal", "delay", "FIFO order", "dead letter", "redrive", "queues"]
IN_STORE = ["records", "permits", "marks", "broadcasts", "documents", "workflows"]


def examined(app):
    wiring = app._wiring
    found = on_io(trial.examine(wiring.plan(), wiring.prefix, wiring.services))
    return {finding.subject.removeprefix("live "): finding for finding in found}


def problems(found):
    return {subject: each.text for subject, each in found.items() if each.level == "problem"}


def temporary(sqs):
    return [url for url in sqs().list_queues().get("QueueUrls", []) if "suisha-doctor" in url]


@pytest.mark.slow
@pytest.mark.parametrize("store", ["sqlite", "redis", "postgres"])
@pytest.mark.parametrize("server", ["lab", "moto"])
def test_everything_holds_and_nothing_is_left(server, store, request, project, sqs, monkeypatch):
    request.getfixturevalue(server)
    monkeypatch.setenv("SUISHA_QUEUE_PREFIX", "prod-")
    if store == "sqlite":
        monkeypatch.setenv("SUISHA_STORE", "local")
    else:
        request.getfixturevalue(store)
    project.write("@app.workflow\ndef flow(flow): ...")
    project.suisha("queues", "create", "--app", "jobs:app")
    found = json.loads(project.suisha("doctor", "--live", "--json", "--app", "jobs:app"))
    assert [(each["subject"], each["level"]) for each in found if "live" in each["subject"]] == [
        (f"live {subject}", "ok") for subject in [*ON_SQS, *IN_STORE, "cost"]
    ]
    assert temporary(sqs) == []
    assert (App().admin.jobs(), sum(App().admin.counts().values())) == ([], 0)


@pytest.mark.slow
def test_the_cost_is_what_the_server_counted_and_the_apps_queues_are_untouched(lab, sqs):
    lab.fill("default", ["waiting"])
    lab.set(new_queue_lag_s=0.3)
    lab.requests(reset=True)
    found = examined(App(queue_prefix="prod-"))
    assert problems(found) == {}
    assert found["cost"].text.startswith(f"It made {sum(lab.requests().values())} requests")
    assert "prod-suisha-doctor-" in found["queues"].text
    assert (lab.ledger("default")["received"], temporary(sqs)) == (0, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("action", "failing"),
    [
        ("CreateQueue", {"queues"}),
        ("SendMessage", {"send", "renewal", "delay", "FIFO order", "dead letter"}),
        ("ChangeMessageVisibility", {"renewal", "dead letter"}),
    ],
)
def test_a_missing_permission_is_named_and_nothing_is_left(lab, app, sqs, action, failing):
    lab.set(denied=[action])
    found = problems(examined(app))
    assert found.keys() == failing
    assert all(f"sqs:{action}" in text for text in found.values())
    assert temporary(sqs) == []


def test_a_role_that_may_not_delete_leaves_one_queue_and_is_told_which(lab, app, sqs):
    lab.set(denied=["DeleteQueue"])
    [text] = problems(examined(app)).values()
    [left] = temporary(sqs)
    assert f'"{left.rpartition("/")[2]}" is left' in text
    assert "sqs:DeleteQueue" in text


@pytest.mark.slow
def test_a_queue_whose_creation_was_never_confirmed_is_deleted(lab, app, sqs, monkeypatch):
    monkeypatch.setattr(scratch, "_PATIENCE", 0)
    lab.set(lost_reply_rate=1, only=["CreateQueue"])
    assert "No temporary queue could be made" in problems(examined(app))["queues"]
    assert (lab.requests()["DeleteQueue"], temporary(sqs)) == (1, [])


@pytest.mark.slow
def test_a_broker_that_breaks_its_promises_is_found_out(lab, app, sqs, monkeypatch):
    send, change = scratch.Scratch.send, scratch.Scratch.change_visibility

    def careless(self, queue, messages):
        sent = [shapes.Outgoing(m.body, group=m.group, dedup=m.dedup) for m in reversed(messages)]
        return send(self, queue, sent)

    monkeypatch.setattr(scratch.Scratch, "send", careless)
    monkeypatch.setattr(
        scratch.Scratch,
        "change_visibility",
        lambda self, queue, changes: change(self, queue, [(each, 0) for each, _ in changes]),
    )
    found = examined(app)
    assert problems(found).keys() == {"receive", "renewal", "delay", "FIFO order", "dead letter"}
    assert (found["redrive"].text, temporary(sqs)) == ("It was not tried.", [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("number", "during"),
    [
        (signal.SIGINT, "CreateQueue"),
        (signal.SIGINT, "ReceiveMessage"),
        (signal.SIGINT, "DeleteQueue"),
        (signal.SIGTERM, "ReceiveMessage"),
    ],
)
def test_an_interrupt_leaves_no_queue(lab, project, sqs, number, during):
    lab.set(rtt_ms=300)
    doctor = project.start("-m", "suisha", "doctor", "--live")
    wait_for(lambda: during in lab.requests(), explain=doctor.output)
    doctor.send_signal(number)
    assert doctor.wait(60) != 0
    assert re.search(r"suisha-doctor-\w+-\* are being deleted", doctor.output())
    assert "Traceback" not in doctor.output()
    assert temporary(sqs) == []


def test_the_embedded_broker_is_refused_by_name_and_its_store_is_tried(local):
    found = examined(local)
    assert "--broker sqs" in problems(found).pop("queues")
    assert [found[subject].level for subject in IN_STORE[:-1]] == ["ok"] * 5
    assert "workflows" not in found


def test_a_store_that_takes_no_writes_is_a_problem(lab, redis):
    redis.client.config_set("maxmemory", 1)
    store = StoreTrial(App()._wiring.storage(""))
    found = on_io(checks.run(store.checks(has_workflows=True)))
    failed = [each.subject for each in found if each.level == "problem"]
    assert failed == ["live records", "live permits", "live documents", "live workflows"]
