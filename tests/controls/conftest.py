import pytest

from suisha import App, Retry
from suisha.testing import harness


@pytest.fixture
def h():
    """A harness. Its `app` has three attempts, ten seconds apart at first."""
    app = App(broker="sqs", retry=Retry(attempts=3, delay=10))
    with harness(app) as h:
        began = h.now
        h.app, h.seconds = app, lambda: (h.now - began).total_seconds()
        yield h
