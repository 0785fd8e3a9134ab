"""Finding jobs, and acting on them."""

import re
import threading
import time

import psutil
import pytest
from playwright.sync_api import expect
from starlette.applications import Starlette
from starlette.routing import Mount

from suisha import App, Retry
from tests.support import depth, wait_for, working
from tests.web.browser.support import button, has_status, press, shows

pytestmark = pytest.mark.slow


ONCE = Retry(attempts=1)


def test_a_failed_job_is_found_read_retried_and_seen_to_succeed(lab, redis, serve, browse):
    app, prices = App(), {"tea": 3}

    @app.job(retry=ONCE)
    def price(item: str) -> int:
        return prices[item]

    site = serve(app, lambda site: Starlette(routes=[Mount("/ops/queue", site)]))
    with working(app):
        handles = app.enqueue_many(price.prepare(item) for item in ["tea"] * 60 + ["mochi"])
        wait_for(lambda: handles[-1].status() == "failed")
        page = browse(f"{site.url}/ops/queue/", timezone_id="Asia/Tokyo", locale="en-GB")
        assert page.url == f"{site.url}/ops/queue/"
        expect(page.get_by_label("Needs attention")).to_contain_text("default has 1 dead letter.")
        page.get_by_role("link", name="Jobs", exact=True).click()
        page.wait_for_load_state()
        page.keyboard.press("/")
        page.keyboard.type("keyerror\n")
        expect(page.locator(".jobs li")).to_have_count(1)
        assert "q=keyerror" in page.url
        page.wait_for_load_state()
        page.keyboard.press("j")
        page.keyboard.press("Enter")
        expect(page.locator(".traceback")).to_contain_text("return prices[item]")
        expect(page.locator(".details")).to_contain_text("GMT+9")
        prices["mochi"] = 450
        press(page, "Retry")
        expect(page.locator("h1 .badge")).to_have_text("success")
        expect(page.locator("section", has_text="Result")).to_contain_text("450")


def test_a_selection_holds_its_place_and_bulk_actions_ask_first(local, serve, browse):
    job = local.job(name="job")(lambda n: None)
    handles = [job.enqueue(n) for n in range(60)]
    page = browse(serve(local).url + "/jobs")
    for handle in handles[-2:]:
        page.locator(f"#job-{handle.id} input").check()
    newest = job.enqueue(60)
    expect(page.locator("#statuses")).to_contain_text("Queued 61")
    expect(page.locator(f"#job-{newest.id}")).to_have_count(0)
    page.get_by_role("button", name="Cancel").click()
    page.get_by_role("button", name="Cancel 2 jobs").click()
    expect(page.get_by_role("status")).to_have_text("2 jobs cancelled.")
    page.get_by_label("All matches").check()
    page.get_by_role("button", name="Cancel").click()
    expect(page.locator("h1")).to_have_text("Cancel 59 jobs?")
    late = job.enqueue(61)
    page.get_by_role("button", name="Cancel 59 jobs").click()
    expect(page.get_by_role("status")).to_have_text("59 jobs cancelled.")
    assert (local.admin.counts()["cancelled"], late.status()) == (61, "queued")
    page.mouse.move(0, 0)
    live = job.enqueue(62)
    expect(page.locator(".jobs li").first).to_have_id(f"job-{live.id}")


def test_on_a_phone_markup_stays_text_and_dead_letters_are_redriven(local, serve, browse):
    markup = "<img/src=x/onerror=alert(1)>\"'</pre>"

    @local.job(name=markup, queue="a.fifo", retry=ONCE, cron="0 0 1 1 *")
    def job(text: str = "", fails: bool = True) -> str:
        if fails:
            raise ValueError(text * 20)
        return text

    ids = [job.using(group=markup).enqueue(markup, fails).id for fails in (True, False)]
    local.drain(max_messages=2)
    url = serve(local).url
    page = browse(url, viewport={"width": 375, "height": 700}, color_scheme="dark")

    def check():
        expect(page.locator("main")).to_contain_text(markup)
        assert page.evaluate("[document.images.length, document.body.scrollWidth]") == [0, 375]

    for path in ("/jobs", *(f"/jobs/{id}" for id in ids), "/schedules"):
        page.goto(url + path)
        check()
    page.goto(url + "/dead")
    page.get_by_role("button", name="Read them").click()
    check()
    page.get_by_role("button", name="Redrive", exact=True).click()
    page.get_by_role("button", name="Redrive 1 dead letter").click()
    expect(page.get_by_role("status")).to_have_text("1 dead letter redriven.")
    assert (depth(local, "a.fifo"), depth(local, "a-dead.fifo")) == (1, 0)


def test_a_running_job_is_cancelling_until_it_has_stopped(lab, redis, serve, browse):
    app, go = App(), threading.Event()
    handle = app.job(name="stubborn")(lambda: go.wait(90)).enqueue()
    with working(app):
        page = browse(f"{serve(app).url}/jobs/{wait_for(lambda: handle.status() and handle.id)}")
        has_status(page, "processing")
        press(page, "Cancel")
        shows(page, "a thread cannot be interrupted")
        press(page, "Cancel 1 job")
        expect(page.get_by_role("status")).to_have_text(
            "1 job told to stop, and had not stopped yet."
        )
        has_status(page, "cancelling")
        go.set()
        has_status(page, "success")
        shows(page, "Told to stop too late to stop it")


def test_a_cancelled_process_is_killed(lab, redis, project, serve, browse):
    project.write("""
        @app.job(executor="process")
        def stubborn():
            note(os.getpid())
            time.sleep(600)
    """)
    app = App()
    handle, worker = app.remote("stubborn").enqueue(), project.worker()
    [[pid]] = wait_for(lambda: handle.status() and project.notes(), explain=worker.output)
    page = browse(f"{serve(app).url}/jobs/{handle.id}")
    has_status(page, "processing")
    press(page, "Cancel")
    press(page, "Cancel 1 job")
    has_status(page, "cancelled")
    shows(page, "was stopped")
    assert not psutil.pid_exists(pid)
    wait_for(lambda: depth(app) == 0)
    assert project.notes() == [[pid]]


@pytest.mark.parametrize("way", ["focus", "hover"])
def test_an_update_does_not_turn_cancel_into_retry(local, serve, browse, way):
    go, runs = threading.Event(), []
    handle = local.job(name="job", retry=ONCE)(lambda: runs.append(go.wait(90)) or 1 / 0).enqueue()
    with working(local):
        page = browse(f"{serve(local).url}/jobs/{handle.id}")
        has_status(page, "processing")
        getattr(button(page, "Cancel"), way)()
        go.set()
        has_status(page, "failed")
        expect(page.locator("#age")).to_contain_text("old. It stays still while you point at it")
        expect(button(page, "Retry")).to_have_count(0)
        page.keyboard.press("Enter") if way == "focus" else (page.mouse.down(), page.mouse.up())
        page.keyboard.press("Enter")
        shows(page, "No job to cancel", "It has finished already.")
    assert (runs, handle.status()) == ([True], "failed")


def test_a_search_goes_on_to_the_oldest_job_and_all_matches_reaches_it(local, serve, browse):
    job = local.job(name="job")(lambda order: None)
    oldest = job.enqueue("Z-4711")
    local.enqueue_many(job.prepare(f"B-{n}") for n in range(12_000))
    url = serve(local).url
    page = browse(f"{url}/jobs?q=Z-4711")
    assert "No job matches" not in page.content()
    shows(page, "Searched all 12,001 jobs")
    expect(page.locator(".jobs li")).to_have_id(f"job-{oldest.id}")
    page.goto(f"{url}/jobs?q=Z-4712")
    shows(page, "No job matches")
    assert "Searched all 12,001 jobs" in page.content()
    page.goto(f"{url}/jobs?q=z-47")
    page.get_by_label("All matches").check()
    press(page, "Cancel")
    press(page, "Cancel 1 job")
    expect(page.get_by_role("status")).to_have_text("1 job cancelled.")
    assert oldest.status() == "cancelled"


def test_the_counts_agree_with_a_filtered_list_and_both_update(local, clock, serve, browse):
    job, url = local.job(name="job")(lambda item: None), serve(local).url
    job.enqueue("old tea")
    local.flush()
    clock.skip(2000)
    _, first = job.enqueue("mochi"), job.enqueue("tea")
    page = browse(url)
    for query, count in {"last=15m": 2, "q=tea": 2, "q=tea&last=15m": 1}.items():
        page.goto(f"{url}/jobs?{query}")
        expect(page.locator("#statuses")).to_contain_text(f"Queued {count}")
        expect(page.locator(".jobs li")).to_have_count(count)
    job.enqueue("more tea")
    first.cancel()
    expect(page.locator("#statuses")).to_contain_text(re.compile(r"Queued 1.*Cancelled 1", re.S))
    expect(page.locator(".jobs .badge")).to_have_text(["cancelled", "queued"])


def test_a_cancelled_job_keeps_its_timeline_and_stays_deleted(local, clock, serve, browse):
    job = local.job(name="job")(lambda: None)
    kept, deleted = job.enqueue(), job.enqueue()
    clock.skip(60)
    assert (kept.cancel(), deleted.cancel()) == (True, True)
    cancelled_at, url = local.admin.job(kept.id).updated_at, serve(local).url
    page = browse(f"{url}/jobs/{deleted.id}")
    press(page, "Delete")
    press(page, "Delete 1 job")
    expect(page.get_by_role("status")).to_have_text("1 job deleted.")
    clock.skip(600)
    local.drain()
    assert (depth(local), local.admin.job(deleted.id)) == (0, None)
    page.goto(f"{url}/jobs/{kept.id}")
    expect(page.locator(".timeline b")).to_have_text(["Cancelled", "Enqueued"])
    shown = page.locator(".timeline time").first.evaluate("time => Date.parse(time.dateTime)")
    assert shown / 1000 == pytest.approx(cancelled_at.timestamp(), abs=30)


def test_a_retry_says_when_it_will_run_and_from_what(local, serve, browse):
    runs = []
    plain = local.job(name="plain")(lambda: runs.append(time.time()))
    secret = local.job(name="secret", redact=["pin"], retry=ONCE)(lambda pin: 1 / 0)
    failed = secret.enqueue("1234")
    local.drain()
    delayed, hidden = (
        plain.using(delay=86_400).enqueue(),
        secret.using(delay=86_400).enqueue("1234"),
    )
    assert (delayed.cancel(), hidden.cancel()) == (True, True)
    url = serve(local).url
    page = browse(f"{url}/jobs/{hidden.id}")
    shows(page, "It cannot be retried.", "a cancelled job has no dead letter")
    expect(button(page, "Retry")).to_have_count(0)
    page.goto(f"{url}/jobs/{failed.id}")
    press(page, "Retry")
    shows(page, "Retry 1 job?", "at once, from its dead letter")
    page.goto(f"{url}/jobs/{delayed.id}")
    press(page, "Retry")
    shows(page, "Retry 1 job?", "at once, with the arguments in its record", "It was not due until")
    press(page, "Retry 1 job")
    has_status(page, "queued")
    local.drain()
    assert len(runs) == 1
