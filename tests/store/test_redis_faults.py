"""Redis with ACL, TLS, Sentinel and Cluster, and what happens when it fails."""

import signal
import threading
import time
from contextlib import closing

import numpy as np
import pytest
import redis
from pydantic import ValidationError

from deploy.local import Redis, free_port
from deploy.local.process import wait_until
from freshrec.settings.redis import RedisSettings
from freshrec.store import LeaseExpired, StoreLost, StoreOutage, open_store
from tests.store.handmade import Publisher, guard_of, read


def opened(url, **settings):
    return open_store(RedisSettings(redis=url, **settings))


def stored_list(store):
    return read(store, lambda reading: reading.get([store.keys.recs + b"u"]))[0]


def test_acl_and_tls_settings_reach_both_sides(secure_redis):
    apart = {"redis_username": secure_redis.username, "redis_password": secure_redis.password}
    url, authority = f"rediss://{secure_redis.address}", secure_redis.certificate.file
    for store in opened(secure_redis.url), opened(url, redis_ca_file=authority, **apart):
        Publisher(store, "ab").publish().write("u", likes="b")
        assert b'"b"' in stored_list(store)
    with pytest.raises(StoreOutage, match="certificate"):
        opened(url, **apart).epoch()
    with pytest.raises(StoreOutage, match="password") as refusal:
        opened(url, redis_ca_file=authority, **apart | {"redis_password": "hunter2"}).epoch()
    assert "hunter2" not in str(refusal.value)


def test_a_worker_and_a_reader_need_only_their_prefix_and_no_dangerous_command(tmp_path):
    with Redis(tmp_path) as server:
        server.call("ACL SETUSER", "w", "on", ">pw", "~freshrec:*", "+@all", "-@dangerous")
        server.call("ACL SETUSER", "r", "on", ">pw", "~freshrec:*", "+@read")
        store = opened(f"redis://w:pw@{server.address}")
        Publisher(store, "ab").publish().write("u", likes="b")
        store.keyspace.write_each(
            guard_of(store), store.replacing_ranking("trending", ["a"], np.ones(1))
        )
        assert b'"b"' in stored_list(opened(f"redis://r:pw@{server.address}"))


def test_a_cluster_reader_needs_only_the_documented_commands(redis_cluster, redis_cluster_url):
    rights = "~freshrec:* +@read +cluster|slots +command"
    for node in redis_cluster.nodes:
        node.call("ACL SETUSER", "r", "on", ">pw", *rights.split())
    Publisher(opened(redis_cluster_url), "ab").publish().write("u", likes="b")
    assert b'"b"' in stored_list(opened(f"redis://r:pw@{redis_cluster.nodes[0].address}"))


def test_a_restart_from_an_older_dump_is_a_loss(tmp_path):
    with Redis(tmp_path) as server:
        store = opened(server.url)
        guard = guard_of(store)
        publisher = Publisher(store, "ab").write("u", likes="a")
        server.call("SAVE")
        publisher.write("u", likes="b")
        server.kill()
        with pytest.raises(StoreOutage, match=server.address):
            publisher.write("u", guard=guard)
        server.start()
        assert b'"a"' in stored_list(store)
        with pytest.raises(StoreLost):
            publisher.write("u", guard=guard)


def test_a_write_held_up_on_its_way_is_judged_by_the_clock_of_redis(redis_server, redis_url):
    store = opened(redis_url)
    publisher, guard = Publisher(store, "ab").write("u", likes="a"), guard_of(store, 0.2)
    redis_server.send(signal.SIGSTOP)
    threading.Timer(0.3, redis_server.send, [signal.SIGCONT]).start()
    with pytest.raises(LeaseExpired):
        publisher.write("u", likes="b", guard=guard)
    assert b'"a"' in stored_list(store)


def test_a_write_that_arrives_again_after_a_later_one_changes_nothing(
    redis_server, redis_url, monkeypatch
):
    store, sent = opened(redis_url), []
    publisher, guard, send = (
        Publisher(store, "ab"),
        guard_of(store),
        redis.Connection.send_packed_command,
    )
    with monkeypatch.context() as patch:
        patch.setattr(
            redis.Connection, "send_packed_command", lambda *a: sent.append(a[1]) or send(*a)
        )
        publisher.write("u", likes="a", guard=guard)
    publisher.write("u", likes="b")
    with closing(redis.Redis.from_url(redis_url).connection_pool) as pool:
        send(connection := pool.get_connection(), sent[-1])
        assert connection.read_response()[0] == b"done"
    assert b'"b"' in stored_list(store)


def test_a_cut_connection_goes_unnoticed(redis_server, redis_url):
    store = opened(redis_url)
    guard = guard_of(store)
    redis_server.call("CLIENT", "KILL", "TYPE", "normal")
    Publisher(store, "ab").write("u", likes="b", guard=guard)
    assert b'"b"' in stored_list(store)


def test_a_full_redis_is_an_outage_that_names_the_cause(tmp_path):
    with Redis(tmp_path) as server:
        store = opened(server.url)
        guard = guard_of(store)
        server.call("CONFIG SET", "maxmemory", 1)
        with pytest.raises(StoreOutage, match="maxmemory"):
            Publisher(store, "ab").write("u", guard=guard)


def test_an_idle_worker_notices_the_loss_of_any_one_node(redis_cluster, redis_cluster_url):
    stores = [opened(redis_cluster_url) for _ in redis_cluster.nodes]
    publishers = [Publisher(store, "ab") for store in stores]
    guards = list(map(guard_of, stores))
    time.sleep(1.05)
    for node, publisher, guard in zip(redis_cluster.nodes, publishers, guards, strict=True):
        saved = {key: node.call("GET", key) for key in node.call("KEYS", "*epoch")}
        node.call("FLUSHALL")
        with pytest.raises(StoreLost):
            publisher.publish(guard=guard)
        for key, value in saved.items():
            node.call("SET", key, value)


def test_a_cluster_is_found_through_any_address_that_answers(redis_cluster, redis_cluster_url):
    store = opened(f"redis://127.0.0.1:{free_port()},{redis_cluster.nodes[2].address}")
    Publisher(store, "ab").publish().write("u", likes="b")
    assert b'"b"' in stored_list(store)


def test_a_sentinel_failover_is_a_loss_and_both_sides_follow_it(redis_sentinel):
    store = opened(redis_sentinel.address, redis_sentinel=redis_sentinel.service)
    guard = guard_of(store)
    publisher = Publisher(store, "ab").publish().write("u", likes="a")
    wait_until(lambda: redis_sentinel.replica.call("GET", "freshrec:recs:u"), "replication")
    redis_sentinel.primary.kill()

    def is_refused_as_lost():
        with pytest.raises((StoreOutage, StoreLost)) as refusal:
            publisher.write("u", likes="b", guard=guard)
        return refusal.type is StoreLost

    wait_until(is_refused_as_lost, "the failover")
    assert b'"a"' in stored_list(store)
    publisher.publish().write("u", likes="b")
    assert b'"b"' in stored_list(store)


@pytest.mark.parametrize("url", ["http://:secret@h", "redis://:secret@h:x", "redis://:secret/x@h"])
def test_a_bad_url_is_refused_without_showing_it(url):
    with pytest.raises(ValidationError, match="write redis://") as refusal:
        RedisSettings(redis=url)
    assert "secret" not in str(refusal.value)
