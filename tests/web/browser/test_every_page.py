"""Every page passes axe and fits its screen: empty, busy, and with everything down.

With `SCREENSHOTS` set to a folder, it saves each page there, at both sizes and in both themes.
"""

import os
import time

import pytest
import sqlalchemy
from axe_playwright_python.sync_playwright import Axe

import suisha.sqlalchemy
from suisha import App, Limit, Reject, Retry, Signal
from tests.support import wait_for, working
from tests.web.browser.support import PHONE, press

pytestmark = [pytest.mark.slow, pytest.mark.timeout(600)]

MARKUP = "<img/src=x/onerror=alert(1)>\"'</pre>"
SHOTS = os.getenv("SCREENSHOTS")
SIZES = {"desktop": {"viewport": {"width": 1280, "height": 800}}, "phone": PHONE}
LOOKS = [("desktop", "light"), ("phone", "dark")]
LOOKS += [("desktop", "dark"), ("phone", "light")] * bool(SHOTS)
_NAMES = "overview jobs errors figures workflows queues dead workers schedules outbox"
PAGES = {
    name: f"/{name}".replace("overview", "")
    for name in [
        "overview",
        "jobs",
        "errors",
        "figures",
        "workflows",
        "queues",
        "dead",
        "workers",
        "schedules",
        "outbox",
    ]
} | {"search": "/jobs?q=img", "letters": "/dead/default?read=1", "wrong": "/jobs?last=ever"}
answer = Signal(MARKUP, str)


@pytest.fixture(params=LOOKS, ids="-".join)
def check(request, browse):
    """Visits pages, and returns what is wrong with each."""
    size, theme = request.param

    def check(url, state, paths):
        page, faults = browse(url, color_scheme=theme, **SIZES[size]), {}

        def look(name):
            found = Axe().run(page).response["violations"]
            faults[name] = [(each["id"], each["nodes"][0]["html"]) for each in found]
            faults[name] += ["it is too wide"] * page.evaluate(
                "document.body.scrollWidth > innerWidth"
            )
            faults[name] += ["markup became an image"] * page.evaluate("document.images.length")
            if SHOTS:
                page.screenshot(path=f"{SHOTS}/{state}-{size}-{theme}-{name}.png", full_page=True)

        for name, path in paths.items():
            page.goto(url + path)
            look(name)
            if name == "letters" and state == "busy":
                press(page, "Delete all")
                page.get_by_role("link", name="Go back").wait_for()
                look("confirm-letters")
        press(page, "Sign out")
        page.get_by_label("Token").wait_for()
        look("sign-in")
        return {name: found for name, found in faults.items() if found}

    return check


def test_empty(local, serve, check):
    local.queue("default")
    assert check(serve(local).url, "empty", PAGES | {"confirm": "/all/retry"}) == {}


def test_busy_and_full_of_markup(lab, redis, serve, check, tmp_path):
    app = App()
    engine = sqlalchemy.create_engine(f"sqlite:///{tmp_path}/shop.sqlite3")
    suisha.sqlalchemy.install(app, engine, metadata=sqlalchemy.MetaData()).create(engine)
    lab.create("small", MaximumMessageSize=1024)

    @app.job(name=MARKUP, retry=Retry(attempts=2, delay=0), cron="0 0 1 1 *")
    def job(text: str = "", fails: bool = False):
        if fails:
            raise (Reject if text else ValueError)(text * 9 or "no luck")
        return text

    @app.workflow(name=f"flow {MARKUP}")
    def flow(flow, fails: bool):
        flow.step(MARKUP, time.sleep, 0.1)
        flow.call("call", job.prepare(MARKUP))
        flow.map("map", (job.prepare(MARKUP, fails and n < 2) for n in range(5)))
        flow.wait("wait", answer, timeout=600)

    limited = app.job(name="limited", limit=Limit(rate="1/h", name=MARKUP))(lambda: None)
    app.admin.schedule(f"a {MARKUP}", job.prepare(), every=600)
    with working(app):
        with engine.begin() as connection:
            app.queue("small").send("a" * 2000, transaction=connection)
        app.admin.run_schedule(f"a {MARKUP}")
        limited.enqueue().result()
        handles = {
            "job": (job.enqueue(fails=True), "failed"),
            "waiting": (limited.enqueue(), "scheduled"),
            "workflow": (flow.enqueue(False), "scheduled"),
            "workflow-failed": (flow.enqueue(True), "failed"),
        }
        wait_for(lambda: all(handle.status() == status for handle, status in handles.values()))
        wait_for(lambda: len(handles["workflow"][0].steps()) == 4)
        paths = {name: f"/jobs/{handle.id}" for name, (handle, _) in handles.items()}
        assert check(serve(app).url, "busy", PAGES | paths | {"confirm": "/all/retry"}) == {}


def test_failing(lab, redis, serve, check):
    app = App()
    handle = app.job(name="job", cron="@daily")(lambda: None).enqueue()
    site = serve(app)
    assert site.get("/").ok
    lab.set(error_rate=1)
    redis.stop()
    wait_for(lambda: "The broker cannot be read" in site.get("/").text)
    paths = PAGES | {"job": f"/jobs/{handle.id}", "confirm": "/all/retry"}
    assert check(site.url, "failing", paths) == {}
