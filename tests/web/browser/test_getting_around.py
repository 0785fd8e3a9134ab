"""Links, history, signing in and out, the keyboard and the thumb."""

import time

import pytest
from playwright.sync_api import expect

from tests.admin.support import write_record
from tests.web.browser.support import PHONE, button, press, shows
from tests.web.conftest import TOKEN

pytestmark = pytest.mark.slow


def test_a_tracked_link_and_going_back_both_give_the_page(local, serve, browse):
    local.job(name="job")(lambda: None).enqueue()
    page = browse(f"{serve(local).url}/jobs?status=queued&utm_source=slack&fbclid=1")
    page.get_by_label("This page").check()
    press(page, "Cancel")
    press(page, "Cancel 1 job")
    expect(page.get_by_role("status")).to_have_text("1 job cancelled.")
    assert page.go_back().request.method == "GET"
    expect(page.locator("#statuses")).to_contain_text("Cancelled 1")


def test_signing_in_after_a_refused_form_leads_back_to_its_page(local, serve, browse):
    local.queue("default")
    url = serve(local).url
    page = browse(f"{url}/queues")
    page.context.clear_cookies()
    press(page, "Pause default")
    shows(page, "You were signed out, so nothing was done.")
    page.get_by_label("Token").fill(TOKEN)
    press(page, "Sign in")
    expect(button(page, "Pause default")).to_be_visible()
    assert (page.url, local.admin.is_paused("default")) == (f"{url}/queues", False)
    press(page, "Sign out")
    shows(page, "You are signed out.")
    assert page.goto(f"{url}/jobs").status == 401


def test_arrow_keys_choose_and_enter_applies(local, serve, browse):
    for name in "abc":
        local.job(name=name)(lambda: None).enqueue()
    page, loads = browse(f"{serve(local).url}/jobs"), []
    page.on("request", lambda asked: asked.is_navigation_request() and loads.append(asked.url))
    page.get_by_label("Name", exact=True).focus()
    for key in ("ArrowDown", "ArrowDown"):
        page.keyboard.press(key)
    expect(page.get_by_label("Name", exact=True)).to_have_value("b")
    for key in ("Tab", "Tab", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".jobs li a")).to_have_text(["b"])
    assert len(loads) == 1
    page.get_by_label("Name", exact=True).focus()
    for key in ("ArrowDown", "Enter"):
        page.keyboard.press(key)
    expect(page.locator(".jobs li a")).to_have_text(["c"])
    assert len(loads) == 2


def test_on_a_phone_targets_fit_a_thumb_and_nothing_covers_the_rows(local, serve, browse):
    job = local.job(name="job")(lambda n: None)
    local.enqueue_many(job.prepare(n) for n in range(40))
    page = browse(f"{serve(local).url}/jobs", **PHONE)
    sizes = page.locator("button:visible, select, label, .top nav a").evaluate_all(
        "all => all.map(each => Math.min(each.offsetWidth, each.offsetHeight))"
    )
    assert min(sizes) >= 44
    page.locator(".jobs li label").last.tap(position={"x": 3, "y": 3})
    expect(page.locator(".jobs li input").last).to_be_checked()
    expect(page.locator(".toolbar")).not_to_be_in_viewport()


def test_a_slow_double_click_acts_only_on_the_row_that_was_aimed_at(local, serve, browse):
    for name in "abc":
        local.queue(name)
    page = browse(f"{serve(local).url}/queues")
    page.clock.set_fixed_time(time.time())
    box = button(page, "Pause c").bounding_box()
    for _ in range(2):
        page.mouse.click(box["x"] + 20, box["y"] + box["height"] / 2)
        expect(page.get_by_role("status")).to_contain_text("c is paused")
        page.wait_for_load_state()
    page.reload()
    assert [queue.paused for queue in local.admin.queues()] == [False, False, True]


@pytest.mark.parametrize("id", ["..", "x/../y", "/a//b/"])
def test_an_id_that_looks_like_a_path_has_its_page(local, serve, browse, id):
    write_record(local, id)
    page = browse(f"{serve(local).url}/jobs")
    page.locator(".jobs a").click()
    expect(page.locator("#title code")).to_have_text(id)
    press(page, "Delete")
    page.get_by_role("link", name="Go back").click()
    expect(page.locator("#title code")).to_have_text(id)
