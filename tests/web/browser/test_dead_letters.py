"""Reading dead letters, and knowing how old the reading is."""

import itertools
from concurrent.futures import ThreadPoolExecutor

import pytest
from playwright.sync_api import expect

from suisha import App, Retry
from suisha.web import Token, dashboard
from tests.admin.support import died_of
from tests.support import depth
from tests.web.browser.support import press, shows
from tests.web.conftest import TOKEN

pytestmark = pytest.mark.slow


def test_a_reading_is_marked_once_the_count_no_longer_fits(app, lab, serve, browse):
    app.queue("default")
    lab.fill("default-dead", died_of(["HTTP 404"]))
    page = browse(f"{serve(app).url}/dead/default")
    press(page, "Read them")
    press(page, "Delete")
    press(page, "Delete 1 dead letter")
    shows(page, "No dead letters")
    lab.fill("default-dead", died_of(["HTTP 503"] * 100))
    shows(page, "100 dead letters")
    press(page, "Read them")
    shows(page, "All 100, grouped")
    lab.fill("default-dead", died_of(["HTTP 401"] * 5))
    shows(page, "This reading is out of date.", "has 105 now")
    press(page, "Read again")
    shows(page, "All 105, grouped", "HTTP 401")


def test_processes_behind_a_load_balancer_show_the_same_letters(app, lab, serve, browse):
    app.queue("default")
    lab.fill("default-dead", died_of(["HTTP 404"] * 30 + ["HTTP 503"] * 20))

    def balanced(first):
        other = App()
        other.queue("default")
        sites = itertools.cycle([first, dashboard(other, auth=Token(TOKEN))])

        async def balancer(scope, receive, send):
            await next(sites)(scope, receive, send)

        return balancer

    site = serve(app, balanced)
    with ThreadPoolExecutor(4) as tabs:
        reads = tabs.map(lambda _: site.post("/dead/default", data={"action": "read"}), range(4))
        assert ["All 50, grouped" in read.text for read in reads] == [True] * 4
    page = browse(f"{site.url}/dead/default")
    press(page, "Read them")
    page.get_by_role("button", name="Delete", exact=True).first.click()
    press(page, "Delete 30 dead letters")
    for _ in range(3):
        expect(page.locator(".group h2")).to_have_text(["20 job"])
        page.reload()


def test_a_consumers_letters_have_its_name_readable_text_and_a_filter(local, serve, browse):
    @local.consumer("events", retry=Retry(attempts=1))
    def on_event(body: dict):
        raise ValueError(f"{body['fault']}\nsecond line")

    local.queue("events").send_many([{"fault": "no sku"}] * 2 + [{"fault": "bad price"}])
    local.drain()
    page = browse(f"{serve(local).url}/dead/events")
    press(page, "Read them")
    expect(page.locator(".group h2")).to_have_text(["2 on_event", "1 on_event"])
    assert page.locator(".group .error").first.inner_text() == "ValueError: no sku\nsecond line"
    page.get_by_label("Filter by error").fill("PRICE")
    press(page, "Filter")
    expect(page.locator(".group h2")).to_have_text(["1 on_event"])
    press(page, "Redrive all that match")
    press(page, "Redrive 1 dead letter")
    expect(page.get_by_role("status")).to_have_text("1 dead letter redriven.")
    assert (depth(local, "events"), depth(local, "events-dead")) == (1, 2)
