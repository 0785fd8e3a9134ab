"""The stores on which each role's contract runs."""

import pytest

from redislab import Proxy
from suisha import App
from tests.stores.helpers import store_of, two_nodes


@pytest.fixture(scope="module")
def cluster():
    with two_nodes() as nodes:
        yield nodes


@pytest.fixture
def serverless(redis):
    with Proxy(redis, serverless=True) as proxy:
        yield proxy


@pytest.fixture(params=["sqlite", "redis", "serverless", "cluster"])
def store(request):
    url = "local"
    if request.param in ("redis", "serverless"):
        url = request.getfixturevalue(request.param).url
    elif request.param == "cluster":
        seed, holder = request.getfixturevalue("cluster")
        holder.client.flushall()
        url = seed.url
    return store_of(App(broker="local", store=url))
