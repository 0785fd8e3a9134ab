"""The stores on which each role's contract runs."""

import pytest

from pgbouncerlab import PgBouncer
from redislab import Proxy
from suisha import App
from tests.stores.helpers import store_of, two_nodes
from tests.support import free_port


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture
def serverless(redis):
    with Proxy(redis, serverless=True) as proxy:
        yield proxy


@pytest.fixture(scope="session")
def pgbouncer_server(postgres_server):
    with PgBouncer(free_port(), postgres_server) as server:
        yield server


@pytest.fixture
def pgbouncer(pgbouncer_server, postgres, monkeypatch):
    monkeypatch.setenv("SUISHA_STORE", pgbouncer_server.url)
    return pgbouncer_server


_SLOW = [pytest.param(name, marks=pytest.mark.slow) for name in ("postgres", "pgbouncer")]


@pytest.fixture(params=["sqlite", "redis", "serverless", "cluster", *_SLOW])
def store(request):
    url = "local"
    if request.param in ("redis", "serverless", "postgres", "pgbouncer"):
        url = request.getfixturevalue(request.param).url
    elif request.param == "cluster":
        seed, holder = request.getfixturevalue("cluster")
        holder.client.flushall()
        url = seed.url
    return store_of(App(broker="local", store=url))
