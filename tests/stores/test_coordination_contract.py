"""The contract of the coordination role, for every store."""

import random
import time

from suisha._stores.protocol import Answer, Need
from tests.support import wait_for


def test_permits_are_all_or_nothing_and_asking_twice_is_harmless(store):
    two, one = Need("two", 2, 60), Need("one", 1, 30)
    answers = store.acquire([("a", [two, one]), ("a", [two, one]), ("b", [two, one]), ("c", [two])])
    assert [answer.blocked for answer in answers] == [-1, -1, 1, -1]
    assert answers[2].holder == "a"
    assert 25 < answers[2].wait <= 30
    store.release([("two", "c", 0), ("one", "not its owner", 0)])
    assert [a.blocked for a in store.acquire([("d", [one]), ("d", [two])])] == [0, -1]


def test_a_permit_lapses_unless_renewed_and_is_not_brought_back(store):
    kept, lost = Need("kept", 1, 1), Need("lost", 1, 1)
    store.acquire([("a", [kept, lost])])
    store.renew([("kept", "a", 60)])
    time.sleep(1.1)
    store.renew([("lost", "a", 60)])
    assert [a.blocked for a in store.acquire([("b", [kept]), ("b", [lost])])] == [0, -1]


def test_complete_work_is_skipped_and_takes_no_permit_until_it_is_forgotten(store):
    first, second, room = Need("1", 1, 9, True), Need("2", 1, 9, True), Need("room", 1, 9)
    store.release([("1", "a", 1)])
    assert store.acquire([("b", [first, room]), ("c", [first, second, room])]) == [Answer([0])] * 2
    assert store.acquire([("d", [room])])[0].holder == "c"
    wait_for(lambda: store.acquire([("e", [first])]) == [Answer()])


def test_a_mark_only_rises(store):
    marks = [("m", 0, 0, 9), ("m", 1.8e9, 0.25, 9), ("m", 5, 0.25, 9)]
    assert store.advance(marks) == [0, 1.8e9 + 0.25, 1.8e9 + 0.5]


def test_the_board_tells_each_change_once(store):
    store.post([("a", 60), ("b", 60), ("c", 60)])
    first, second = store.changes(0, 2)
    assert first[1] == "a"
    assert second[1] == "b"
    assert 50 < second[2] <= 60
    store.post([("a", 0)])
    assert [(e, bool(left)) for _, e, left in store.changes(second[0], 9)] == [
        ("c", True),
        ("a", False),
    ]
    assert store.posted(["a", "b", "absent"]) == [False, True, False]


def test_a_post_can_give_way_to_a_later_one(store):
    store.post([("old", 0)])
    [before] = store.serials(["old"])
    store.post([("new", 0)])
    store.post([("old", 60), ("new", 60), ("absent", 60)], before)
    assert store.posted(["old", "new", "absent"]) == [True, False, True]
    assert store.serials(["never"]) == [0]


def test_calls_of_any_size_work(store):
    names = [f"{n:04}" for n in range(500)]
    requests = [(name, [Need(name + kind, 1, 60) for kind in "abcdefghi"]) for name in names]
    assert store.acquire([*requests, ("late", requests[0][1])])[-1].holder == "0000"


def test_a_large_capacity_is_exact_as_permits_come_and_go(store):
    def granted(owners, capacity=100, life=60):
        answers = store.acquire([(f"{n}", [Need("key", capacity, life)]) for n in owners])
        return [answer.blocked for answer in answers].count(-1)

    assert granted(range(90)) == 90
    assert granted(range(80, 200)) == 20
    store.release([("key", f"{n}", 0) for n in [*range(5), 0, 150]])
    assert granted(range(200, 300)) == 5
    store.renew([("key", f"{n}", 0.001) for n in range(10, 30)])
    time.sleep(0.1)
    assert granted(range(300, 400), capacity=70) == 0
    assert granted(range(300, 400)) == 20
    assert granted(range(400, 500), capacity=103) == 3


def test_a_mark_that_has_expired_starts_again(store):
    assert store.advance([("m", 7, 1, 0.001), ("kept", 7, 1, 60)]) == [8, 8]
    time.sleep(0.1)
    assert store.advance([("m", 0, 1, 60), ("kept", 0, 1, 60)]) == [1, 9]


def test_keys_owners_and_entries_may_be_long_and_hold_any_character(store):
    text = "\0\1'" + random.Random(0).randbytes(5000).hex()
    assert store.acquire([(each, [Need(text, 1, 60)]) for each in (text, "b")])[1].holder == text
    assert store.advance([(text, 0, 1, 60)] * 2) == [1, 2]
    store.post([(text, 0), (text, 60)])
    assert [entry for _, entry, _ in store.changes(0, 9)] == [text]
    assert store.posted([text, text[1:]]) == [True, False]
