from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from suisha import ConfigError, Reject, Retry, Snooze
from suisha._core.outcomes import Kind, after_error
from suisha._core.retry import backoff


def test_the_default_waits():
    assert [backoff(Retry(), n, 0) for n in range(1, 8)] == [30, 60, 120, 240, 480, 900, 900]
    assert backoff(Retry(), 1, 1) == 24


@given(st.integers(1, 10**6), st.floats(0, 1), st.floats(0, 100), st.floats(1, 50))
def test_a_wait_stays_within_its_bounds(failures, chance, delay, factor):
    wait = backoff(Retry(delay=delay, factor=factor), failures, chance)
    assert delay * 0.8 - 1e-9 <= wait <= (900 if delay else 0)


@pytest.mark.parametrize(
    ("error", "attempt", "kind", "delay"),
    [
        (OSError(), 2, Kind.RETRY, 60),
        (OSError(), 3, Kind.DEAD, 0),
        (KeyError(), 1, Kind.DEAD, 0),
        (Reject("no"), 1, Kind.DEAD, 0),
        (Snooze(timedelta(minutes=2)), 3, Kind.SNOOZE, 120),
    ],
)
def test_an_error_decides_the_outcome(error, attempt, kind, delay):
    outcome = after_error(error, attempt, Retry(attempts=3, on=OSError), 0)
    assert (outcome.kind, outcome.delay) == (kind, delay)


@pytest.mark.parametrize(
    "options",
    [{"attempts": 0}, {"delay": -1}, {"delay": "1m"}, {"factor": 0.5}, {"jitter": 2}, {"on": 3}],
)
def test_a_policy_that_cannot_work_names_its_option(options):
    with pytest.raises(ConfigError, match=f"^{next(iter(options))}="):
        Retry(**options)
