import shutil

import pytest
from playwright.sync_api import expect, sync_playwright

from tests.web.conftest import TOKEN

expect.set_options(timeout=40_000)


@pytest.fixture
def browse():
    """Opens a page in Chromium, signed in. Any error of a script or a policy fails the test."""
    chromium, errors = shutil.which("chromium"), []
    assert chromium, "Install Chromium: make chromium"

    def note(line):
        if line.type == "error" and "Failed to load resource" not in line.text:
            errors.append(line.text)

    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(
            executable_path=chromium,
            args=["--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1"],
        )

        def browse(url, **options):
            page = browser.new_context(**options).new_page()
            page.on("console", note)
            page.on("pageerror", errors.append)
            page.on("dialog", errors.append)
            page.on("response", lambda answer: answer.status == 500 and errors.append(answer.url))
            page.goto(f"{url}{'&' if '?' in url else '?'}token={TOKEN}")
            return page

        yield browse
        browser.close()
    assert errors == []
