"""`make soak`, in short."""

import pytest

from soak.audit import judge
from soak.campaign import Campaign
from soak.notes import Note

pytestmark = pytest.mark.timeout(240)


@pytest.mark.parametrize("calm", [False, True], ids=["storm", "calm"])
@pytest.mark.parametrize("broker", ["sqs", "local"])
def test_nothing_is_lost_early_or_out_of_order(tmp_path, broker, calm):
    verdict, blows = Campaign(broker, 2400, 2 if calm else 8, calm).run(tmp_path)
    assert verdict.faults(calm=calm) == {}
    assert verdict.confirmed > (2399 if calm else 800)
    assert verdict.dead > 0
    assert len(blows) == (0 if calm else 7 if broker == "sqs" else 3)


@pytest.mark.parametrize(
    ("bug", "calm", "fault"),
    [
        ("delete_before_success", True, "lost"),
        ("skip_renewal", True, "repeated"),
        ("ignore_batch_failure", False, "lost"),
    ],
)
def test_a_bug_that_is_put_in_is_caught(tmp_path, bug, calm, fault):
    verdict, _ = Campaign("sqs", 2400, 2, calm, sabotage=bug).run(tmp_path)
    assert fault in verdict.faults(calm=calm)


@pytest.mark.parametrize(
    ("story", "faults"),
    [
        ("started 1, succeeded 1, started 2, succeeded 2", {}),
        ("started 1, started 2, succeeded 1, succeeded 2", {"out_of_order": [2]}),
        ("started 1, succeeded 1, started 2, succeeded 2, started 1", {"out_of_order": [1]}),
        ("started 1, succeeded 1", {"lost": [2]}),
        ("started 2, succeeded 2", {"lost": [1], "early": [2], "out_of_order": [2]}),
    ],
)
def test_the_audit_sees_each_kind_of_fault(story, faults):
    notes = [Note(0, "confirmed", 1, 0, "a", 0), Note(0, "confirmed", 2, 0, "a", 1.5)]
    for time, (what, number) in enumerate(map(str.split, story.split(", ")), 1):
        notes.append(Note(time, what, int(number), 7, "", 0))
    assert judge(notes, (), (), (), 3).faults(calm=True) == faults
