"""The campaign for `debounce`, in short."""

import pytest

from debouncesoak.audit import Note, judge
from debouncesoak.campaign import Campaign

pytestmark = pytest.mark.timeout(400)


@pytest.mark.slow
def test_every_call_is_followed_by_a_run(tmp_path):
    faults, happened = Campaign("redis", 2).run(tmp_path)
    assert "not followed" not in faults
    assert happened["calls"] > happened["runs"] > 0 < happened["workers killed"]


@pytest.mark.parametrize(
    ("story", "faults"),
    [
        ("began a, called a, start a 1, success a 1", {}),
        ("began a, called a, began b, called b, start b 1, success b 1", {}),
        ("began a, called a, start a 1, start a 2, success a 2", {}),
        ("began a, called a, start a 1", {"not followed": ["a"]}),
        ("began a, called a, start a 1, began b, called b, success a 1", {"not followed": ["b"]}),
        ("began a, called a, began b, called b, start a 1, success a 1", {"not followed": ["b"]}),
        ("began a, start a 1, start a 2, success a 1, success a 2", {"overlapped": ["key"]}),
    ],
)
def test_the_audit(story, faults):
    lines = [[*line.split(), ""][:3] for line in story.split(",")]
    notes = [Note(what, "key", call, run, time) for time, (what, call, run) in enumerate(lines)]
    assert judge(notes) == faults
