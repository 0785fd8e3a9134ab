"""What a PostgreSQL store of each version held must go on opening."""

from pathlib import Path

import pytest

from suisha import App
from suisha._stores.postgres import schema
from tests.support import depth

SAMPLES = Path(__file__).with_name("samples")


def test_the_current_version_has_a_sample():
    assert (SAMPLES / f"postgres-{schema.VERSION}.sql").exists()


@pytest.mark.slow
def test_a_store_of_version_1_opens_whole(postgres, clock):
    tables = Path(schema.__file__).with_name("1.sql").read_text("utf-8")
    rows = (SAMPLES / "postgres-1.sql").read_text("utf-8")
    postgres.ask(f"CREATE SCHEMA suisha_store; SET search_path = suisha_store; {tables}{rows}")
    app = App(broker="local")
    app._wiring.clock = clock.clock
    clock.skip(1_767_400_000 + 100 - clock.now())
    [done], [failed] = app.admin.jobs(status="success"), app.admin.jobs(status="failed")
    assert (done.arguments, done.result) == ({"name": "ann"}, 1 / 3)
    assert "ZeroDivisionError" in failed.attempts[0].traceback
    assert [point.success for point in app.admin.history() if point.success] == [1]
    assert app.admin.is_paused("emails") is True
    app.job(name="greet", once=lambda name: name)(lambda name: 1 / 0).enqueue("ann")
    assert (app.drain().retrying, depth(app)) == (0, 0)
