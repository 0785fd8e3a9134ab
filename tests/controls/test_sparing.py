"""Breakers, and limits by a tenant's plan."""

from collections import Counter

import pytest

from suisha import App, Breaker, ConfigError, Limit, Reject, Retry, current
from tests.support import logged, wait_for, working


def test_a_breaker_holds_messages_back_without_using_attempts(h, caplog):
    calls, crm = [], Breaker(failures=3, cool=100, on=ConnectionError, name="crm")

    def call():
        calls.append((round(h.seconds()), current().attempt))
        if h.seconds() < 150:
            raise ConnectionError

    job = h.app.job(name="sync", breaker=crm)(call)
    h.app.consumer("contacts", breaker=crm, name="contacts")(lambda body: call())
    other = h.app.job(name="other")(lambda: calls.append("other"))
    h.app.enqueue_many([job.prepare()] * 8)
    h.app.queue("contacts").send("a")
    other.enqueue()
    assert h.run().success == 10
    times = [each if each == "other" else each[0] // 100 for each in calls]
    assert times == [0, 0, 0, "other", 1, *[2] * 9]
    assert max(each[1] for each in calls if each != "other") <= 3
    assert len(logged(caplog, 'Breaker "crm" has')) == 2


def test_only_failures_in_a_row_of_the_right_kind_count(h):
    errors = [ConnectionError, None, ConnectionError, ValueError, Reject, None]

    @h.app.job(breaker=Breaker(failures=2, on=(ConnectionError, Reject)), retry=Retry(attempts=1))
    def call(n: int):
        if errors[n]:
            raise errors[n]

    h.app.enqueue_many(map(call.prepare, range(6)))
    h.run(raises=False)
    assert h.seconds() == 0


def test_an_open_breaker_leaves_the_backlog_in_sqs(lab):
    app, calls = App(), []

    @app.job(breaker=Breaker(failures=2, cool=600))
    def call():
        calls.append(1)
        raise ConnectionError

    app.enqueue_many([call.prepare()] * 500)
    assert app.drain(concurrency=2).reason == "empty"
    assert len(calls) <= 4
    assert (lab.ledger("default")["left"], lab.ledger("default")["received"] < 100) == (500, True)


def test_a_worker_goes_on_once_a_trial_succeeds(either):
    calls = []

    @either.job(breaker=Breaker(failures=1, cool=0.2), retry=Retry(delay=0))
    async def call(n: int):
        calls.append(n)
        assert len(calls) > 2

    with working(either, concurrency=1):
        either.enqueue_many(map(call.prepare, range(3)))
        wait_for(lambda: len(calls) == 5)
    assert set(calls[2:]) == {0, 1, 2}


def test_a_limit_may_depend_on_the_tenants_plan(h):
    rates, starts = {"free": "1/m", "paid": "3/m", "own": None, "typo": "fast"}, Counter()
    limit = Limit(rate=rates.get, concurrency=lambda tenant: None, per=lambda tenant: tenant)
    job = h.app.job(name="job", limit=limit)(lambda tenant: starts.update([tenant]))
    h.app.enqueue_many(job.prepare(tenant) for tenant in ("free", "paid", "own") for _ in range(5))
    mistyped = job.enqueue("typo")
    h.run(delayed=False)
    assert starts == {"free": 1, "paid": 3, "own": 5}
    assert "rate='fast' is not a rate" in h.app.admin.job(mistyped.id).error
    rates["typo"] = "9/s"
    assert h.run().success == 7


def test_mistakes_are_refused():
    app = App()
    app.job(name="a", breaker=Breaker(name="crm"))(lambda: None)
    for words, make in {
        "needs per": lambda: Limit(rate=lambda key: "1/s"),
        "failures=0": lambda: Breaker(failures=0),
        "cool=-1": lambda: Breaker(cool=-1),
        "exception class": lambda: Breaker(on="ConnectionError"),
        "must be a Breaker": lambda: app.job(name="b", breaker=5)(lambda: None),
        "different terms": lambda: app.job(name="b", breaker=Breaker(name="crm", cool=1))(
            lambda: 0
        ),
    }.items():
        with pytest.raises(ConfigError, match=words):
            make()


def test_a_long_outage_costs_few_receives(h):
    @h.app.consumer("crm", breaker=Breaker(failures=1, cool=10), retry=Retry(attempts=50, delay=0))
    def sync(body):
        receives.append(current().message.receive_count)
        assert h.seconds() > 600

    receives = []
    h.app.queue("crm").send_many(["a", "b"])
    assert h.run().success == 2
    assert max(receives) < 40
