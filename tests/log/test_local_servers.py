"""The servers that the other tests stand on behave as those tests assume."""

import pytest
import redis

from deploy.local import Missing, Process, free_port, program
from deploy.local.process import wait_until


def test_a_cluster_spreads_keys_over_its_nodes(redis_cluster, redis_cluster_url):
    with redis.RedisCluster.from_url(redis_cluster_url) as client:
        for number in range(30):
            client.set(f"key-{number}", number)
    assert all(node.call("DBSIZE") for node in redis_cluster.nodes)


def test_a_secure_redis_admits_only_its_user(secure_redis):
    assert secure_redis.call("SET", "key", 1)
    with pytest.raises(redis.AuthenticationError):
        redis.Redis.from_url(secure_redis.url.replace(secure_redis.password, "wrong")).ping()


def test_sentinel_promotes_the_replica(redis_sentinel):
    redis_sentinel.primary.kill()
    wait_until(lambda: redis_sentinel.replica.call("INFO")["role"] == "master", "a failover")


def test_a_server_that_dies_at_start_reports_its_output(tmp_path):
    with pytest.raises(RuntimeError, match="no such option"):
        Process(tmp_path, ["sh", "-c", "echo no such option"], free_port()).start()


def test_a_missing_program_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Missing, match="apt-get install maven"):
        program("mvn")
