import contextlib

import pytest
import requests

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
