"""One seeded round of each target of `make fuzz`."""

import pytest

from fuzz.run import TARGETS, run


@pytest.mark.slow
@pytest.mark.timeout(240)
@pytest.mark.parametrize("name", TARGETS)
def test_each_input_gives_a_value_or_a_clear_error(name):
    tally = run(name, seed=1)
    assert not tally.failures, "".join(tally.failures.values())
    assert 0 < tally.values < tally.inputs
