"""The outbox's campaign, in short."""

import pytest

from outboxsoak.audit import Arrival, judge
from outboxsoak.campaign import Campaign
from outboxsoak.notes import Note

pytestmark = pytest.mark.timeout(400)


def run(folder, database, bug=""):
    campaign = Campaign(database, 400, 3, sabotage=bug, lease=2)
    verdict, happened = campaign.run(folder)
    assert campaign.missing(happened) == []
    return verdict


@pytest.mark.slow
def test_what_is_committed_is_sent_in_order_and_nothing_else_is(tmp_path):
    verdict = run(tmp_path, "postgresql")
    assert verdict.faults() == {}
    assert verdict.committed > verdict.in_groups > 100


@pytest.mark.slow
@pytest.mark.parametrize(
    ("database", "bug", "fault"),
    [("sqlite", "delete_before_sending", "lost"), ("mariadb", "follow_a_cursor", "stuck")],
)
def test_a_bug_that_is_put_in_is_caught(tmp_path, database, bug, fault):
    assert fault in run(tmp_path, database, bug).faults()


@pytest.mark.parametrize(
    ("arrived", "faults"),
    [
        ([100, 101, 200, 300], {}),
        ([100, 101, 300, 200], {}),
        ([101, 100, 200, 300], {"out_of_order": [100]}),
        ([100, 200, 101, 300], {"out_of_order": [101]}),
        ([100, 101, 200], {"lost": [300]}),
        ([100, 101, 200, 300, 301], {"ghosts": [301]}),
        ([100, 101, 200, 300, 300], {"not_deduplicated": [300]}),
    ],
)
def test_the_audit(arrived, faults):
    """Transaction 1 ends before the others begin, and they overlap."""
    times = {1: (0, 1), 2: (2, 4), 3: (3, 5)}
    notes = [Note("began", n, began) for n, (began, _) in times.items()]
    notes += [Note("ended", n, ended) for n, (_, ended) in times.items()]
    arrivals = [Arrival(number, "a") for number in arrived]
    assert judge([100, 101, 200, 300], arrivals, [], [], notes).faults() == faults
