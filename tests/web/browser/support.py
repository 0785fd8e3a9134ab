"""What the tests in a browser share."""

from playwright.sync_api import expect

PHONE = {"viewport": {"width": 375, "height": 700}, "has_touch": True}


def button(page, name):
    return page.get_by_role("button", name=name, exact=True)


def press(page, name):
    """Clicks a button, and takes the pointer away so that it holds no update back."""
    button(page, name).click()
    page.mouse.move(0, 0)


def shows(page, *texts):
    for text in texts:
        expect(page.locator("main")).to_contain_text(text)


def has_status(page, status):
    expect(page.locator("h1 .badge")).to_have_text(status)
