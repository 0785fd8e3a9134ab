from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

from suisha import App, ConfigError
from suisha._core.cron import Cron

CHANGES = {
    "Europe/Berlin": ["2027-03-28T01:00", "2027-10-31T01:00"],
    "America/New_York": ["2027-03-14T07:00", "2027-11-07T06:00"],
    "America/Havana": ["2027-03-14T05:00", "2027-11-07T05:00"],
    "Australia/Lord_Howe": ["2027-10-02T15:30", "2027-04-03T15:00"],
    "Antarctica/Troll": ["2027-03-28T01:00", "2027-10-31T01:00"],
}
EVERY_CHANGE = pytest.mark.parametrize(
    ("zone", "change"),
    [
        (zone, datetime.fromisoformat(f"{time}Z").timestamp())
        for zone, times in CHANGES.items()
        for time in times
    ],
)
DAY = 86_400


def minutes_around(change, zone):
    times = range(int(change - DAY) - 60, int(change + DAY) + 1, 60)
    minutes = {time: datetime.fromtimestamp(time, ZoneInfo(zone)) for time in times}
    assert minutes[change - 60].utcoffset() != minutes[change].utcoffset()
    return minutes


def assert_ticks(cron, change, expected):
    """From whenever one looks."""
    start, end = change - DAY, change + DAY
    expected = [tick for tick in expected if start < tick <= end]
    assert cron.between(start, end) == expected
    for now in range(int(change - 3 * 3600), int(change + 3 * 3600), 1205):
        assert cron.latest(start, now) == max((t for t in expected if t <= now), default=None)
        assert cron.between(now, end) == [tick for tick in expected if tick > now]


@EVERY_CHANGE
@pytest.mark.parametrize(("hour", "minute"), [(0, 30), (1, 45), (2, 0), (2, 15), (2, 30)])
def test_a_fixed_time_comes_once_a_day_with_or_without_seconds(zone, change, hour, minute):
    minutes = minutes_around(change, zone)
    firsts = {}
    for time, wall in minutes.items():
        day = (wall.replace(tzinfo=None) - timedelta(hours=hour, minutes=minute)).date()
        firsts.setdefault(day, time)
    for prefix, seconds in [("", [0]), ("0 ", [0]), ("10,40 ", [10, 40])]:
        expected = [time + second for time in list(firsts.values())[1:] for second in seconds]
        assert_ticks(Cron(f"{prefix}{minute} {hour} * * *", zone), change, expected)


@EVERY_CHANGE
@pytest.mark.parametrize(
    ("expression", "matches"),
    [
        ("45 * * * *", lambda wall: wall.minute == 45),
        ("0 */3 * * *", lambda wall: wall.minute == wall.hour % 3 == 0),
        ("0 */20 1-3 * * *", lambda wall: wall.minute % 20 == 0 and 1 <= wall.hour <= 3),
    ],
)
def test_a_time_with_a_star_comes_whenever_the_clocks_show_it(zone, change, expression, matches):
    expected = [time for time, wall in minutes_around(change, zone).items() if matches(wall)]
    assert_ticks(Cron(expression, zone), change, expected)


@pytest.mark.parametrize(
    ("spelling", "plain"),
    [
        ("@hourly", "0 * * * *"),
        ("@daily", "0 0 * * *"),
        (" @Midnight\n", "0 0 * * *"),
        ("@WEEKLY", "0 0 * * 0"),
        ("@monthly", "0 0 1 * *"),
        ("@yearly", "0 0 1 1 *"),
        ("@annually", "0 0 1 1 *"),
        ("\t0,  30 9 * *  mon - fri ", "0,30 9 * * 1-5"),
        ("0 9 * * Monday,tues,WEDS,thurs,saturdays", "0 9 * * 1,2,3,4,6"),
        ("0 9 1 january,Sept-November *", "0 9 1 1,9,10,11 *"),
        ("0 9 * * friday#2", "0 9 * * 5#2"),
        ("0 9 * * FRI-MON", "0 9 * * 5,6,0,1"),
        ("0 9 * * mon-sun", "0 9 * * *"),
        ("0 9 * * 7-2", "0 9 * * 0,1,2"),
        ("0 9 * * fri-tue/2", "0 9 * * 5,0,2"),
        ("0 22-2 * * *", "0 22,23,0,1,2 * * *"),
        ("0 21-4/2,12 1 * *", "0 21,23,1,3,12 1 * *"),
        ("58-1 0 30-2 nov-feb *", "58,59,0,1 0 30,31,1,2 11,12,1,2 *"),
        ("59-0 0 0 1 * *", "0,59 0 0 1 * *"),
    ],
)
def test_the_spellings_of_crontab_and_celery_are_taken(spelling, plain):
    start = datetime(2027, 1, 1, tzinfo=UTC).timestamp()
    ticks = Cron(plain, None).between(start, start + 400 * DAY)
    assert ticks
    assert Cron(spelling, None).between(start, start + 400 * DAY) == ticks


@pytest.mark.parametrize(
    ("expression", "complaint"),
    [
        ("@reboot", "@reboot names no time.*lifespan"),
        ("@every 5m", "The names with @ are .*@hourly"),
        ("0 9 * *", "needs 5 fields.*has 4"),
        ("0 25-2 * * *", "Bad hour"),
        ("0 22-2/0 * * *", "Bad hour"),
        ("0 0 5-0 * *", "Bad day-of-month"),
        ("0 0 9 -1 * *", "Bad day-of-month"),
        ("0 9 * * FRIL", "Bad day-of-week"),
        ("0 9 * * 8-1", "Bad day-of-week"),
        ("0 9 * monday *", "Bad month"),
        (60, "must be a string"),
        pytest.param("1," * 500 + "1 * * * *", "limit of 1,000 characters", id="too long"),
    ],
)
def test_what_is_no_schedule_is_refused_with_the_reason(expression, complaint):
    with pytest.raises(ConfigError, match=complaint):
        App().job(name="job", cron=expression)(lambda: None)
