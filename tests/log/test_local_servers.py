"""The servers that the other tests stand on behave as those tests assume."""

import socket
import subprocess
import sys
from contextlib import suppress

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
    def promoted():
        with suppress(redis.ConnectionError):  # Sentinel cuts every client as it promotes
            return redis_sentinel.replica.call("INFO")["role"] == "master"

    redis_sentinel.primary.kill()
    wait_until(promoted, "a failover")


def test_a_server_that_dies_at_start_reports_its_output(tmp_path):
    with pytest.raises(RuntimeError, match="no such option"):
        Process(tmp_path, ["sh", "-c", "echo no such option"], free_port()).start()


def test_a_port_that_is_not_bound_yet_goes_to_no_other_process(pytestconfig):
    code = (
        "import sys; from deploy.local import process;"
        "process._PORTS = [int(sys.argv[1])]; process.free_port()"
    )
    command = [sys.executable, "-c", code, str(free_port())]
    other = subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True, text=True)
    assert "found no free port" in other.stderr


def test_a_missing_program_is_named_with_its_package(monkeypatch, tmp_path):
    monkeypatch.setenv("PATH", str(tmp_path))
    with pytest.raises(Missing, match="apt-get install maven"):
        program("mvn")


def test_a_server_does_not_outlive_a_killed_parent(tmp_path, pytestconfig):
    program("redis-server")
    code = (
        "import os, pathlib, sys; from deploy.local import Redis;"
        "server = Redis(pathlib.Path(sys.argv[1])).start();"
        "print(server.port, flush=True); os.kill(os.getpid(), 9)"
    )
    command = [sys.executable, "-c", code, tmp_path]
    port = int(subprocess.run(command, cwd=pytestconfig.rootpath, capture_output=True).stdout)

    def refused():
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", port))

    wait_until(refused, "the server to die", 10)
