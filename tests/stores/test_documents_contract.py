"""What every store promises of its documents."""

import time

import pytest

from suisha._stores.documents import Document, Put
from tests.support import wait_for

NOW = time.time()


def put(store, key="a", after="", version="1", value="v", kind="k", **others):
    return store.put_documents([Put(kind, key, after, version, value, **others)])[0]


def keys(documents):
    return [each.key for each in documents]


def test_a_write_applies_only_after_the_version_that_it_names(store):
    assert store.read_documents([("k", "a")]) == [None]
    assert (put(store, after="0"), put(store), put(store, version="2")) == (False, True, False)
    assert put(store, after="1", version="2", value="水\0")
    assert put(store, after="1", version="2", value="水\0"), "A repeat succeeds."
    assert store.read_documents([("k", "a"), ("other", "a")]) == [Document("a", "2", "水\0"), None]
    assert put(store, after="2", version="3", value="")
    assert store.read_documents([("k", "a")]) == [None]


def test_writes_to_one_document_go_in_order(store):
    chain = [("", "1"), ("1", "2"), ("1", "3")]
    puts = [Put("k", key, after, version, "v") for after, version in chain for key in "ba"]
    assert store.put_documents(puts) == [True] * 4 + [False] * 2


def test_those_that_never_expire_are_listed_by_key(store):
    store.put_documents([Put("k", key, "", "1", "v") for key in ("é", "b", "B", "a b", "gone")])
    put(store, "brief", life=600)
    put(store, "c", kind="other")
    put(store, "gone", "1", "2", "")
    assert keys(store.list_documents("k", "", 3)) == ["B", "a b", "b"]
    assert keys(store.list_documents("k", "b", 3)) == ["é"]


def test_a_claim_takes_the_earliest_once_and_keeps_the_version(store):
    store.put_documents([Put("k", str(n), "", "1", "v", NOW - n) for n in range(4)])
    put(store, "never")
    put(store, "1", "1", "2")
    assert keys(store.claim_documents("k", NOW, NOW + 20, 2)) == ["3", "2"]
    assert keys(store.claim_documents("k", NOW, NOW + 30, 9)) == ["0"]
    assert put(store, "3", "1", "2", due=NOW + 99)
    assert keys(store.claim_documents("k", NOW + 20, NOW + 40, 9)) == ["2"]


@pytest.mark.slow
def test_one_that_has_expired_is_not_there(store):
    put(store, life=1)
    wait_for(lambda: store.read_documents([("k", "a")]) == [None])
    assert (put(store, after="1", version="2"), put(store, version="3")) == (False, True)
