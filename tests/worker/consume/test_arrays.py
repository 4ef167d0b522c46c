"""A message that holds an array of events."""

import json
import math
import random

import orjson
import pytest

from freshrec.events import fields
from freshrec.events.batch import Batch
from freshrec.events.decoder import Decoder
from freshrec.settings.events import EventSettings
from freshrec.worker.clock import Clock
from freshrec.worker.consume import consumer as consumer_module
from freshrec.worker.consume import time_merge
from freshrec.worker.consume.consumer import Consumer
from tests.worker.simulated import ratings

GOOD = b'{"user": "good", "item": "i"}'


def consumer_of(site):
    return Consumer(site.broker.read({}), Decoder(EventSettings()), {}, [], Clock(site.time.now))


def read_all(site):
    """The items in the order of learning, and the rejections. Each position is between arrays."""
    consumer, items, rejections = consumer_of(site), [], []
    while consumer.position != site.broker.ends:
        if arrived := consumer.next(0):
            items += arrived.events.batch.items if arrived.events else ()
            rejections += arrived.rejections
        passed = (site.broker.messages[at][:offset] for at, offset in consumer.position.items())
        if not rejections:
            assert len(items) == sum(value.count(b"{") for part in passed for value, _ in part)
    return list(filter(None, items)), rejections


def event(number, time=None):
    return {"user": "u", "item": number, "ts": 1e9 + (number if time is None else time)}


@pytest.mark.parametrize(
    ("element", "reason"),
    [
        (b'{"user": "bad"}', "missing_field"),
        (b"7", "not_an_object"),
        (b"null", "not_an_object"),
        (b'[{"user": "bad", "item": "i"}]', "not_an_object"),
        (b'{"user": "bad", "item": "i", "rating": NaN}', "bad_json"),
        (b'{"user": "bad", "item": "i", "rating": 1e999}', "bad_json"),
        (b'{"user": "bad\xff", "item": "i"}', "bad_json"),
        (b'{"user": "bad\\ud800", "item": "i"}', "bad_json"),
        (b'{"user": "bad", "item": "i", "x": "%b"}' % (b"x" * 300_000), "too_large"),
    ],
    ids=lambda value: str(value)[:50],
)
def test_a_bad_element_is_set_aside_alone(site, element, reason):
    site.broker.put(GOOD, 0)
    site.broker.put(b" \n[%b,\n %b , %b]" % (GOOD, element, GOOD), 0)
    items, (rejection,) = read_all(site)
    assert items == ["i"] * 3
    assert (rejection.reason, rejection.offset) == (reason, 1)
    assert "index 1 " in rejection.detail
    assert rejection.message[:12] == element[:12] and b"good" not in rejection.message


@pytest.mark.parametrize(
    ("array", "reason", "detail"),
    [
        (b"[%b, %b" % (GOOD, GOOD), "bad_json", "cannot be read"),
        (b"[" * 100_000 + b"]" * 100_000, "bad_json", "cannot be read"),
        (b"[%b]" % b",".join([GOOD] * 10_001), "too_large", "10000 events"),
        (b"[%b%b]" % (GOOD, b" " * fields.MAX_ARRAY_BYTES), "too_large", "8388608 bytes"),
    ],
    ids=["cut", "deep", "many", "long"],
)
def test_an_array_that_is_broken_or_over_a_limit_is_rejected_whole(site, array, reason, detail):
    for message in b"[]", array, b"[%b]" % b",".join([GOOD] * fields.MAX_ARRAY_EVENTS):
        site.broker.put(message, 0)
    items, (rejection,) = read_all(site)
    assert len(items) == fields.MAX_ARRAY_EVENTS
    assert (rejection.reason, rejection.offset) == (reason, 1) and detail in rejection.detail


@pytest.mark.parametrize("seed", range(6))
def test_arrays_that_are_sent_in_rounds_merge_into_the_sorted_stream(make_site, seed, monkeypatch):
    monkeypatch.setattr(consumer_module, "_BYTES_AT_ONCE", 20_000)
    monkeypatch.setattr(time_merge, "_BUFFERED_ROWS", 6000)
    site, rng, sent = make_site(partitions=4, seed=seed), random.Random(seed), 0
    site.broker.chunk = rng.choice([1, 3, 20])
    for size in rng.choices([3, 40, 600, 3000], k=12):
        numbers = rng.choices(range(4), [20, 5, 1, 0.1], k=size)
        for number in set(numbers):
            share = [event(sent + n) for n in range(size) if numbers[n] == number]
            for start in range(0, len(share), 700):
                site.broker.put(share[start : start + 700], number)
        sent += size
    assert read_all(site)[0] == list(map(str, range(sent)))


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("sorted_times", [True, False])
def test_any_arrays_keep_each_partitions_order(make_site, seed, sorted_times):
    site, rng = make_site(partitions=3, seed=seed), random.Random(seed)
    site.broker.chunk = 4
    numbers, waiting = rng.choices(range(3), k=5000), [[], [], []]
    for row, number in enumerate(numbers):
        back = 0 if sorted_times else row // 70 * 7919 % 3000
        waiting[number].append(event(row, row - back))
        if len(waiting[number]) == 50 or rng.random() < 0.02:
            site.broker.put(waiting[number], number)
            waiting[number] = []
    for number, rest in enumerate(waiting):
        site.broker.put(rest, number)
    order = list(map(int, read_all(site)[0]))
    by_partition = sorted(order, key=numbers.__getitem__)
    assert by_partition == sorted(range(5000), key=numbers.__getitem__)
    assert not sorted_times or max(abs(place - row) for place, row in enumerate(order)) < 250


def test_each_event_and_rejection_counts_once_across_kills(site):
    events = ratings(3000)
    for start in range(0, 3000, 50):
        site.broker.put([*events[start : start + 50], {"user": f"bad{start}"}], start % 3)
    site.broker.chunk, seen = 1, set()
    for turn in range(6):
        worker = site.start()
        for _ in range(4):
            site.step()
        seen.add(worker.engine.counts["events"])
        (site.kill if turn % 2 else site.stop)(worker)
    assert seen - {0, 3000}
    worker = site.start()
    site.settle()
    assert (worker.health.events, worker.health.rejections) == (3000, {"missing_field": 60})
    assert len({each["message"] for each in site.rejections()}) == len(site.rejections()) == 60


def test_forget_erases_a_users_elements_and_leaves_those_of_others(site):
    worker = site.start()
    both = [{"user": name, "item": "i", "rating": math.nan} for name in ("alice", "robert")]
    site.broker.put(json.dumps([*both, {"user": "alice", "item": "i"}]).encode(), 0)
    site.broker.put(orjson.dumps(both)[:-1], 0)
    site.settle()
    assert len(site.rejections()) == 3 and site.history_length("alice") == 1
    site.broker.put([{"user": "carol", "item": "i"}, {"op": "forget", "user": "alice"}], 1)
    site.settle()
    assert not site.keys_with("alice") and worker.health.events == 2
    assert ["robert" in each["message"] for each in site.rejections()] == [True]


def test_a_few_long_arrays_are_a_backlog(site):
    site.broker.chunk = 2
    for _ in range(10):
        site.broker.put(ratings(1000), 0)
    consumer = consumer_of(site)
    while not consumer.next(0):
        pass
    assert 0 < consumer.lag < 10 and consumer.events_behind() == 1000 * consumer.lag


@pytest.mark.parametrize(
    "odd",
    [
        event(0),
        event(0) | {"user": ""},
        event(0) | {"ts": "soon"},
        event(0) | {"rating": 4},
        event(0) | {"op": "forget"},
        {"op": "shown", "user": "u", "items": ["1"], "ts": 1e9},
        {"op": "shown", "user": "u", "ts": 1e9},
        [event(0)],
    ],
    ids=str,
)
def test_arrays_of_a_known_shape_give_what_their_elements_give_alone(make_site, odd):
    usual = [*map(event, range(40)), {"op": "shown", "user": "u", "items": [], "ts": 1e9 + 40}]

    def outcome(messages):
        site = make_site(partitions=1)
        site.broker.chunk = 1
        for message in messages:
            site.broker.put(orjson.dumps(message), 0)
        consumer, batches = consumer_of(site), []
        while consumer.position != site.broker.ends:
            if (arrived := consumer.next(0)) and arrived.events:
                batches.append(arrived.events.batch)
        batch = Batch.join(batches)
        return batch.users, batch.items, batch.ops, batch.ratings.tobytes(), batch.weights.tolist()

    last = [odd, *usual]
    alone = [[each] if type(each) is list else each for each in (*usual, *usual, *last)]
    assert outcome([usual, usual, [], last]) == outcome(alone)
