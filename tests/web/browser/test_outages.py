"""Each part says what it cannot reach, and the rest works."""

import signal

import pytest
from playwright.sync_api import expect

from suisha import App
from tests.admin.support import Flaky
from tests.support import depth
from tests.web.browser.support import button, has_status, press, shows

pytestmark = pytest.mark.slow


def test_while_the_store_hangs_what_needs_only_the_broker_works(lab, redis, serve, browse):
    app = App()
    id, _ = Flaky(app).failed(2)
    url = serve(app).url
    page = browse(f"{url}/jobs/{id}")
    redis.process.send_signal(signal.SIGSTOP)
    try:
        shows(page, "The store is down, since", "The server cannot read it now.", "AssertionError")
        press(page, "Retry")
        shows(page, "Nothing was done, since the store is down.")
        lab.fill("default", ["one"] * 7)
        page.get_by_role("link", name="Queues").click()
        expect(page.locator("[data-label=Ready]")).to_have_text("7")
        shows(page, "The store is down, since", "Pauses cannot be seen or changed")
        page.goto(f"{url}/dead/default")
        press(page, "Read them")
        shows(page, "All 2, grouped")
        page.goto(f"{url}/jobs/{id}")
        shows(page, "Waiting for the store")
    finally:
        redis.process.send_signal(signal.SIGCONT)
    has_status(page, "failed")
    expect(page.get_by_role("alert")).to_have_count(0)
    assert depth(app) == 7


@pytest.mark.parametrize("fault", ["error_rate", "hang_rate"])
def test_while_sqs_is_down_depths_are_dated_and_a_pause_works(lab, redis, serve, browse, fault):
    app = App()
    [id] = Flaky(app).failed(1)
    lab.fill("default", ["one"] * 7)
    url = serve(app).url
    page = browse(f"{url}/queues")
    lab.set(**{fault: 1})
    shows(page, "The broker cannot be read, since")
    expect(page.locator("#queue-default")).to_contain_text("counted")
    expect(page.locator("[data-label=Ready]")).to_have_text("7")
    press(page, "Pause default")
    expect(button(page, "Resume default")).to_be_visible()
    assert app.admin.is_paused("default")
    page.goto(f"{url}/jobs/{id}")
    press(page, "Retry")
    shows(page, "Nothing was done, since the broker is down.")
    page.get_by_role("link", name="Go back").click()
    expect(page.locator("body")).not_to_have_attribute("aria-busy", "true")
    page.goto(f"{url}/dead/default")
    shows(page, "Waiting for the broker")
    lab.set(**{fault: 0})
    shows(page, "1 dead letter")
    assert app.admin.job(id).status == "failed"


def test_a_page_whose_server_has_gone_says_how_old_it_is(local, serve, browse):
    page = browse(serve(local).url)
    page.context.set_offline(True)
    expect(page.locator("#age")).to_contain_text("s old. The server does not answer.")
    page.context.set_offline(False)
    expect(page.locator("#age")).to_be_hidden()
