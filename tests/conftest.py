"""Real servers for the tests. Each starts when a test first asks for it, and once a process.

A server that cannot be had skips its tests with the reason, or fails them when CI=true. A test
that stops a shared server must start it again.
"""

import os
import subprocess
import sys
import uuid

import pytest

from deploy.local import Kafka, Missing, Redis, RedisCluster, RedisSentinel

COMPILE = """
from freshrec.engine.engine import Engine
from freshrec.settings.model import ModelSettings

Engine.warm_up(ModelSettings())
"""


def pytest_xdist_auto_num_workers(config):
    """The tests of one file run in this process. None leaves the number to the cores."""
    first, *others = {argument.partition("::")[0] for argument in config.args}
    return 0 if first.endswith(".py") and not others else None


def pytest_xdist_setupnodes():
    """Fill the cache of kernels first, or every process would compile them."""
    subprocess.run([sys.executable, "-c", COMPILE], check=False)  # the tests report a failure


def pytest_make_parametrize_id(val, argname):
    """Every process must give a test the same name, and an archive's bytes hold the time."""
    return argname if isinstance(val, bytes) else None


@pytest.hookimpl(wrapper=True)
def pytest_runtest_setup():
    return (yield from _skipping_what_is_missing())


@pytest.hookimpl(wrapper=True)
def pytest_runtest_call():
    return (yield from _skipping_what_is_missing())


def _skipping_what_is_missing():
    """So a test or fixture anywhere may just call `deploy.local.program("kcat")`."""
    try:
        return (yield)
    except Missing as error:
        if os.environ.get("CI") == "true":
            raise
        pytest.skip(str(error))


@pytest.fixture(autouse=True)
def patient_readers():
    """Or a pause of this process, as for the collector, makes a reader answer from an old view."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("freshrec.store.replica.PATIENCE_SECONDS", 30)
        yield


@pytest.fixture(scope="session")
def broker(tmp_path_factory):
    """The `deploy.local.Kafka` of this process, with its SASL and TLS listener."""
    server = Kafka(tmp_path_factory.mktemp("kafka"), secure=True).start()
    yield server
    server.kill()


@pytest.fixture(scope="session")
def kafka(broker):
    """The broker's host:port."""
    return broker.address


@pytest.fixture
def topic():
    """A name that no topic or group has yet."""
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    with Redis(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture
def redis_url(redis_server):
    """The URL of an empty Redis."""
    redis_server.start().call("FLUSHALL")
    return redis_server.url


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    with RedisCluster(tmp_path_factory.mktemp("redis-cluster")) as cluster:
        yield cluster


@pytest.fixture
def redis_cluster_url(redis_cluster):
    """The URL of one node of an empty three-node Redis Cluster."""
    redis_cluster.start().flush()
    return redis_cluster.url


@pytest.fixture
def secure_redis(tmp_path_factory):
    """A `deploy.local.Redis` of this test's own, with an ACL user and TLS."""
    with Redis(tmp_path_factory.mktemp("secure-redis"), acl=True, tls=True) as server:
        yield server


@pytest.fixture
def redis_sentinel(tmp_path_factory):
    """A `deploy.local.RedisSentinel` of this test's own, which it may fail over."""
    servers = RedisSentinel(tmp_path_factory.mktemp("redis-sentinel")).start()
    yield servers
    servers.kill()
