import pytest

from freshrec.settings.redis import RedisSettings
from freshrec.store import open_store


@pytest.fixture(params=["memory", "redis", "cluster"])
def kind(request):
    return request.param


@pytest.fixture
def store(request, kind):
    fixture = {"redis": "redis_url", "cluster": "redis_cluster_url"}.get(kind)
    opened = open_store(RedisSettings(redis=fixture and request.getfixturevalue(fixture)))
    yield opened
    opened.close()


@pytest.fixture
def empty(request, kind, store):
    """Call it to lose everything in the store."""
    if kind == "memory":
        return store.keyspace.empty
    if kind == "redis":
        return lambda: request.getfixturevalue("redis_server").call("FLUSHALL")
    return request.getfixturevalue("redis_cluster").flush
