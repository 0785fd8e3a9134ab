"""A search sees every record, whatever their times."""

import json
import random
import time

import pytest

from suisha import App
from suisha._admin import following, searching
from suisha._stores import entries
from suisha.web import _searches
from tests.stores.helpers import store_of, update
from tests.support import wait_for


def write(app, times, arguments=lambda n: f'{{"n":{n}}}', statuses=("failed", "queued")):
    store_of(app).write(
        [
            update(
                f"id-{n}",
                entries.bucket(statuses[n % len(statuses)], "default", "abc"[n % 3]),
                time=moment,
                life=10**8,
                head=entries.dump(entries.Head(1.0, arguments(n))),
            )
            for n, moment in enumerate(times)
        ],
        [],
    )


@pytest.mark.parametrize("seed", range(3))
def test_bursts_gaps_and_equal_times_lose_and_repeat_nothing(stored, monkeypatch, seed):
    monkeypatch.setattr(searching, "AT_ONCE", 7)
    chance, times = random.Random(seed), [int(time.time() * 1e6)]
    for _ in range(150):
        times.append(times[-1] - chance.choice([0, 0, 0, 1, 1, 30, 10**6, 10**11]))
    write(stored, times)
    expected = [id for _, id in sorted(((t, f"id-{n}") for n, t in enumerate(times)), reverse=True)]
    found, cursor = [], None
    while cursor or not found:
        page = stored.admin.search("n=", after=cursor, limit=40, whole=True)
        found, cursor = found + [job.id for job in page.jobs], page.cursor
    assert found == expected
    assert stored.admin.counts(text="n=1")["failed"] == sum(
        str(n)[0] == "1" for n in range(0, 151, 2)
    )


@pytest.mark.parametrize(
    "text", ['say "hi"', "a\\b", "Straße", "水", "<&>", "x\ny", 'name="', "😀 ok"]
)
def test_text_is_found_however_json_has_escaped_it(local, text):
    value = 'say "hi" a\\b STRASSE 水 <&> x\ny 😀 ok'
    write(
        local,
        [int(time.time() * 1e6)] * 2,
        lambda n: json.dumps({"name": value}, ensure_ascii=bool(n)),
    )
    assert len(local.admin.search(text).jobs) == 2


def test_a_page_shows_progress_and_says_none_only_at_the_end(local, serve, monkeypatch):
    monkeypatch.setattr(following, "QUICK", 0)
    monkeypatch.setattr(following, "AT_ONCE", 2)
    monkeypatch.setattr(following, "_PATIENCE", 0)
    write(local, [int(time.time() * 1e6) - 10**7] * 600)
    site = serve(local)
    first = site.get("/jobs?q=absent").text
    assert "of about 600 jobs so far" in first
    assert "No job matches" not in first
    last = wait_for(lambda: "No job matches" in (page := site.get("/jobs?q=absent").text) and page)
    assert "Searched all 600 jobs" in last


def test_a_search_that_matches_too_much_says_where_it_stopped(local, serve, monkeypatch):
    monkeypatch.setattr(following, "MOST_MATCHES", 10)
    monkeypatch.setattr(following, "AT_ONCE", 10)
    write(local, [int(time.time() * 1e6) - 10**7] * 40, statuses=["failed"])
    page = serve(local).get("/jobs?q=n").text
    assert ("The search stops at" in page, "<small>10+</small>" in page) == (True, True)


def test_a_slow_count_does_not_hold_the_list_up(lab, redis, serve, monkeypatch):
    monkeypatch.setattr(_searches, "QUICK", 0)
    monkeypatch.setattr(_searches, "_PATIENCE", 0)
    write(app := App(), [int(time.time() * 1e6)] * 4)
    site = serve(app)
    first = site.get("/jobs?last=1h").text
    assert ("Counting the jobs" in first, first.count('<li id="job-')) == (True, 4)
    wait_for(lambda: "<small>2</small>" in site.get("/jobs?last=1h").text)


@pytest.mark.parametrize("count", [1, 7, 8, 14])
def test_a_listing_ends_when_it_wants_only_one_more(local, monkeypatch, count):
    monkeypatch.setattr(searching, "AT_ONCE", 7)
    write(local, range(now := int(time.time() * 1e6), now + count))
    assert len(local.admin.jobs(limit=count)) == count


def test_an_open_search_finds_a_record_that_was_written_late(local, serve):
    write(local, [long_ago := int(time.time() * 1e6) - 10**9])
    site = serve(local)
    assert "No job matches" in site.get("/jobs?q=late").text
    write(local, [long_ago] * 2, lambda n: f'"{"late" * n}"')
    wait_for(lambda: "job-id-1" in site.get("/jobs?q=late").text)
