import itertools
from datetime import datetime

import pytest

from suisha import App, ConfigError, Retry, current
from suisha._core.cron import Cron
from tests.support import wait_for, working


def at(text):
    return datetime.fromisoformat(text).timestamp()


@pytest.mark.parametrize(
    ("expression", "start", "ticks"),
    [
        ("30 2 * * *", "2026-03-07T12:00-05:00", ["03-08T03:00-04:00", "03-09T02:30-04:00"]),
        ("30 1 * * *", "2026-10-31T12:00-04:00", ["11-01T01:30-04:00", "11-02T01:30-05:00"]),
        ("30 * * * *", "2026-11-01T01:00-04:00", ["11-01T01:30-04:00", "11-01T01:30-05:00"]),
    ],
    ids=["skipped", "repeated", "hourly"],
)
def test_ticks_are_right_across_clock_changes_from_whenever_one_looks(expression, start, ticks):
    cron, (first, second) = Cron(expression, "America/New_York"), [at(f"2026-{t}") for t in ticks]
    for now in range(int(at(start)), int(second) + 1, 600):
        passed = [tick for tick in (first, second) if tick <= now]
        assert cron.latest(at(start), float(now)) == max(passed, default=None)
        assert now == second or cron.next(now) == (second if passed else first)


def test_each_tick_fires_once_however_many_workers_run(lab, redis):
    ticks, apps = [], [App() for _ in range(3)]
    for app in apps:
        app.job(name="job", cron="* * * * * *")(lambda: ticks.append(current().scheduled_at))
    with working(apps[0]), working(apps[1]), working(apps[2]):
        wait_for(lambda: len(ticks) >= 4)
    assert all((b - a).total_seconds() >= 1 for a, b in itertools.pairwise(sorted(ticks)))


def test_a_retry_still_knows_its_tick(local):
    ticks = {}

    @local.job(cron="* * * * * *", retry=Retry(delay=0))
    def job():
        ticks[current().id, current().attempt] = current().scheduled_at
        assert current().attempt == 2

    with working(local):
        id = wait_for(lambda: [id for id, attempt in list(ticks) if attempt == 2])[0]
    assert ticks[id, 1] == ticks[id, 2]


def test_after_downtime_only_the_latest_missed_tick_fires(local, clock):
    ticks = []
    job = local.job(name="job", queue="q.fifo", cron="0 9 * * *", timezone="Asia/Tokyo")
    job(lambda: ticks.append(current().scheduled_at.timestamp()))
    clock.skip(at("2030-01-01T10:00+09:00") - clock.now())
    for days in (0, 3, 0):
        clock.skip(days * 86_400)
        local.drain()
    assert ticks == [at("2030-01-04T09:00+09:00")]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({"cron": "daily"}, "is not a schedule"),
        ({"cron": "0 25 * * *"}, "Bad hour"),
        ({"cron": "0 9 * * *", "timezone": "Tokyo"}, "is not known"),
    ],
)
def test_a_schedule_that_cannot_work_says_why(options, complaint):
    with pytest.raises(ConfigError, match=complaint):
        App().job(name="job", **options)(lambda: None)
