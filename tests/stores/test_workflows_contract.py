"""What every store promises of its workflows."""

import time

import pytest

from suisha._stores.workflows import ANY, PAGE_BYTES, Arrival, Change, Header, Page, Query
from tests.support import wait_for

NOW = time.time()


def change(store, id="w", fence=0, **others):
    return store.change_workflows([Change(id, fence, **others)])[0]


def add(store, key, value="v", *, id="w", wakes_at=1, due=NOW, room=10**9):
    return store.add_to_workflows([Arrival(id, "l", key, value, wakes_at, due, room)])[0]


def read(store, *terms, id="w", **others):
    return store.read_workflows([Query(id, *terms, **others)])[0]


def due(store, now, until=0, most=10):
    return [id for id, _ in store.claim_workflows(now, until, most)]


def test_a_workflow_that_does_not_exist_takes_no_arrival_and_no_fenced_write(store):
    assert read(store, "l", 0, 5) == Page()
    for receipt in (add(store, "k"), change(store, fence=1, state="s")):
        assert (receipt.header, receipt.is_applied) == (None, False)
    assert read(store).header is None


def test_only_a_new_state_raises_the_fence_and_an_older_fence_is_refused(store):
    assert change(store, state="one", lease=NOW, due=NOW + 0.125).header == Header(
        1, 0, 0, 0, NOW, NOW + 0.125, True, "one"
    )
    assert change(store, fence=1, items=[("l", "a", "水")]).header == Header(
        1, 0, 0, 3, NOW, 0, True, "one"
    )
    assert change(store, fence=1, state="two", lease=0).header.fence == 2
    late = change(store, fence=1, state="late", items=[("l", "b", "late")])
    assert (late.is_applied, late.header.state) == (False, "two")
    assert read(store, "l", 0, 5).values == ["水"]


def test_a_write_that_names_the_arrivals_is_refused_after_another(store):
    change(store, state="s")
    add(store, "k")
    assert not change(store, fence=1, arrivals=0, state="waiting").is_applied
    assert change(store, fence=1, arrivals=1, state="waiting").is_applied
    assert change(store, fence=2, arrivals=ANY, state="any").is_applied


def test_a_list_holds_each_key_once_in_the_order_of_arrival(store):
    change(store, state="s", items=[("l", "b", "1"), ("other", "b", "x"), ("l", "b", "again")])
    keys = ["a", "b", "\0 é", "a"]
    receipts = store.add_to_workflows([Arrival("w", "l", k, k, 0, 0, 99) for k in keys])
    assert [(r.is_applied, r.position) for r in receipts] == [
        (True, 1),
        (False, 0),
        (True, 2),
        (False, 1),
    ]
    page = read(store, "l", 1, 5)
    assert (page.length, page.start, page.values) == (3, 1, ["a", "\0 é"])
    assert (read(store, "l", key="a").start, read(store, "l", key="a").values) == (1, ["a"])
    assert read(store, "l", key="none").values == read(store, "l", 3, 5).values == []


def test_an_arrival_and_its_place_in_the_index_are_one_write(store):
    change(store, state="s")
    assert add(store, "first", wakes_at=2).header.arrivals == 0
    assert due(store, NOW + 99) == []
    assert add(store, "first", wakes_at=2).header.arrivals == 0
    assert add(store, "second", wakes_at=2).header.arrivals == 1
    assert add(store, "third", due=NOW + 50).header.due == NOW
    assert (due(store, NOW - 1), due(store, NOW)) == ([], ["w"])


def test_a_leased_workflow_stays_due_at_the_end_of_its_lease(store):
    change(store, state="s", lease=NOW + 30, due=NOW + 30)
    assert add(store, "k").header.due == NOW + 30


def test_one_that_expires_takes_arrivals_and_is_not_indexed(store):
    change(store, life=600)
    receipt = add(store, "k")
    assert (receipt.is_applied, receipt.header.fence, receipt.header.is_open) == (True, 0, False)
    assert due(store, NOW + 99) == []
    assert change(store, state="s").header.is_open
    assert read(store, "l", 0, 5).values == ["v"]


def test_an_arrival_that_has_no_room_is_refused(store):
    change(store, state="s", items=[("l", "a", "12345")])
    refused = add(store, "b", "123456", room=10)
    assert (refused.is_applied, refused.position, refused.header.arrivals) == (False, -1, 0)
    assert add(store, "b", "12345", room=10).is_applied


def test_a_claim_takes_the_earliest_once(store):
    store.change_workflows([Change(f"w{n}", 0, state="s", due=NOW - n) for n in range(5)])
    claimed = store.claim_workflows(NOW, NOW + 20, 2)
    assert [(id, h.sweeps, h.due) for id, h in claimed] == [
        ("w4", 1, NOW + 20),
        ("w3", 1, NOW + 20),
    ]
    assert due(store, NOW, NOW + 30) == ["w2", "w1", "w0"]
    assert due(store, NOW + 19) == []
    assert change(store, "w4", 1, state="s").header.sweeps == 0
    assert due(store, NOW + 20) == ["w3"]


def test_a_page_is_cut_by_its_size(store):
    change(store, state="s", items=[("l", str(n), "x" * (PAGE_BYTES // 2 + 1)) for n in range(3)])
    page = read(store, "l", 0, 100)
    assert (len(page.values), page.length) == (2, 3)


def test_writes_to_one_workflow_go_in_order(store):
    changes = [Change(id, fence, state=str(fence)) for fence in (0, 1, 1) for id in "ba"]
    applied = [receipt.is_applied for receipt in store.change_workflows(changes)]
    assert applied == [True] * 4 + [False] * 2


@pytest.mark.slow
def test_it_expires_whole_unless_it_is_opened_again(store):
    for id in ("w", "swept", "reopened"):
        change(store, id, state="s", life=1, items=[("l", "a", "old")])
    change(store, "reopened", 1, state="s")
    wait_for(lambda: not (read(store).header or read(store, id="swept").header))
    change(store, state="anew")
    due(store, NOW, NOW + 1)
    change(store, "swept", state="anew")
    assert read(store, "l", 0, 5).values == read(store, "l", 0, 5, id="swept").values == []
    assert read(store, "l", 0, 5, id="reopened").values == ["old"]


def test_values_can_be_rewritten_in_place(store):
    change(store, state="s", items=[("l", "a", "1"), ("l", "b", "2"), ("m:é", "a", "3")])
    change(store, "other", state="s", items=[("n", "a", "4")])
    assert sorted(store.workflow_lists("w")) == ["l", "m:é"]
    store.rewrite_items("w", "l", 1, ["x", "past the end"])
    assert read(store, "l", 0, 5).values == ["1", "x"]
