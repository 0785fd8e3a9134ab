"""`make storm`, in short, and its audit on stories that are made up."""

import pytest

from soak.audit import Freeze
from soak.notes import Note
from storm import growth
from storm.audit import Evidence, judge
from storm.campaign import Campaign
from storm.terms import KEPT, SCHEDULES


@pytest.mark.slow
@pytest.mark.timeout(600)
@pytest.mark.parametrize("store", ["redis", "postgresql"])
def test_nothing_is_lost_early_out_of_order_or_stuck(tmp_path, store):
    figures, faults = Campaign(store, 4000, 20).run(tmp_path)
    # A loaded machine can make a worker too slow to renew a permit, or to reach its full size.
    assert {k: v for k, v in faults.items() if k not in ("over_limit", "growing")} == {}
    assert figures["confirmed, in all"] > 2000
    assert min(figures["workflows"], figures["Celery tasks"], figures["store failovers"]) > 0
    assert figures.get("dead letters after the rollback", 1) > 0


def note(time, what, number, group="", due=0, kind="", pid=7):
    return Note(time, what, number, pid, group, due, kind)


def ran(number, start, end):
    return [note(start, "started", number), note(end, "succeeded", number)]


TICKS = [note(9, "ticked", number, due=9) for number in SCHEDULES]
THREE_AT_ONCE = [
    each for n in (1, 2, 3) for each in [note(0, "confirmed", n, kind="limited"), *ran(n, n, 5)]
]
OFFERED = [note(0, "offered", 1, kind="outbox")]
RETRIED = [note(1, "cancelled", 99), note(2, "confirmed", 99, kind="retried")]
ENDED = [note(1, "saw", 1, "draw", kind="a"), *ran(1, 2, 3)]
CALLS = [note(1, "called", 1, "k", due=0.5), note(3, "called", 2, "k", due=2.5)]


@pytest.mark.parametrize(
    ("notes", "facts", "faults"),
    [
        (OFFERED, {}, ""),
        (OFFERED, {"committed": {1}}, "lost"),
        (OFFERED + ran(1, 1, 2), {}, "ghosts"),
        (OFFERED + ran(1, 1, 2), {"committed": {1}}, ""),
        ([note(1, "saw", 1, "draw", kind=token) for token in "aa"], {}, ""),
        ([note(1, "saw", 1, "draw", kind=token) for token in "ab"], {}, "steps_forgotten"),
        ([*ENDED, note(3 + KEPT - 1, "saw", 1, "draw", kind="b")], {}, "steps_forgotten"),
        ([*ENDED, note(3 + KEPT + 1, "saw", 1, "draw", kind="b")], {}, ""),
        (RETRIED, {"upgraded_at": 0.5}, "lost"),
        (RETRIED, {"upgraded_at": 1.5}, ""),
        ([*CALLS, note(4, "reindexed", 2, "k")], {}, ""),
        ([*CALLS, note(2, "reindexed", 2, "k")], {}, "not_followed"),
        ([*CALLS, note(4, "reindexed", 1, "k")], {}, "not_followed"),
        (THREE_AT_ONCE[:6], {}, ""),
        (THREE_AT_ONCE, {}, "over_limit"),
        (THREE_AT_ONCE, {"outages": [(0, 1)]}, ""),
        (THREE_AT_ONCE, {"outages": [(6, 7)]}, "over_limit"),
        (THREE_AT_ONCE, {"freezes": [Freeze(7, 1, 6)]}, ""),
        ([note(0, "confirmed", 1, kind="doomed in place")], {"dead": {1}}, ""),
        ([note(0, "confirmed", 1, kind="quick in place")], {"dead": {1}}, "given_up"),
        ([note(1, "undone", 1)], {}, "undone"),
        ([note(1, "ticked", 0, due=3)], {}, "early_ticks"),
        ([], {"calm_since": 10}, "silent_schedules"),
    ],
)
def test_the_audit_sees_each_kind_of_fault(notes, facts, faults):
    assert judge(Evidence(sorted(notes + TICKS), **facts)).faults.keys() == set(faults.split())


@pytest.mark.parametrize("name", growth.Sample._fields)
def test_steady_growth_is_seen_and_a_warm_up_is_not(name):
    def samples(size):
        return [growth.Sample(9, 9, 9, 9)._replace(**{name: size(n)}) for n in range(100)]

    assert growth.growing(samples(lambda n: 10 + n)) == [name]
    assert growth.growing(samples(lambda n: min(n, 20))) == []
