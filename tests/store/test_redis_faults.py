"""Redis with ACL, TLS, Sentinel and Cluster, and what happens when it fails."""

import asyncio
import re
import signal
import threading
import time
from contextlib import closing, contextmanager, suppress
from pathlib import Path

import numpy as np
import pytest
import redis
from pydantic import ValidationError
from redis.crc import key_slot

from deploy.local import Redis, RedisCluster, free_port
from deploy.local.process import HOST, wait_until
from freshrec.settings.redis import RedisSettings
from freshrec.store import (
    Heartbeat,
    LeaseExpired,
    StoreFull,
    StoreLost,
    StoreOutage,
    StoreUnsupported,
    open_store,
)
from freshrec.store.backends import redis as backend
from freshrec.store.keys import Keys
from freshrec.store.reader import StoreReader
from tests.store.handmade import Publisher, guard_of, read


def opened(url, **settings):
    return open_store(RedisSettings(redis=url, **settings))


def reader_rights():
    manual = (Path(__file__).parents[2] / "docs/redis.md").read_text()
    return re.search("A reader's ACL user needs `(.*?)`", manual)[1].split()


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
        server.call("ACL SETUSER", "r", "on", ">pw", *reader_rights())
        store = opened(f"redis://w:pw@{server.address}/3")
        Publisher(store, "ab").publish().write("u", likes="b")
        ranking = store.replacing_ranking("trending", ["a"], np.ones(1))
        store.keyspace.send(guard_of(store), ranking)()
        assert b'"b"' in stored_list(opened(f"redis://r:pw@{server.address}/3"))


def test_a_cluster_reader_needs_only_the_documented_commands(redis_cluster, redis_cluster_url):
    rights = "~freshrec:* +@read +cluster|slots +command +asking"
    for node in redis_cluster.nodes:
        node.call("ACL SETUSER", "r", "on", ">pw", *rights.split())
    Publisher(opened(redis_cluster_url), "ab").publish().write("u", likes="b")
    assert b'"b"' in stored_list(opened(f"redis://r:pw@{redis_cluster.nodes[0].address}"))


@pytest.mark.parametrize("options", [[], ["--rename-command", "INFO", ""]])
def test_a_restart_from_an_older_dump_is_a_loss(tmp_path, options):
    with Redis(tmp_path, options=options) as server:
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
        publisher.write("u", likes="b")
        assert b'"b"' in stored_list(store)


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


def test_a_server_that_has_forgotten_the_script_still_takes_every_part(redis_server, redis_url):
    with closing(opened(redis_url)) as store:
        guard = guard_of(store)
        redis_server.call("SCRIPT FLUSH")
        store.keyspace.send(guard, ([("SET", key, b"1")] for key in (b"a", b"b", b"c")))()
        assert redis_server.call("MGET", "a", "b", "c") == [b"1"] * 3


def test_writes_that_are_not_yet_confirmed_land_in_order_and_keep_their_errors(redis_url):
    with closing(opened(redis_url)) as store:
        guards = guard_of(store), guard_of(store, -1), guard_of(store)
        first, late, last = (
            store.keyspace.send(guard, [[("APPEND", b"a", b"%d" % number)]])
            for number, guard in enumerate(guards)
        )
        last()
        first()
        with pytest.raises(LeaseExpired):
            late()
        assert store.keyspace.call("GET", b"a") == b"02"


def test_the_memory_is_that_of_the_fullest_node(redis_cluster, redis_cluster_url):
    node = redis_cluster.nodes[1]
    with closing(opened(redis_cluster_url)) as store:
        assert store.keyspace.memory()[1] == node.call("INFO", "memory")["total_system_memory"]
        node.call("CONFIG SET", "maxmemory", 50_000_000)
        try:
            used, limit = store.keyspace.memory()
        finally:
            node.call("CONFIG SET", "maxmemory", 0)
        assert 500_000 < used < limit == 50_000_000


def test_a_cut_connection_goes_unnoticed(redis_server, redis_url):
    store = opened(redis_url)
    guard = guard_of(store)
    redis_server.call("CLIENT", "KILL", "TYPE", "normal")
    Publisher(store, "ab").write("u", likes="b", guard=guard)
    assert b'"b"' in stored_list(store)


def test_a_full_redis_takes_only_deletions_and_what_replaces_something(tmp_path):
    with Redis(tmp_path) as server:
        publisher = Publisher(opened(server.url), "ab").write("u", likes="a").write("gone")
        server.call("DEL", *server.call("KEYS", "*epoch"))
        server.call("CONFIG SET", "maxmemory", 1)
        store = publisher.store
        guard = guard_of(store)
        for refused in lambda: publisher.write("u"), lambda: store.check_room(guard):
            with pytest.raises(StoreFull, match="maxmemory"):
                refused()
        store.delete(guard, ["gone"])
        store.heartbeat(Heartbeat(1, 0.0, {}, {}))
        forced = guard._replace(when_full=True)
        publisher.publish(guard=forced).write("u", likes="b", guard=forced)
        publisher.write("new", guard=forced)
        assert store.user_ids() == {"u"} and b'"b"' in stored_list(store)
        assert store.heartbeats() and store.manifests()


@contextmanager
def migrating(cluster, key):
    """The key's slot is on its way to another node. Yields a function that moves all its keys."""
    slot = key_slot(key)
    source = cluster.nodes[sum(slot >= 16_384 * n // 3 for n in (1, 2))]
    target = next(node for node in cluster.nodes if node is not source)
    target.call("CLUSTER SETSLOT", slot, "IMPORTING", source.call("CLUSTER MYID"))
    source.call("CLUSTER SETSLOT", slot, "MIGRATING", target.call("CLUSTER MYID"))

    def move_keys():
        if keys := source.call("CLUSTER GETKEYSINSLOT", slot, 100):
            source.call("MIGRATE", HOST, target.port, "", 0, 5000, "KEYS", *keys)

    try:
        yield move_keys
    finally:
        for node in source, target:
            node.call("CLUSTER SETSLOT", slot, "STABLE")


@pytest.mark.parametrize("key", ["freshrec:recs:u", "freshrec:trending", "{freshrec}", "{0}"])
def test_a_slot_in_mid_migration_is_written_and_read(redis_cluster, redis_cluster_url, key):
    store = opened(redis_cluster_url)
    publisher = Publisher(store, "abc").publish().write("u", likes="a")

    def write_and_read(item):
        with suppress(StoreOutage):  # once, if the node's epoch is in that slot
            store.epoch()
        publisher.catalogue.describe(0, item, None)
        publisher.publish(changed_pages=[0]).write("u", likes=item)
        ranking = store.replacing_ranking("trending", [item], np.ones(1))
        store.keyspace.send(guard_of(store), ranking)()
        assert f'"{item}"'.encode() in stored_list(store)
        assert store.keyspace.call("ZRANGE", store.keys.trending, 0, -1) == [item.encode()]
        assert read(store, title) == item

    async def title(reading):
        return reading.newest.catalogue.titles[0]

    with migrating(redis_cluster, key.encode()) as move_keys:
        write_and_read("b")
        move_keys()
        write_and_read("c")
        with pytest.raises(LeaseExpired):
            publisher.write("u", guard=guard_of(store, -1))
        store.delete(guard_of(store), ["u"])
        assert stored_list(store) is None


def test_a_service_that_allows_a_script_one_slot_is_refused_by_name(redis_cluster_url, monkeypatch):
    """Redis holds a script with this first line to that rule."""
    monkeypatch.setattr(backend, "_COUNT_REFUSED", "#!lua" + backend._COUNT_REFUSED)
    with pytest.raises(StoreUnsupported, match=r"Redis Cloud and Azure Managed Redis.*one shard"):
        opened(redis_cluster_url).epoch()


def test_both_sides_wait_for_a_cluster_and_outlive_the_one_node_that_they_were_given(tmp_path):
    cluster, bus = RedisCluster(tmp_path), free_port()
    first, store = cluster.nodes[0], opened(cluster.url)
    options = ["--cluster-enabled", "yes", "--cluster-port", bus]

    async def lives_through_it(replica):
        reading, keys = StoreReader(store), [store.keys.recs + name for name in (b"u", b"v")]
        with pytest.raises(StoreOutage):
            await reading.get(keys)
        cluster.start()
        Publisher(store, "ab").publish().write("u", likes="a")
        assert b'"a"' in (await reading.get(keys))[0]
        first.call("CONFIG SET", "repl-diskless-sync-delay", 0)
        replica.call("CLUSTER SET-CONFIG-EPOCH", 10)  # so that its later claim wins
        for node in cluster.nodes:
            node.call("CLUSTER MEET", HOST, replica.port, bus)
        wait_until(lambda: all(map(knows_all, [replica, *cluster.nodes])), "the nodes to meet")
        wait_until(
            lambda: succeeds(replica.call, "CLUSTER REPLICATE", first.call("CLUSTER MYID")),
            "a replica",
        )
        wait_until(lambda: replica.call("INFO")["master_link_status"] == "up", "replication")
        wait_until(lambda: len(replica.call("CLUSTER SLOTS")) == 3, "the replica to know the slots")
        first.kill()
        replica.call("CLUSTER FAILOVER", "TAKEOVER")
        wait_until(lambda: succeeds(Publisher(store, "ab").write, "u", likes="b"), "a write")
        for _ in range(100):
            with suppress(StoreOutage):
                return (await reading.get(keys))[0]
            await asyncio.sleep(0.1)
        raise AssertionError("the reader did not follow")

    def knows_all(node):
        return sum("master" in each["flags"] for each in node.call("CLUSTER NODES").values()) == 4

    def succeeds(call, *arguments, **named):
        with suppress(StoreOutage, StoreLost, redis.ResponseError):
            return call(*arguments, **named)

    try:
        first.start()
        with Redis(tmp_path / "replica", options=options) as replica:
            assert b'"b"' in asyncio.run(lives_through_it(replica))
    finally:
        cluster.kill()


def test_keys_of_an_earlier_format_are_found_and_expire_once(redis_server, redis_url):
    store, old = opened(redis_url), Keys("freshrec", 1)
    keys = {old.profile + b"u": "user", old.item + b"i": "item", old.lineage(7): "other"}
    for key in *keys, old.stamp:
        redis_server.call("SET", key, "old")
    redis_server.call("EXPIRE", old.lineage(7), 100)
    Publisher(store, "ab").publish().write("u")
    assert {each.key: each.kind for each in store.scan() if each.outdated} == keys
    store.expire(guard_of(store), list(keys))
    assert [redis_server.call("TTL", key) > 100 for key in keys] == [True, True, False]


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
