"""Schedules across deploys, shutdowns and a store's amnesia."""

from datetime import UTC, datetime

import pytest

from suisha import App, current
from suisha._worker.cron.schedules import Schedule
from tests.support import depth, wait_for, working

HOUR, DAY = 3600, 86_400
NINE = datetime(2040, 1, 1, 9, tzinfo=UTC).timestamp()


class Versions:
    """Makes apps that share a broker, a store and a clock, which starts an hour before a tick."""

    def __init__(self, clock, **options):
        self.ticks = []
        self._clock, self._options = clock, options
        self.go_to(NINE - HOUR)

    def go_to(self, time):
        self._clock.skip(time - self._clock.now())

    def without(self, other="other"):
        app = App(**self._options)
        app._wiring.clock = self._clock.clock
        app.job(name=other)(lambda: None)
        return app

    def scheduled(self, cron="0 9 * * *", queue="default"):
        app = self.without()
        app.job(name="job", cron=cron, queue=queue)(self._note)
        return app

    def _note(self):
        self.ticks.append(current().scheduled_at.timestamp())


@pytest.fixture
def versions(clock, tmp_path):
    return Versions(clock, broker=f"local:{tmp_path / 'broker'}")


def started(app):
    """A worker has looked at its schedules before it runs a job."""
    app.remote("other").enqueue().result(timeout=40)


@pytest.mark.parametrize("queue", ["default", "reports"])
def test_a_schedule_that_is_put_back_waits_for_its_next_tick(versions, queue):
    for tick, taken_out in [(NINE, NINE - 60), (NINE + DAY, NINE + DAY + 60)]:
        versions.scheduled(queue=queue).drain()
        versions.go_to(taken_out)
        versions.without().drain()
        versions.go_to(tick + 120)
        versions.scheduled(queue=queue).drain()
    assert versions.ticks == []
    versions.go_to(NINE + 2 * DAY + HOUR)
    versions.scheduled(queue=queue).drain()
    assert versions.ticks == [NINE + 2 * DAY]


@pytest.mark.parametrize(
    ("other", "queues"), [("stranger", None), ("other", ["default"])], ids=["another app", "-q"]
)
def test_only_a_worker_of_the_whole_app_removes_a_schedule_on_another_queue(
    versions, other, queues
):
    versions.scheduled(queue="reports").drain()
    versions.without(other).drain(queues=queues)
    versions.go_to(NINE + HOUR)
    versions.scheduled(queue="reports").drain()
    assert versions.ticks == [NINE]


def test_a_deploy_that_adds_a_schedule_costs_the_others_no_tick(versions):
    versions.scheduled(queue="reports").drain()
    versions.go_to(NINE + HOUR)
    app = versions.scheduled(queue="reports")
    app.job(name="new", cron="0 20 * * *")(lambda: None)
    app.drain()
    assert versions.ticks == [NINE]


def test_an_expression_that_is_changed_and_changed_back_waits_too(redis, versions):
    versions.scheduled().drain()
    versions.scheduled("0 20 * * *").drain()
    versions.go_to(NINE + HOUR)
    versions.scheduled().drain()
    assert versions.ticks == []


def test_a_worker_of_another_queue_does_not_take_a_schedule_out(versions):
    versions.scheduled().drain()
    elsewhere = versions.without()
    elsewhere.job(name="third", queue="elsewhere")(lambda: None)
    elsewhere.drain(queues=["elsewhere"])
    versions.go_to(NINE + HOUR)
    versions.scheduled().drain()
    assert versions.ticks == [NINE]


@pytest.mark.parametrize(("away", "ticks"), [(60, [NINE]), (HOUR, [])], ids=["restart", "removal"])
def test_a_worker_without_it_that_overlaps_takes_it_out_only_by_lasting(versions, away, ticks):
    scheduled, without = versions.scheduled(), versions.without()
    versions.go_to(NINE - 30)
    with working(scheduled) as first:
        started(scheduled)
        with working(without):
            wait_for(lambda: len(without.admin.workers()) == 2)
            first.stop()
            wait_for(lambda: len(without.admin.workers()) == 1)
            versions.go_to(NINE + away)
    versions.scheduled().drain()
    assert versions.ticks == ticks


def test_no_tick_is_lost_beside_workers_from_before_the_schedule(versions):
    without = versions.without()
    with working(without):
        started(without)
        versions.scheduled().drain()
        versions.go_to(NINE + HOUR)
    versions.without().drain()  # A restart is not a new deploy.
    versions.scheduled().drain()
    assert versions.ticks == [NINE]


def test_a_running_worker_keeps_its_schedule_whatever_others_lack(versions):
    scheduled = versions.scheduled()
    with working(scheduled):
        started(scheduled)
        versions.without().drain()
        versions.go_to(NINE + HOUR)
        versions.scheduled().drain()
        wait_for(lambda: versions.ticks)
    assert versions.ticks == [NINE]


def test_a_tick_that_is_passed_over_is_not_shown_as_run(versions):
    versions.scheduled().drain()
    versions.go_to(NINE + 1)
    versions.scheduled().drain()
    versions.without().drain()
    versions.go_to(NINE + DAY + HOUR)
    (app := versions.scheduled()).drain()
    assert (versions.ticks, app.admin.schedules()[0].last_at.timestamp()) == ([NINE], NINE)


@pytest.mark.parametrize("newcomer", [False, True], ids=["alone", "beside a new worker"])
def test_a_store_that_restarts_empty_costs_no_tick_and_repeats_none(
    redis, versions, newcomer, monkeypatch
):
    app, schedules, make = versions.scheduled(), [], Schedule.__init__
    monkeypatch.setattr(
        Schedule, "__init__", lambda s, *a, **k: schedules.append(s) or make(s, *a, **k)
    )
    with working(app):
        started(app)
        for day in range(3):
            wait_for(lambda: depth(app) == 0)  # Or the jump in time would end a message's lease.
            redis.client.flushall()
            versions.go_to(NINE + day * DAY + 1)
            if newcomer:
                versions.scheduled().drain()
            wait_for(lambda day=day: len(versions.ticks) > day, 15)
            wait_for(lambda: app.admin.schedules()[0].last_at or newcomer)
            # A tick that the newcomer sent is known only to the store, until the worker has looked.
            wait_for(lambda day=day: schedules[0].mark == NINE + day * DAY)
    assert versions.ticks == [NINE, NINE + DAY, NINE + 2 * DAY]


@pytest.mark.slow
def test_a_worker_that_stops_as_a_tick_is_sent_sends_it_once(lab, redis, clock):
    versions = Versions(clock)
    versions.scheduled().drain()
    versions.go_to(NINE + 1)
    app = versions.scheduled()
    lab.set(rtt_ms=1000)
    with working(app, grace=30):
        wait_for(lambda: redis.client.keys("*permit:cron*"))
        lab.set(rtt_ms=0)
    [claim] = redis.client.keys("*permit:cron*")
    redis.client.delete(claim)  # As when it lapses.
    versions.scheduled().drain()
    assert lab.ledger("default")["sent"] == 1


def test_a_tick_has_the_id_that_earlier_versions_give_it(versions):
    app = versions.scheduled(" 0  9 * * sun,7")
    app.drain()
    versions.go_to(NINE + 1)
    app.drain()
    assert app.admin.schedules()[0].last_id == "3e5744f6-0043-5c62-a6a1-d32fc04d30a3"
