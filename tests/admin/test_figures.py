"""Figures by job name, and errors by kind."""

import random
from datetime import UTC, datetime
from statistics import quantiles

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suisha import App, Retry
from suisha._stores.statistics import errors, periods
from tests.admin.support import ONCE, elsewhere
from tests.stores.helpers import storage_of
from tests.support import job_body, on_io, put, wait_for, working


def at(timestamp):
    return datetime.fromtimestamp(timestamp, UTC)


def test_percentiles_are_within_nine_percent(stored):
    chance, now, statistics = (
        random.Random(1),
        stored._wiring.clock.now(),
        storage_of(stored).statistics,
    )
    runs = [(chance.lognormvariate(1, 2), chance.lognormvariate(-2, 1)) for _ in range(4000)]

    async def add():
        for n, (waited, ran) in enumerate(runs):
            statistics.add_run(
                now - n % 50 * 60, "a b 水", "retrying" if n % 4 else "success", waited, ran
            )

    on_io(add())
    [found] = stored.admin.figures()
    assert (found.name, found.runs, found.failure_rate) == ("a b 水", 4000, 0.75)
    true = [quantiles(times, n=20)[n] for times in zip(*runs, strict=True) for n in (9, 18)]
    shown = [found.waiting_median, found.waiting_p95, found.run_median, found.run_p95]
    assert shown == pytest.approx(true, rel=0.095)
    halves = stored.admin.figures(until=at(now - 1440)) + stored.admin.figures(since=at(now - 1440))
    assert [each.runs for each in halves] == [2000, 2000]


@given(st.integers(0, 700_000), st.integers(0, 700_000), st.integers(0, 86_400))
def test_periods_cover_a_range_once_and_are_all_still_kept(first, second, offset):
    now = 1_800_000_000 + offset
    since, until = sorted((now - min(first, 690_000), now - min(second, 690_000)))
    found = list(periods.covering(since, until, now))
    edges = [periods.floor(since, now)] + [start + step for step, start in found]
    assert edges == [start for _, start in found] + [periods.floor(until, now)]
    assert all(
        start + periods.life_of(step) > now - periods.HOUR * (step >= periods.HOUR)
        for step, start in found
    )


def test_a_running_worker_writes_them_by_itself(stored):
    stored.job(name="job", retry=ONCE)(lambda: 1 / 0).enqueue()
    put(stored, "default", "not a job")
    other = elsewhere(stored).admin
    with working(stored):
        wait_for(lambda: [(f.name, f.failed) for f in other.figures()] == [("", 1), ("job", 1)])
        assert len(other.errors()) == 2


def test_an_error_is_counted_though_its_retry_succeeds_and_keeps_its_first_sighting(local, clock):
    orders = [1001, 0, 1002, 0]

    @local.job(retry=Retry(delay=0))
    def charge():
        if order := orders.pop(0):
            raise TimeoutError(f"order {order} timed out")

    first, began = charge.enqueue(), clock.now()
    local.drain()
    clock.skip(7200)
    second = charge.enqueue()
    local.drain()
    [group] = local.admin.errors()
    assert (group.error, group.count, group.last_id) == (
        "TimeoutError: order 1002 timed out",
        1,
        second.id,
    )
    assert group.first_seen.timestamp() == pytest.approx(began, abs=60)
    [day] = local.admin.errors(last=86_400)
    assert (day.jobs, day.step, [n for n in day.points if n]) == ({"charge": 2}, 3600, [1, 1])
    assert local.admin.search("", error=group.kind).jobs == [
        *map(local.admin.job, (second.id, first.id))
    ]


def test_countless_kinds_and_unknown_names_take_bounded_room(local, monkeypatch):
    monkeypatch.setattr(errors, "_MOST_KINDS", 3)
    job = local.job(name="job", retry=ONCE)(lambda word: {}[word]() if word else None)

    @local.job(retry=ONCE)
    def talk(word: str):
        raise ValueError(f"no {word}")

    local.enqueue_many(talk.prepare(word) for word in ["ant", "bee", "cat", "dog", "eel", "fox"])
    job.enqueue("")
    put(local, "default", job_body("stranger"))
    local.drain()
    assert [(g.kind == errors.OTHERS, g.count) for g in local.admin.errors()] == [(True, 3)] + [
        (False, 1)
    ] * 3
    assert [each.name for each in local.admin.figures()] == ["job", "talk"]


def test_an_errors_text_is_redacted_and_encrypted_as_a_records_is(lab, redis):
    app = App(encrypt=["A" * 43 + "="])

    @app.job(retry=ONCE, redact=["pin"])
    def pay(pin: str):
        raise ValueError(f"confidential {pin}")

    pay.enqueue("hunter2")
    app.drain()
    assert app.admin.errors()[0].error == "ValueError: confidential [redacted]"
    assert "encrypted" in App().admin.errors()[0].error
    [key] = redis.client.keys("*documents:error:item:*")
    assert "confidential" not in str(redis.client.hgetall(key))


def test_what_was_counted_during_an_outage_is_written_after_it(lab, redis):
    app = App()
    job, ended = app.job(name="job", retry=ONCE)(lambda: 1 / 0), []
    app.on("failed")(ended.append)
    with working(app):
        redis.stop()
        job.enqueue()
        wait_for(lambda: ended)
        wait_for(lambda: storage_of(app).statistics._pending)
        redis.start()
        [group] = wait_for(App().admin.errors)
    assert (group.count, group.error) == (1, "ZeroDivisionError: division by zero")


def test_the_command_line_has_them(project, local):
    local.job(name="job", retry=ONCE)(lambda order: {}[order]).enqueue("A-4711")
    local.drain()
    broker, [group] = ("--broker", f"local:{local._wiring.settings.folder}"), local.admin.errors()
    assert "KeyError: 'A-4711'" in project.suisha("jobs", "errors", *broker)
    assert "100.0%" in project.suisha("jobs", "figures", *broker)
    listed = project.suisha("jobs", "list", "--search", "a-47", "--error", group.kind, *broker)
    assert group.last_id in listed
