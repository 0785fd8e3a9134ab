import re
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from suisha import App, Retry
from suisha._admin import searching
from tests.support import depth, job_body, logged, put, wait_for, working

ONCE = Retry(attempts=1)
PAGES = (
    "/",
    "/?range=week",
    "/jobs",
    "/queues",
    "/dead",
    "/dead/default",
    "/workers",
    "/errors",
    "/figures",
    "/workflows",
    "/outbox",
    "/schedules",
)


def test_refreshing_receives_nothing_and_shares_the_depths(lab, redis, serve, monkeypatch):
    monkeypatch.setattr("suisha.web._outages._FRESH_FOR", 600)
    app = App()
    app.job(name="job")(lambda: None).enqueue()
    lab.fill("default-dead", ["dead"])
    site = serve(app)
    lab.requests(reset=True)
    with ThreadPoolExecutor(4) as tabs:
        assert all(page.ok for page in tabs.map(site.get, PAGES * 20))
    made = lab.requests()
    assert list(made) == ["GetQueueAttributes"]
    assert made["GetQueueAttributes"] <= 3
    assert "default has 1 message and no worker." in site.get("/").text


def test_with_no_store_it_shows_queues_and_dead_letters(app, lab, serve):
    app.job(name="job", redact=["pin"])(lambda pin: None)
    lab.fill("default-dead", [job_body("job", pin="hunter2")] * 3)
    site = serve(app)
    pages = {path: site.get(path).text for path in PAGES}
    assert "default has 3 dead letters." in pages["/"]
    assert all("SUISHA_STORE" in pages[path] for path in ("/", "/jobs", "/workers", "/schedules"))
    assert (site.get("/api/queues").json()[0]["dead"], site.get("/api/jobs").status_code) == (
        3,
        409,
    )
    api = "/api/queues/default/dead"
    for read in (site.post("/dead/default", data={"action": "read"}), site.post(f"{api}/read")):
        assert "[redacted]" in read.text
        assert "hunter2" not in read.text
    lab.fill("default-dead", ["died after the depth was read"])
    asking = site.post("/dead/default", data={"action": "delete"}).text
    assert "Delete 4 dead letters?" in asking
    lab.fill("default-dead", ["died since"])
    ids = re.search('name="ids" value="(.*?)"', asking)[1]
    done = site.post("/dead/default", data={"action": "delete", "confirmed": 1, "ids": ids})
    assert "4 dead letters deleted." in done.text
    assert site.post(f"{api}/redrive", json={}).status_code == 400
    assert site.post(f"{api}/redrive", json={"all": True}).json()["count"] == depth(app) == 1


def test_the_api_lists_searches_and_acts(stored, serve):
    @stored.job(retry=ONCE)
    def job(text: str):
        raise ValueError("no luck")

    ids = [job.enqueue(f'say "{n}" 水').id for n in range(5)]
    stored.drain(max_messages=5)
    site = serve(stored)
    first = site.get("/api/jobs?status=failed&limit=3&last=1h").json()
    rest = site.get("/api/jobs", params={"after": first["cursor"]}).json()
    assert (sorted(j["id"] for j in first["jobs"] + rest["jobs"]), rest["cursor"]) == (
        sorted(ids),
        None,
    )
    found = site.get("/api/jobs", params={"q": 'SAY "3" 水'}).json()
    assert ([each["id"] for each in found["jobs"]], found["searched"]) == ([ids[3]], 5)
    assert site.get("/api/jobs", params={"q": 'text="say'}).json()["jobs"] != []
    assert site.get("/jobs", params={"q": f" {ids[0]} "}).url.endswith(f"/jobs/{ids[0]}")
    retried = site.post("/api/jobs/retry", json={"ids": [*ids[:2], "nothing"]}).json()
    assert retried["count"] == 2
    assert list(retried["refused"]) == ["nothing"]
    assert depth(stored) == 2
    steps = [(ids[0], "delete"), (ids[0], "cancel"), (ids[0], "delete"), (ids[0], "retry")]
    statuses = [site.post(f"/api/jobs/{id}/{action}").status_code for id, action in steps]
    counts = site.get("/api/counts").json()
    assert statuses == [409, 200, 200, 404]
    assert counts["failed"] == 3
    assert counts["cancelled"] == 0
    assert site.post("/api/queues/default/pause").json()["paused"]
    assert sum(point["failed"] for point in site.get("/api/history?range=day").json()) == 5


def test_a_page_searches_all_and_the_admin_goes_on_from_a_cursor(local, serve, monkeypatch):
    monkeypatch.setattr(searching, "MOST_SEARCHED", 500)
    job = local.job(name="job")(lambda text: None)
    oldest = job.enqueue("needle")
    local.enqueue_many(job.prepare("hay") for _ in range(600))
    assert oldest.id in serve(local).get("/jobs?q=needle").text
    assert local.admin.search("needle").searched == 500
    older = local.admin.search("needle", after=local.admin.search("needle").cursor)
    assert ([each.id for each in older.jobs], older.cursor) == ([oldest.id], None)


def test_workers_and_schedules_show_what_runs_and_when(local, clock, serve):
    local.job(name="nightly", cron="0 3 * * *")(lambda: time.sleep(3))
    site = serve(local)
    with working(local, grace=10):
        wait_for(local.admin.workers)
        time.sleep(0.5)
        assert site.get("/api/schedules").json()[0]["last_at"] is None
        clock.skip(86_400)
        [schedule] = wait_for(lambda: [each for each in local.admin.schedules() if each.last_id])
        wait_for(lambda: f"/jobs/{schedule.last_id}" in site.get("/workers").text)
    assert (schedule.next_at - schedule.last_at).total_seconds() == 86_400
    assert f"/jobs/{schedule.last_id}" in site.get("/schedules").text


def test_what_is_huge_is_cut_with_a_note_and_any_id_has_a_page(local, serve):
    @local.job(retry=ONCE)
    def job(text: str):
        raise ValueError(text)

    put(local, "default", job_body("job", {"id": "a/b?c#d 水"}, text="x" * 500_000))
    local.drain(max_messages=1)
    page = serve(local).get("/jobs", params={"q": "a/b?c#d 水"}).text
    assert page.count("Cut: the store keeps") == 2
    assert len(page) < 30_000


def test_a_growing_queue_with_no_worker_comes_first(app, lab, serve, monkeypatch):
    monkeypatch.setattr("suisha.web._outages._FRESH_FOR", 0)
    queue, site = app.queue("default"), serve(app)
    assert "no worker" not in site.get("/").text
    queue.send("more")
    wait_for(lambda: "default is growing with no worker: 1 message." in site.get("/").text)


BAD = {
    "/jobs/nothing": 404,
    "/jobs/%00%ff": 404,
    "/jobs?status=done": 400,
    "/jobs?stauts=failed": 400,
    "/jobs?after=page-2": 400,
    "/jobs?since=2026-01-01T00:00:00": 400,
    "/jobs?since=0001-01-01T00:00:00Z": 400,
    "/jobs?last=ever": 400,
    "/jobs?limit=100000": 400,
    "/jobs?q=" + "x" * 501: 400,
    "/dead/nothing": 404,
    "/static/..%2f__init__.py": 404,
    "/jobs?error=KeyError": 400,
    "/nothing": 404,
    "/queues/default": 405,
    "/all/explode": 400,
    "/errors?range=decade": 400,
    "/figures?sort=colour": 400,
    "/figures?range=restart": 200,
    "/dead/default?read=soon": 400,
    "/dead/default?read=nan": 400,
    "/dead/default?read=1e30": 400,
    "/schedules?q=%00&after=%ff": 200,
    "/schedules?q=%ee%80%80": 200,
    "/?utm_source=slack": 200,
    "/?range=decade": 400,
    "/?rnge=day": 400,
    "/?queue=nothing": 404,
    "/jobs?_loop_vars=": 200,
}


@pytest.mark.parametrize("prefix", ["", "/api"])
def test_bad_input_gets_a_plain_refusal(local, serve, prefix):
    local.queue("default")
    site = serve(local)
    bad = {path: status for path, status in BAD.items() if not prefix or "/jobs" in path}
    assert {path: site.get(prefix + path).status_code for path in bad} == bad
    target = prefix + "/jobs" + "/retry" * bool(prefix)
    bodies = [b"", b"\xff[", b"[" * 10_000, b"x" * 2_100_000]
    assert [site.post(target, data=body).status_code for body in bodies] == [400, 400, 400, 413]


def test_all_matches_looks_only_at_those_that_can_take_the_action(local, serve, monkeypatch):
    monkeypatch.setattr("suisha.web._pages.jobs.MOST_SEARCHED", 3)
    job, site = local.job(name="job")(lambda: None), serve(local)
    for newer in [job.enqueue() for _ in range(5)][2:]:
        newer.cancel()
    assert "Cancel 2 jobs?" in site.post("/jobs", data={"action": "cancel", "all": "on"}).text


def test_coming_back_to_a_listing_receives_nothing_and_the_log_names_a_filter(
    app, lab, serve, caplog
):
    app.queue("default")
    lab.fill("default-dead", [job_body("first"), job_body("second")])
    site = serve(app)
    listed = site.post("/dead/default", data={"action": "read"}).url.removeprefix(site.url)
    lab.requests(reset=True)
    assert "All 2, grouped" in site.get(listed).text
    assert "ReceiveMessage" not in lab.requests()
    site.post("/api/queues/default/dead/delete", json={"job": "first"})
    assert logged(caplog, """delete, on "default", the dead letters with job 'first'""")


def test_a_broker_that_stops_answering_gets_a_banner(app, lab, serve, monkeypatch):
    monkeypatch.setattr("suisha.web._outages._FRESH_FOR", 0)
    monkeypatch.setattr("suisha.web._outages._PATIENCE", 0.05)
    site = serve(app)
    assert "The broker cannot be read" not in site.get("/queues").text
    lab.set(denied=["ListQueues"], rtt_ms=400)
    wait_for(lambda: "The broker cannot be read" in site.get("/queues").text)


def test_a_consumed_message_is_offered_a_redrive_and_no_retry(local, serve):
    @local.consumer("events", retry=ONCE)
    def on_event(body: str):
        raise ValueError

    id = local.queue("events").send("text")
    local.drain(max_messages=1)
    page = serve(local).get(f"/jobs/{id}").text
    assert "Redrive…" in page
    assert 'value="retry"' not in page


def test_a_form_that_is_sent_twice_acts_once_even_through_two_processes(local, serve):
    runs = []
    job = local.job(name="job", retry=ONCE)(lambda: runs.append(1) or 1 / 0)
    local.admin.schedule("often", job.prepare(), every=600)
    handle = job.enqueue()
    local.drain()
    for site in (serve(local), serve(local)):
        assert site.post("/jobs", data={"confirmed": "retry", "id": handle.id, "key": "k"}).ok
        assert site.post("/schedules", data={"action": "run", "name": "often", "key": "k"}).ok
        local.drain()
    assert len(runs) == 3


def test_signing_in_after_a_refused_form_does_not_repeat_its_address(local, serve):
    local.queue("default")
    site = serve(local)
    token = site.headers.pop("authorization").split()[1]
    headers = {"origin": site.url, "referer": f"{site.url}/queues"}
    refused = site.post("/queues/default", data={"action": "pause"}, headers=headers)
    target = re.search('action="(.*?)"', refused.text)[1]
    page = site.post(target, data={"token": token}, headers=headers)
    assert (refused.status_code, page.status_code, page.url) == (401, 200, f"{site.url}/queues")


def test_the_api_has_what_the_pages_show(stored, serve):
    job = stored.job(name="job", retry=ONCE)(lambda n: 1 / n)
    failed = job.enqueue(0)
    stored.drain(max_messages=1)
    stored.admin.pause("default")
    waiting, site = job.enqueue(1), serve(stored)
    [group], [figures] = site.get("/api/errors").json(), site.get("/api/figures").json()
    assert (group["jobs"], group["last_id"], figures["failure_rate"]) == ({"job": 1}, failed.id, 1)
    assert site.get("/api/counts", params={"error": group["kind"]}).json()["failed"] == 1
    causes = site.get(f"/api/waiting/{waiting.id}").json()
    assert [cause["kind"] for cause in causes] == ["paused", "backlog"]
    previews = site.post("/api/previews/retry", json={"ids": [failed.id, waiting.id]}).json()
    assert [each["allowed"] for each in previews] == [True, False]
    assert (site.get("/api/workers/lost").json(), site.get("/api/outbox").status_code) == ([], 409)
