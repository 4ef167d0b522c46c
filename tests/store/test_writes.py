"""What every store does with a worker's writes."""

import math
import time
from itertools import islice

import numpy as np
import orjson
import pytest

from freshrec.store import Guard, Heartbeat, LeaseExpired, Lineage, Rejection, Store, StoreLost
from freshrec.store.formats import HEADER, MAX_REJECTIONS, mentions
from freshrec.store.lineage import PART
from tests.store.handmade import guard_of, read

IDS = ["a:b", "5 1/4", "{x}", "{}", "}{", "*", "日本", "<b>", "=1+1", "a\0\r\nb", "x" * 512]


def user(*user_ids, recs=b"recs"):
    return user_ids, recs, b"similar", b"profile", b"history"


def get(store, key):
    return store.keyspace.call("GET", key.encode())


def ranking(store, kind, name):
    key = f"freshrec:{name}".encode()
    if kind == "memory":
        return store.keyspace.values.get(key, {})
    flat = store.keyspace.call("ZRANGE", key, 0, -1, "WITHSCORES")
    assert store.keyspace.call("TTL", key) < 0
    return dict(zip(flat[::2], map(float, flat[1::2]), strict=True))


def test_any_text_is_an_id(store):
    users = [user(each, recs=each.encode()) for each in IDS]
    items = [(each, each.encode(), b"record") for each in IDS]
    Lineage(store).write(guard_of(store), 0, users, items)
    for each in IDS:
        assert get(store, f"freshrec:recs:{each}") == each.encode()
        assert get(store, f"freshrec:similar:{each}") == each.encode()
        assert get(store, f"freshrec:similar-users:{each}") == b"similar"
    assert store.user_ids() == {each.id for each in store.scan() if each.kind == "item"} == set(IDS)


def test_deleting_leaves_no_key_of_an_id_and_spares_the_others(store):
    guard = guard_of(store)
    Lineage(store).write(guard, 0, [user("gone", "gone-alias"), user("u")], [("gone", b"s", b"r")])
    assert get(store, "freshrec:recs:gone-alias") == b"recs"
    store.delete(guard, ["gone", "gone-alias", "never there"], ["gone"])
    assert not [key for key in store.keyspace.scan(b"") if b"gone" in key]
    assert store.user_ids() == {"u"}


def test_a_batch_may_have_more_keys_than_lua_unpacks(store):
    user_ids = [f"u{number}" for number in range(2500)]
    Lineage(store).write(guard_of(store), 0, map(user, user_ids))
    assert store.user_ids() == set(user_ids)
    store.delete(guard_of(store), user_ids)
    assert not store.user_ids()


def test_deployments_with_other_names_do_not_meet(store):
    other = Store(store.keyspace, "freshrec-b")
    Lineage(other).write(guard_of(other), 0, [user("u")])
    assert get(store, "freshrec-b:recs:u") == b"recs"
    assert not store.user_ids()


def test_a_write_after_its_lease_is_refused(store):
    lineage = Lineage(store)
    lineage.write(guard_of(store, 30), 0, [user("u", recs=b"in time")])
    with pytest.raises(LeaseExpired):
        lineage.write(guard_of(store, -0.001), 0, [user("u", recs=b"late")])
    assert get(store, "freshrec:recs:u") == b"in time"


def test_an_emptied_store_refuses_every_writer_until_it_has_caught_up(store, empty):
    before = guard_of(store)
    assert store.epoch() == before.epoch
    empty()
    after = guard_of(store)  # another worker notices first
    assert after.epoch != before.epoch
    with pytest.raises(StoreLost):
        Lineage(store).write(before, 0, [user("u")])
    with pytest.raises(StoreLost):
        Lineage(store).write(Guard("", before.lease_until), 0, [user("u")])
    assert not store.user_ids()
    Lineage(store).write(after, 0, [user("u")])
    assert store.user_ids() == {"u"}


@pytest.mark.parametrize("length", [0, 3, 4500])
def test_a_sorted_set_is_replaced_as_a_whole(store, kind, length):
    guard = guard_of(store)
    store.keyspace.send(guard, store.replacing_ranking("popularity", ["old"], np.ones(1)))()
    item_ids = [f"{{i{number}}}" for number in range(length)]
    for commands in store.replacing_ranking("popularity", item_ids, np.arange(length) / 2):
        assert ranking(store, kind, "popularity") == {b"old": 1.0}
        store.keyspace.write(guard, commands)
    assert ranking(store, kind, "popularity") == {
        item_id.encode(): number / 2 for number, item_id in enumerate(item_ids)
    }


def test_a_history_is_set_kept_or_removed(store):
    lineage, key = Lineage(store), store.keys.history + b"u"
    for history, stored in (b"first", b"first"), (None, b"first"), (b"", None), (None, None):
        lineage.write(guard_of(store), 0, [(["u"], b"recs", b"similar", b"profile", history)])
        value = store.keyspace.call("GET", key)
        assert (value and value[HEADER.size :]) == stored


@pytest.mark.parametrize("error", [LeaseExpired, KeyboardInterrupt])
def test_a_write_in_parts_that_fails_leaves_no_reply_for_the_next(store, error):
    def users():
        yield from map(user, map(str, range(3 * PART)))
        raise KeyboardInterrupt

    late = error is LeaseExpired
    with pytest.raises(error):
        parts = islice(users(), 3 * PART) if late else users()
        Lineage(store).write(guard_of(store, -1 if late else 30), 0, parts)
    with pytest.raises(StoreLost):
        Lineage(store).write(Guard("another", math.inf), 0, [user("u", recs=b"refused")])
    Lineage(store).write(guard_of(store), 0, [user("u")])
    assert get(store, "freshrec:recs:u") == b"recs"


def test_heartbeats_tell_the_live_workers_and_their_settings(store):
    now = time.time()
    own = Heartbeat(1, now, {"lag": 4, "events": 9}, {"rank": 32}, outsize_users=[])
    store.heartbeat(own._replace(lineage=2, wall_time=now - 700))
    store.heartbeat(own._replace(lineage=3, stopped=True))
    store.heartbeat(own)
    assert [each for each in store.heartbeats() if each.is_live(now)] == [own]
    assert orjson.loads(get(store, "freshrec:status")) == {"wall_time": now, "lag": 4, "events": 9}
    store.drop_old_heartbeats(now)
    assert {each.lineage for each in store.heartbeats()} == {1, 3}


def rejection(offset, message=b"{"):
    return Rejection(5.0, "bad_json", "cut short", "ratings", 0, offset, message).pack()


def test_the_list_of_rejections_is_capped_and_replaced_as_a_whole(store):
    guard = guard_of(store)
    packed = [*map(rejection, range(300)), rejection(300, None), rejection(301, b"\xff" * 9000)]
    store.replace_rejections(guard, packed)
    kept = read(store, lambda reading: reading.rejections())
    assert [each["offset"] for each in kept] == list(range(301, 301 - MAX_REJECTIONS, -1))
    assert kept[0]["message"] == "\\xff" * 2000
    store.replace_rejections(guard, [])
    assert read(store, lambda reading: reading.rejections()) == []


def test_a_user_is_found_in_a_rejection_however_the_id_was_written():
    texts = ['{"user": "zoë/😀"', r'{"user": "zo\u00EB\/\ud83d\ude00"}', r'{"user": "ann\ud83d"']
    found = [mentions(rejection(0, text.encode()), ["zoë/😀"]) for text in texts]
    assert found == [True, True, False]


def test_a_short_id_is_not_found_inside_other_words_and_numbers():
    texts = ['{"user": 1,', '{"user": "1"', r'{"note": "a\n1"', '{"user": 21, "ts": 1700000001']
    found = [mentions(rejection(0, text.encode()), ["1"]) for text in texts]
    assert found == [True, True, True, False]
