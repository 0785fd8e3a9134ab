import pytest

from suisha import App, Retry
from suisha.testing import harness


@pytest.fixture
def app():
    """An app for the harness, which needs no server."""
    return App(broker="sqs", retry=Retry(attempts=3, delay=10))


@pytest.fixture
def h(app):
    with harness(app) as h:
        yield h
