"""`make soak` runs the simulator at full length."""

import pytest

from flowsim.sabotage import BUGS
from flowsim.simulation import simulate


@pytest.mark.parametrize("first", [1, 201])
def test_every_guarantee_holds(first):
    results = list(simulate(range(first, first + 200)))
    assert [(seed, violation) for seed, _, violation in results if violation] == []
    assert {"crash", "freeze", "duplicate"} <= {
        fault for _, faults, _ in results for fault in faults
    }


@pytest.mark.parametrize("bug", BUGS)
def test_a_bug_that_is_put_in_is_caught(bug):
    with BUGS[bug]():
        seed = next(seed for seed, _, violation in simulate(range(1, 2000)) if violation)
    assert [violation for _, _, violation in simulate(range(seed, seed + 1))] == [""]


def test_a_seed_repeats():
    assert list(simulate(range(30))) == list(simulate(range(30)))
