"""Schedules that are made at run time, and pausing or running any schedule."""

import asyncio
import uuid
from collections import Counter
from datetime import timedelta, timezone

import pytest

from suisha import App, ConfigError, SuishaError, current
from tests.support import wait_for, working


@pytest.fixture
def runs():
    return []


@pytest.fixture
def report(h, runs):
    @h.app.job
    def report(customer: int):
        runs.append((customer, current().scheduled_at))

    return report


def test_cron_and_intervals_tick_until_they_are_removed(h, report, runs):
    admin, began = h.app.admin, h.now
    admin.schedule("weekly", report.prepare(1), cron="0 9 * * MON", timezone="Asia/Tokyo")
    admin.schedule("often", report.prepare(2), every=timedelta(days=5))
    h.advance(timedelta(days=14, seconds=1))
    h.run()
    assert [f"{at:%a %H:%M}" for customer, at in runs if customer == 1] == ["Mon 00:00"] * 2
    assert [(at - began).days for customer, at in runs if customer == 2] == [5, 10]
    often, weekly = admin.stored_schedules()
    assert (often.job, often.every, weekly.timezone) == ("report", timedelta(days=5), "Asia/Tokyo")
    assert admin.job(weekly.last_id).arguments == {"customer": 1}
    assert admin.stored_schedules(after="often") == [weekly]
    assert [admin.unschedule(name) for name in ("often", "weekly", "weekly")] == [True, True, False]
    h.advance(timedelta(days=14))
    assert h.run().success == 0


def test_saving_it_again_changes_the_job_and_keeps_the_tick(h, report, runs):
    for customer in (1, 2):
        h.app.admin.schedule("it", report.prepare(customer), every=100)
        h.advance(51)
    h.run()
    assert [customer for customer, _ in runs] == [2]


@pytest.mark.parametrize("kind", ["declared", "stored"])
def test_any_schedule_can_be_paused_and_run_now(h, kind):
    admin = h.app.admin
    job = h.app.job(name="it", cron="* * * * *" if kind == "declared" else None)(lambda: None)
    if kind == "stored":
        admin.schedule("it", job.prepare(), cron="* * * * *")
    admin.pause_schedule("it")
    [shown] = admin.schedules() + admin.stored_schedules()
    h.advance(600)
    assert (shown.paused, shown.next_at, h.run().success) == (True, None, 0)
    id = admin.run_schedule("it")
    assert (h.run().success, admin.job(id).status) == (1, "success")
    admin.resume_schedule("it")
    h.advance(120)
    assert h.run().success == 2


def test_a_schedule_may_start_a_workflow_use_a_fifo_queue_and_expire(h, runs):
    flow = h.app.workflow(name="flow")(lambda flow: flow.step("it", runs.append, "flow"))
    ordered = h.app.job(name="ordered", queue="q.fifo", expires=60)(lambda: runs.append("ordered"))
    h.app.admin.schedule("a", flow.prepare(), every=60)
    h.app.admin.schedule("b", ordered.using(group="g").prepare(), every=60)
    h.advance(181)
    h.run()
    assert Counter(runs) == {"flow": 3, "ordered": 1}


def test_two_workers_send_each_tick_once(stored):
    runs = Counter()
    job = stored.job(name="job")(lambda n: runs.update([(n, current().scheduled_at)]))

    async def make():
        await asyncio.gather(
            *[stored.admin.aschedule(f"s{n}", job.prepare(n), every=1) for n in range(50)]
        )

    asyncio.run(make())
    with working(stored), working(stored):
        wait_for(lambda: len({n for n, _ in runs}) == 50 and len(runs) >= 100)
    assert set(runs.values()) == {1}


def test_after_downtime_a_drain_sends_only_the_latest_tick(local, clock):
    ticks = []
    job = local.job(name="job")(lambda: ticks.append(current().scheduled_at.timestamp()))
    local.admin.schedule("a", job.prepare(), cron="0 * * * *")
    local.admin.schedule("b", job.prepare(), every=3600)
    clock.skip(30 * 86_400)
    assert local.drain().success == 2
    assert all(clock.now() - 3700 < tick <= clock.now() for tick in ticks)


def test_mistakes_are_refused(h, report):
    admin, job = h.app.admin, report.prepare(1)
    h.app.job(name="nightly", cron="0 0 * * *")(lambda: None)
    big = h.app.job(name="big")(lambda text: None).prepare("x" * 70_000)
    for words, act in {
        "either cron": lambda: admin.schedule("a", job),
        "or else every": lambda: admin.schedule("a", job, cron="* * * * *", every=5),
        "every=0.5 is too short": lambda: admin.schedule("a", job, every=0.5),
        "not a schedule": lambda: admin.schedule("a", job, cron="61 * * * *"),
        "is not known": lambda: admin.schedule(
            "a", job, cron="* * * * *", timezone=timezone(timedelta(hours=1))
        ),
        "job.prepare": lambda: admin.schedule("a", report, every=5),
        "cannot have id": lambda: admin.schedule(
            "a", report.using(id=uuid.uuid4()).prepare(1), every=5
        ),
        "limit for a schedule": lambda: admin.schedule("a", big, every=5),
        "not a schedule's name": lambda: admin.schedule("a\n", job, every=5),
        "its own schedule": lambda: admin.schedule("nightly", job, every=5),
        "in code": lambda: admin.unschedule("nightly"),
        'Did you mean "nightly"': lambda: admin.pause_schedule("nighly"),
        "no schedule": lambda: admin.run_schedule("none"),
    }.items():
        with pytest.raises(SuishaError, match=words):
            act()
    assert admin.stored_schedules() == []


def test_it_needs_a_store(app):
    with pytest.raises(ConfigError, match="needs a store"):
        app.admin.schedule("a", app.job(name="job")(lambda: None).prepare(), every=5)


@pytest.mark.slow
def test_the_command_line(project, monkeypatch):
    monkeypatch.setenv("SUISHA_BROKER", "local")
    app = App()
    app.admin.schedule("for ann", app.job(name="job")(lambda: None).prepare(), every=600)
    project.suisha("schedules", "pause", "for ann")
    assert "for ann job every 10 min paused" in " ".join(
        project.suisha("schedules", "list").split()
    )
    project.suisha("schedules", "resume", "for ann")
    id = project.suisha("schedules", "run", "for ann").strip()
    app.drain()
    assert app.admin.job(id).status == "success"
    project.suisha("schedules", "remove", "for ann")
    assert "no schedule" in project.suisha("schedules", "remove", "for ann", status=1)


def test_a_tick_in_a_pause_is_skipped_though_no_worker_saw_it(local, clock):
    local.job(name="it", cron="0 * * * *")(lambda: None)
    local.drain()
    local.admin.pause_schedule("it")
    clock.skip(3600)
    local.admin.resume_schedule("it")
    assert local.drain().success == 0


def test_ticks_for_other_queues_do_not_keep_a_drain_going(lab, redis):
    app = App()
    job = app.job(name="job", queue="other")(lambda: None)
    lab.create("other")
    for number in range(4):
        app.admin.schedule(f"s{number}", job.prepare(), every=1 + number / 7)
    assert app.drain(queues=["default"], budget=40).reason == "empty"
