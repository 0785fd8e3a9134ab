"""The contract of the records role, for every store."""

import itertools

from suisha._stores.protocol import FINAL, MAX_ATTEMPTS, Stored
from tests.stores.helpers import NOW, TOP, update


def test_a_record_is_the_same_in_whatever_order_its_writes_come(store):
    def writes(id):
        return [
            update(id, "queued", 0, NOW + 9, head="producer's"),
            update(
                id, "running", 2, head="w", attempt="open", attempt_began=NOW, attempt_is_open=True
            ),
            update(id, "retrying", 2, NOW + 1, head="w", attempt="shut", attempt_began=NOW),
            update(id, "done", FINAL, NOW + 2, detail="水", attempt="last", attempt_began=NOW + 1),
        ]

    orders = list(itertools.permutations(range(4)))
    for order in orders:
        store.write([writes(str(order))[position] for position in order], [])
    whole = Stored("done", FINAL, NOW + 2, "producer's", "水", ["shut", "last"])
    assert store.read([*map(str, orders), "absent"], NOW) == [whole] * 24 + [None]
    assert store.buckets(NOW) == {"done": 24}


def test_time_decides_within_a_rank_but_nothing_replaces_the_final_one(store):
    for id, rank in {"a": 2, "b": FINAL}.items():
        store.write([update(id, "x", rank, NOW + n, detail=f"{n}") for n in (2, 3, 1)], [])
    assert [stored.detail for stored in store.read(["a", "b"], NOW)] == ["3", "2"]


def test_only_the_latest_attempts_are_kept(store):
    store.write([update(attempt=f"{n}", attempt_began=NOW + n) for n in range(30)], [])
    assert store.read(["a"], NOW)[0].attempts == [f"{n}" for n in range(30 - MAX_ATTEMPTS, 30)]


def test_pages_miss_and_repeat_nothing_among_equal_times(store):
    places = [(NOW + n // 3, f"{n:02}") for n in range(30)]
    store.write([update(id, f"b{int(id) % 2}", time=time) for time, id in places], [])
    store.write([update("other", "c")], [])
    listed, cursor = [], TOP
    while page := sorted(store.page(["b0", "b1"], cursor, NOW + 1, 4), reverse=True)[:4]:
        listed += page
        cursor = page[-1]
    assert listed == places[:2:-1]


def test_records_expire_and_are_evicted_with_their_index(store):
    store.write([update(f"{n}", time=NOW + n * 1_000_000, life=100) for n in range(5)], [])
    later = NOW + 101_500_000
    assert [bool(found) for found in store.read(["1", "2"], later)] == [False, True]
    assert store.buckets(later) == {"b": 3}
    store.evict("b", 2)
    assert (store.page(["b"], TOP, 0, 9), store.read(["3"], NOW)) == (
        [(NOW + 4_000_000, "4")],
        [None],
    )
    assert store.buckets(later * 2) == {}


def test_counts_add_up(store):
    for _ in range(2):
        store.write([], [("k", "f", 3), ("k", "g", 10**12)])
    assert store.counters(["k", "absent"]) == [{"f": 6, "g": 2 * 10**12}, {}]


def test_a_silent_worker_is_listed_as_dead_until_it_is_forgotten(store):
    for worker, life in {"alive": 60, "dead": 0, "gone": 60}.items():
        store.beat(worker, "a b\nc", life)
    store.beat("gone", "", 0)
    assert sorted(store.workers()) == [("alive", "a b\nc", True), ("dead", "a b\nc", False)]


def test_many_workers_are_forgotten_at_once(store):
    for worker in "abc":
        store.beat(worker, "text", 60)
    store.forget(["a", "c", *map(str, range(9000))])
    assert store.workers() == [("b", "text", True)]


def test_a_record_leaves_its_old_index_when_it_moves_or_is_removed(store):
    store.write([update("a", "x"), update("b", "y"), update("c", "y")], [])
    store.write([update("a", "z", 2), update("b", "z", 2), update("b", "w", 3)], [])
    store.remove("c")
    store.remove("absent")
    assert (store.buckets(NOW), store.read(["c"], NOW)) == ({"z": 1, "w": 1}, [None])


def test_a_page_among_many_equal_times_holds_no_more_than_was_asked_for(store):
    ids = sorted(f"{letter}{n}" for letter in "aB_é水" for n in range(40))
    store.write([update(id) for id in ids], [])
    assert sorted(store.page(["b"], (NOW, ids[150]), 0, 3)) == [(NOW, id) for id in ids[147:150]]
    assert sorted(store.page(["b"], (NOW, "_"), 0, 2)) == [(NOW, "B8"), (NOW, "B9")]


def test_calls_of_any_size_work(store):
    names = [f"{n:04}" for n in range(4100)]
    store.write([update(name, f"old {name}") for name in names], [])
    store.write([update(name, name, 2) for name in names], [("k", "f", 1)])
    assert store.buckets(NOW) == dict.fromkeys(names, 1)
    assert [stored.bucket for stored in store.read(names, NOW)] == names
    assert len(store.page(names, TOP, 0, 1)) == 4100
    assert store.counters([*names, "k"])[-1] == {"f": 1}


def test_any_character_may_be_in_an_id_and_ids_keep_their_order(store):
    ids = ["", "\0", "\0\0", "\1", "\1\1", "\1\2", "\2", "'; --", "\\u0000", "a\0b", "😀"]
    store.write([update(id, "b\0", head=id, detail=id) for id in ids], [("k\0", "f\0", 1)])
    assert [(each.head, each.detail) for each in store.read(ids, NOW)] == [(id, id) for id in ids]
    assert sorted(store.page(["b\0"], (NOW, "\1\2"), 0, 3)) == [(NOW, id) for id in ids[2:5]]
    store.remove("\0")
    assert (store.buckets(NOW), store.counters(["k\0"])) == ({"b\0": 10}, [{"f\0": 1}])


def test_a_bucket_keeps_the_life_of_its_latest_record(store):
    store.write([update("a", life=900), update("b", life=100), update("c", life=100)], [])
    store.write([update("c", "other", 2, life=5000)], [])
    assert store.buckets(NOW + 99_000_000) == {"b": 2, "other": 1}
    assert store.buckets(NOW + 101_000_000) == {"other": 1}


def test_any_range_is_counted_and_the_oldest_come_first(store):
    times = [NOW + n * n // 7 for n in range(40)]
    store.write([update(f"{n:02}", f"b{n % 2}", time=time) for n, time in enumerate(times)], [])
    bounds = [0, NOW, NOW + 1, NOW + 30, NOW + 200, times[-1], times[-1] + 1, TOP[0]]
    for since, before in itertools.product(bounds, bounds):
        inside = [sum(since <= time < before for time in times[n::2]) for n in (0, 1)]
        assert store.count(["b0", "absent", "b1"], since, before) == [inside[0], 0, inside[1]]
    assert sorted(store.oldest(["b0", "b1", "absent"], 2)) == [
        (times[n], f"0{n}") for n in range(4)
    ]
    assert (store.count([], 0, 1), store.oldest([], 1)) == ([], [])
