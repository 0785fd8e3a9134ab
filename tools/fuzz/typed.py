"""What people type or save: durations, rates, cron lines and files of jobs."""

import contextlib
import tempfile
from collections.abc import Callable, Iterator
from datetime import date, datetime, timedelta
from decimal import Decimal
from functools import partial
from pathlib import Path
from typing import Any

import typer
from hypothesis import strategies as st

from suisha import App, Breaker, Limit, Retry, Snooze, SuishaError
from suisha._cli import sending
from suisha._cli.admin import dead
from suisha._core.cron import Cron
from suisha._wire import lines
from suisha.testing import harness

from .damage import FRAGMENTS, TO_JSON, TO_TEXT, Damage
from .target import Target

_CRON = [
    *("30 9 * * MON-FRI", "15 */10 22-2 1,15 JAN-MAR *", "0 0 29 2 *", "@daily"),
    *("0 0 L * *", "0 0 * * FRI#5", "0 0 31 * 5L", "0 0 */31 2 1"),
]
_ZONES = ["UTC", "Australia/Lord_Howe", "Europe/Berlin"]
_CSV = (
    'User ID,name,total,day,at,ratio,ok,tags\r\n7,"Li, ""A""",1.50,2026-01-31,2026/1/31 9:30,'
    '0.25,yes,"[1,2]"\r\n8,="007",2,2026-02-01,,1e3,0,\r\n'
)
_JSON = '{"user_id": 7, "name": "Li", "total": "1.5", "day": "2026-01-31", "tags": [1]}'


def _gives_value(call: Callable[[], object]) -> bool:
    try:
        call()
    except (SuishaError, typer.BadParameter):
        return False
    return True


@contextlib.contextmanager
def durations() -> Iterator[Target]:
    app = App()
    job = app.job(name="ping")(lambda: None)
    uses = [
        lambda value: job.using(delay=value).enqueue(),
        lambda value: job.using(expires=value).enqueue(),
        lambda value: job.using(unique=repr(value)[:50], debounce=value).enqueue(),
        lambda value: App().job(name="ping", timeout=value, once=True, once_for=value)(print),
        lambda value: Retry(delay=value, max_delay=value, factor=value),
        lambda value: Retry(jitter=value),
        lambda value: Breaker(cool=value),
        Snooze,
        lambda value: app.admin.pause("default", duration=value),
        lambda value: app.admin.schedule("ping", job.prepare(), every=value),
        lambda value: app.admin.history(last=value),
        lambda value: app.admin.history(step=value),
        lambda value: app.admin.errors(last=value),
    ]
    values = st.one_of(
        st.floats(),
        st.integers() | st.sampled_from([10**400, -(10**400), True]),
        st.timedeltas() | st.timedeltas(timedelta(0), timedelta(days=40_000)),
        st.datetimes(timezones=st.none() | st.timezones()),
        st.decimals() | FRAGMENTS,
    )

    def feed(chosen: tuple[Callable[[Any], object], Any] | Damage) -> bool:
        if isinstance(chosen, Damage):
            return _gives_value(lambda: dead._seconds(chosen.to(["90s", "1.5h"])))
        return _gives_value(partial(*chosen))

    with harness(app):
        yield Target(st.tuples(st.sampled_from(uses), values) | TO_TEXT, feed)


@contextlib.contextmanager
def rates() -> Iterator[Target]:
    samples = ["100/m", "5 / 10 seconds", "1000/h"]
    yield Target(TO_TEXT, lambda damage: _gives_value(lambda: Limit(rate=damage.to(samples))))


@contextlib.contextmanager
def cron_lines() -> Iterator[Target]:
    def follow(line: str, zone: str, now: int) -> None:
        cron = Cron(line, zone)
        assert cron.next(now) > now
        assert (cron.latest(now - 86_400, now) or now) <= now

    def feed(chosen: tuple[Damage, str | Damage, int]) -> bool:
        line, zone, now = chosen
        zone = zone if isinstance(zone, str) else zone.to(_ZONES)
        return _gives_value(partial(follow, line.to(_CRON), zone, now))

    zones = st.sampled_from(_ZONES) | st.sampled_from(_ZONES) | TO_TEXT
    lines = TO_TEXT | st.builds(Damage, st.integers(0, 99), st.just([]))
    yield Target(st.tuples(lines, zones, st.integers(10**9, 4 * 10**9)), feed)


@contextlib.contextmanager
def files() -> Iterator[Target]:
    """CSV, JSON Lines and a JSON array, as far as the checked calls that `enqueue --from` sends."""
    app = App()

    @app.job
    def bill(
        user_id: int,
        name: str,
        total: Decimal,
        day: date,
        at: datetime | None = None,
        ratio: float = 1,
        ok: bool = False,
        tags: tuple[int, ...] = (),
    ) -> None: ...

    tables = [_CSV, _CSV.replace(",", ";"), "\ufeffsep=,\n" + _CSV]
    texts = TO_TEXT.map(lambda damage: damage.to(tables))
    texts |= TO_JSON.map(lambda damage: damage.to([_JSON, f"[{_JSON},\n{_JSON}]"]))
    encodings = st.sampled_from(["utf-8"] * 6 + ["utf-16", "cp1252"])
    contents = st.builds(str.encode, texts, encodings, st.just("replace"))

    def feed(content: bytes) -> bool:
        path.write_bytes(content)
        prepare, calls = partial(sending._prepared, bill), partial(sending._calls, str(path), app)
        return _gives_value(lambda: list(lines.parsed(calls(bill), prepare)))

    with harness(app), tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "jobs")
        yield Target(contents, feed)
