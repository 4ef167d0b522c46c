"""A merge across shards, after each has dropped the other's idle user."""

from itertools import count

import numpy as np
import orjson
import pytest

from freshrec.engine import carry
from freshrec.engine.engine import Engine
from freshrec.engine.query.documents import Publication
from freshrec.events.decoder import Decoder
from freshrec.log import decode_position
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard
from freshrec.store.formats import merge_mark
from freshrec.worker.group import carrier
from tests.worker.simulated import START

DAY = 86_400
LONG_AGO = START - 30 * DAY


def named(prefix, index, shards=3):
    return next(filter(Shard(shards, index).owns, (f"{prefix}{number}" for number in count())))


VISITOR, ACCOUNT, OTHER = named("visitor", 0), named("account", 1), named("other", 2)


def took(user, items, ts=LONG_AGO, **fields):
    return [{"user": user, "item": x, "ts": ts + n, **fields} for n, x in enumerate(items)]


def merge(visitor, account):
    return {"op": "merge", "user": visitor, "into": account}


def history(engine, user):
    entries = carry.held(engine.learned, user).entries
    return {each.item: (each.time, each.value, each.flags & 7) for each in entries}


def sent(site, op):
    values = (value for messages in site.broker.messages.values() for value, _ in messages)
    return [each for each in map(orjson.loads, values) if each.get("op") == op]


class Shards:
    """Three of them, which have learned `events` and dropped each other's users."""

    def __init__(self, site, events, **settings):
        self.site, self.settings = site, settings
        site.send(*events)
        self.workers = site.start_shards(3, **settings)
        site.settle()
        site.send(*(took(f"crowd{n}", ["now"], START)[0] for n in range(30)))
        site.settle()
        for worker in self.workers:
            worker.engine.tidy()
        self.restart(0, 1, 2)

    def restart(self, *indexes):
        for index in indexes:
            if self.workers[index] in self.site.processes:
                self.site.stop(self.workers[index])
            self.workers[index] = self.site.start(shards=3, shard=index, **self.settings)
        self.settle()

    def send(self, *events):
        self.site.send(*events)
        self.settle()

    def settle(self):
        self.site.settle()
        self.site.until(lambda: not any(x.engine.learned.awaited for x in self.site.processes))
        self.site.settle()

    def whole(self):
        """One engine that has learned the same messages."""
        found = [each for messages in self.site.broker.messages.values() for each in messages]
        values, arrivals = zip(*sorted(found, key=lambda each: each[1]), strict=True)
        engine = Engine(ModelSettings())
        engine.learn(Decoder(engine.settings).messages(values, arrivals))
        return engine


@pytest.fixture
def shards(site):
    events = [
        *took(VISITOR, ["a", "b", "both"]),
        *took(VISITOR, ["rated"], rating=5),
        *took(VISITOR, ["bought"], type="purchase"),
        *took(VISITOR, ["disliked"], type="dislike"),
        *took(ACCOUNT, ["c", "both"], LONG_AGO + DAY),
        *took(OTHER, ["d"]),
    ]
    made = Shards(site, events)
    assert VISITOR not in made.workers[1].engine.users.rows
    return made


def popularity(engine):
    return dict(zip(engine.catalogue.ids, Publication(engine).view().shared.popular, strict=True))


def test_both_shards_end_with_one_workers_history_and_count_each_event_once(site, shards):
    shards.send(*took(VISITOR, ["recent", "bought", "rated"], START))
    before = [popularity(each.engine) for each in shards.workers]
    shards.send(merge(VISITOR, ACCOUNT))
    expected = history(shards.whole(), ACCOUNT)
    assert len(expected) == 8 == site.history_length(VISITOR) == site.history_length(ACCOUNT)
    assert [history(each.engine, ACCOUNT) == expected for each in shards.workers] == [1, 1, 0]
    assert [popularity(each.engine) for each in shards.workers] == before
    assert not set(site.listed(f"recs:{VISITOR}") + site.listed(f"recs:{ACCOUNT}")) & {*expected}
    assert len(sent(site, "want_history")) == len(sent(site, "history")) == 2
    assert not any(each.health.rejections for each in shards.workers)

    shards.send({"op": "forget", "user": VISITOR})
    assert not site.keys_with(VISITOR) + site.keys_with(ACCOUNT)
    for worker in shards.workers[:2]:
        assert [popularity(worker.engine)[item] for item in "abc"] == [0, 0, 0]
        rows = worker.engine.catalogue.rows_of("abc")
        assert not worker.engine.learned.model.signals.item_neighbours.item_users[rows].any()


def test_a_merge_waits_for_a_missing_shard_across_restarts_and_after_says_so(site, shards):
    def merging():
        progresses = [each.progress for each in site.store.manifests()]
        own = [each for each in progresses if each.shard.index == 1]
        latest = max(own, key=lambda each: sum(decode_position(each.position).values()))
        return merge_mark(ACCOUNT) in latest.merging

    site.stop(shards.workers[0])
    site.send(merge(VISITOR, ACCOUNT), *took(VISITOR, ["later"], START))
    site.run(20)
    assert merging() and site.history_length(ACCOUNT) == 3
    assert shards.workers[1].health.merging == 1 and shards.workers[1].health.merge_wait > 15
    assert len(sent(site, "want_history")) <= 1  # it does not go on asking
    site.stop(shards.workers[1])
    shards.workers[1] = site.start(shards=3, shard=1)
    shards.restart(0)
    assert site.history_length(ACCOUNT) == 8 and not shards.workers[1].health.merge_wait
    site.until(lambda: len(site.store.manifests()) == 3)
    assert not merging()


def test_an_answer_that_comes_again_or_after_a_crash_changes_nothing(site, shards):
    shards.send(merge(VISITOR, ACCOUNT))
    expected = carry.held(shards.workers[1].engine.learned, ACCOUNT)
    site.send(*sent(site, "history"))
    site.kill(shards.workers[1])
    shards.restart(1)
    assert carry.held(shards.workers[1].engine.learned, ACCOUNT) == expected


def test_a_chain_of_merges_brings_every_history_to_every_shard_of_a_name(site, shards):
    shards.send(merge(VISITOR, ACCOUNT), merge(ACCOUNT, OTHER))
    expected = history(shards.whole(), OTHER)
    assert len(expected) == 8
    assert all(history(each.engine, VISITOR) == expected for each in shards.workers)


def test_a_shared_device_leaves_its_past_with_the_first_account(site):
    events = [*took(VISITOR, "ab"), merge(VISITOR, ACCOUNT) | {"ts": LONG_AGO + 9}]
    shards = Shards(site, [*events, *took(OTHER, "c")])
    shards.send(*took(VISITOR, "d", START), merge(VISITOR, OTHER))
    assert set(history(shards.workers[2].engine, OTHER)) == {"c"}
    assert [site.history_length(each) for each in (ACCOUNT, OTHER, VISITOR)] == [3, 1, 1]


def test_an_answer_from_before_an_erasure_brings_nothing_back(site, shards):
    shards.send(merge(VISITOR, ACCOUNT))
    shards.send({"op": "forget", "user": ACCOUNT})
    old = sent(site, "history")
    site.stop(shards.workers[0])
    site.send(*took(ACCOUNT, ["new"], site.time.wall() + 1), merge(VISITOR, ACCOUNT))
    site.until(lambda: shards.workers[1].health.merging)
    site.send(*old)
    shards.restart(0)
    assert set(history(shards.workers[1].engine, ACCOUNT)) == {"new"}


def test_a_rebuild_carries_the_history_again_without_what_it_leaves_out(site):
    site.send(*took(VISITOR, "a"))
    site.run(1)
    start = site.time.wall()
    site.send(*took(VISITOR, ["wrong"], LONG_AGO + 1))
    order = {"op": "rebuild", "id": "a", "start": start, "end": site.time.wall(), "undo": False}
    site.run(1)
    shards = Shards(site, took(ACCOUNT, "b"))
    shards.send(merge(VISITOR, ACCOUNT))
    assert site.history_length(ACCOUNT) == 3
    site.send(order)
    site.until(lambda: all(each.health.rebuilds for each in shards.workers))
    shards.settle()
    assert set(history(shards.workers[1].engine, ACCOUNT)) == {"a", "b"}


def test_a_long_history_goes_in_parts_and_a_lost_one_is_made_up_for(site, monkeypatch):
    monkeypatch.setattr(carrier, "_PART_BYTES", 5000)
    shards = Shards(site, took(VISITOR, [f"i{number}" for number in range(400)]))
    append, lost = site.broker.append, []

    def lose_a_part(messages):
        if len(messages := list(messages)) > 2 and not lost:
            lost.append(messages.pop(1))
        return append(messages)

    monkeypatch.setattr(site.broker, "append", lose_a_part)
    shards.send(merge(VISITOR, ACCOUNT))
    assert lost and site.history_length(ACCOUNT) == 400


def test_transfers_of_another_deployment_or_in_bad_form_do_no_harm(site, shards):
    site.stop(shards.workers[0])
    entry = ["d", LONG_AGO, 0, 1, 13, 0, [0, 0, 0, 0], 1]
    part = {"op": "history", "deployment": "freshrec", "position": "MQ", "orders": []}
    part |= {"user": ACCOUNT, "cutoff": -1, "transfer": "t", "part": 0, "names": []}
    site.send(merge(VISITOR, ACCOUNT))
    site.until(lambda: shards.workers[1].health.merging)
    site.send(
        part | {"entries": [entry], "deployment": "staging"},
        part | {"entries": [entry], "position": "nowhere"},
        part | {"entries": [["unknown", *entry[1:]], ["d", 1e11, *entry[2:]]]},
        part | {"entries": [[*entry[:3], 1e99, *entry[4:]]]},
        {"op": "want_history"},
    )
    site.run(2)
    assert site.history_length(ACCOUNT) == 2
    assert shards.workers[1].health.rejections == {"unknown_op": 2}
    site.send(part | {"entries": [entry, entry]})
    site.until(lambda: site.history_length(ACCOUNT) == 3, 5)
    assert np.isfinite([score for _, score in site.get(f"recs:{ACCOUNT}")["items"]]).all()


def test_a_visitors_part_in_an_experiment_goes_to_the_accounts_shard(site):
    shown = {"op": "shown", "user": VISITOR, "shelf": "home", "variant": "ours", "items": ["a"]}
    events = [shown | {"ts": START - 4 * DAY}, *took(VISITOR, "a", START - 3 * DAY)]
    shards = Shards(site, events)
    assert not history(shards.workers[1].engine, VISITOR)
    shards.send(merge(VISITOR, ACCOUNT), *took(VISITOR, "b", START))
    (expected,) = shards.whole().experiment_counts()
    found = [each.engine.experiment_counts()[0] for each in shards.workers]
    assert found[1] == expected and expected not in (found[0], found[2])


def test_an_account_that_expires_leaves_no_key_in_any_shard(site):
    events = [
        *took(VISITOR, "a", START - 4 * DAY),
        merge(VISITOR, ACCOUNT) | {"ts": START - 3 * DAY},
    ]
    shards = Shards(site, events, user_ttl="3.5d")
    assert site.history_length(VISITOR) == 1
    site.skip(DAY)
    shards.send(*(took(f"crowd{n}", ["later"], START + 0.9 * DAY)[0] for n in range(90)))
    assert not site.keys_with(VISITOR) + site.keys_with(ACCOUNT)
