import contextlib
import shutil

import pytest
import requests
from playwright.sync_api import sync_playwright

from suisha._cli import web
from suisha.web import Token, dashboard

TOKEN = "open-sesame"


class Site(requests.Session):
    """A client of one running dashboard, which sends its token unless told otherwise."""

    def __init__(self, url):
        super().__init__()
        self.url = url
        self.headers["authorization"] = f"Bearer {TOKEN}"

    def request(self, method, path, **options):
        return super().request(method, self.url + path, timeout=60, **options)


@pytest.fixture
def serve():
    """Serves an app's dashboard, or with `wrap` whatever that makes of it."""
    with contextlib.ExitStack() as stack:

        def serve(app, wrap=lambda site: site, **options):
            listener = stack.enter_context(web.listen("127.0.0.1", 0))
            site = wrap(dashboard(app, **{"auth": Token(TOKEN), **options}))
            stack.enter_context(web.on_thread(site, listener))
            return stack.enter_context(Site(f"http://127.0.0.1:{listener.getsockname()[1]}"))

        yield serve


@pytest.fixture
def browse():
    """Opens a page in Chromium, signed in. Any error in its console fails the test."""
    chromium, errors = shutil.which("chromium"), []
    assert chromium, "Install Chromium: make chromium"
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )

        def browse(url, **options):
            page = browser.new_context(**options).new_page()
            page.on("console", lambda line: line.type == "error" and errors.append(line.text))
            page.on("pageerror", errors.append)
            page.on("dialog", errors.append)
            page.goto(f"{url}?token={TOKEN}")
            return page

        yield browse
        browser.close()
    assert errors == []
