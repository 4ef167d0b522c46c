"""What an experiment counts."""

import random
from itertools import repeat

import numpy as np
import orjson
import pytest

from freshrec import Recommender
from freshrec.engine.engine import DamagedStateError, Engine
from freshrec.events import fields
from freshrec.events.decoder import Decoder
from freshrec.events.encoder import encode
from freshrec.ranking.report import Reports
from freshrec.ranking.shelves import Shelves
from freshrec.settings.model import ModelSettings
from freshrec.shard import Shard
from tests.experiments.reference import SHELVES, START, count, counted, log

DAY = 86_400
SETTINGS = ModelSettings()


def shown(user, *items, ts=START, **more):
    event = {"op": "shown", "user": user, "shelf": "home", "variant": "ours", "items": items}
    return event | {"ts": ts} | more


def did(user, item, kind="click", ts=START + 1):
    return {"user": user, "item": item, "type": kind, "ts": ts}


def after(*events, shelves=SHELVES):
    recommender = Recommender(shelves=shelves)
    recommender.send(*events)
    return recommender


def decoded(events):
    return Decoder(SETTINGS).documents(events, repeat(2e9))


def engine_after(events, engine=None):
    engine = engine or Engine(SETTINGS)
    engine.learn(decoded(events))
    return engine


def reloaded(engine, settings=SETTINGS):
    meta, arrays = engine.state()
    return Engine.restore(settings, meta, {name: each.copy() for name, each in arrays.items()})


def totals(*engines):
    counts = [each for engine in engines for each in engine.experiment_counts()]
    return counted(map(Reports(Shelves(SHELVES), counts, SETTINGS.weights).of, SHELVES))


def held(engine):
    meta, arrays = engine.state()
    own = {name: each.tobytes() for name, each in arrays.items() if name.startswith("showings.")}
    return meta["showings"], own


@pytest.mark.parametrize("seed", range(4))
def test_the_counts_equal_an_independent_count(seed):
    events = log(seed, 4000)
    assert len(expected := count(events)) == 5
    assert counted(map(after(*events).report, SHELVES)) == expected


def test_batches_and_snapshots_change_nothing():
    events, draw = log(9, 3000), random.Random(0)
    for number, event in enumerate(events):  # long enough for rests and experiments to end
        events[number] = event | {"ts": START + number * 900 + number // 1000 * 31 * DAY}
    engine, start = Engine(SETTINGS), 0
    while start < len(events):
        stop = start + draw.choice((1, 2, 30, 200))
        engine, start = engine_after(events[start:stop], engine), stop
        engine = reloaded(engine) if draw.random() < 0.2 else engine
    assert held(engine) == held(engine_after(events))


def test_shown_events_are_written_as_they_are_read():
    batch = decoded([shown("u", "a", "b") | {"items": ["a", 7], "experiment": "x"}])
    again = Decoder(SETTINGS).messages([value for _, value in encode(batch)], [2e9])
    assert again.ops == batch.ops == {0: ("home", "ours", ("a", "7"), "x")}


def test_messages_decode_alike_alone_and_in_runs():
    odd = [shown("u") | {"items": items} for items in ([1], [{"item": "a"}], [""], "a", None)]
    odd += [shown("", "a"), shown("u", op="SHOWN", rating="x", type="x"), shown("u", id=[1])]
    odd += [shown("u", shelf=True), shown("u", ts="x"), {"op": "forget", "user": "u"}]
    usual = [each for each in log(5, 200) if each.get("op") in (None, "shown")]
    decoder = Decoder(SETTINGS)

    def rows(batch):
        columns = batch.users, batch.items, batch.weights, batch.times, batch.keys, batch.types
        return list(zip(*columns, map(batch.ops.get, range(len(batch))), strict=True))

    for event in odd:
        for events in usual, [*usual[:50], event, *usual[50:]]:
            messages = list(map(orjson.dumps, events))
            batch = decoder.messages(messages, 2e9)
            alone = [Decoder(SETTINGS).messages([each], [2e9]) for each in messages]
            assert rows(batch) == [rows(each)[0] for each in alone]
            assert list(batch.ops) == sorted(batch.ops)


def test_only_what_follows_the_first_showing_counts():
    events = did("u", "a", ts=START - 1), shown("u", "a"), did("u", "a", ts=START - 2)
    variant = after(*events, did("u", "b"), did("other", "a")).report("home")["variants"]["ours"]
    assert (variant["users"], variant["click_through"]) == (1, 0)
    assert [variant["types"]["click"][name] for name in ("events", "on_shown")] == [1, 0]


def test_an_event_without_a_type_is_a_view_or_a_rating():
    recommender = after(shown("u", "a"))
    recommender.learn("u", ["a", "b"], [None, 4], START + 1)
    assert set(recommender.report("home")["variants"]["ours"]["types"]) == {"view", "rating"}


def test_lists_that_share_an_id_count_apart_and_a_copy_once():
    events = [shown("u", item, id="page-1") for item in "aab"]
    assert after(*events).report("home")["variants"]["ours"]["lists"] == 2


def test_forget_leaves_nothing_and_a_replay_brings_nothing_back():
    others = [shown("other", "a"), did("other", "a")]
    own = [shown("u", "a", "b", ts=START + 5.5), did("u", "b", "purchase", START + 6)]
    recommender = after(*others, *own, shown("u", "c", ts=START + 7.5))
    assert recommender.export_shown("u")["experiments"][0]["lists"] == 2
    recommender.send({"op": "forget", "user": "u", "ts": START}, *own, shown("u", ts=START + 7.5))
    assert recommender.report("home") == after(*others).report("home")
    assert recommender.export_shown("u") == {"shown": [], "experiments": []}


def test_the_export_has_what_is_held():
    events = shown("v", "a", "unknown"), did("v", "a"), {"op": "merge", "user": "v", "into": "u"}
    recommender = after(*events)
    assert recommender.export_shown("u") == {
        "shown": [
            {"item": None, "ts": START, "ignored": 1, "gives_way_until": None},
            {"item": "a", "ts": START, "ignored": 0, "gives_way_until": None},
        ],
        "experiments": [
            {"shelf": "home", "experiment": recommender.report("home")["experiment"]}
            | {"variant": "ours", "since": START, "lists": 1}
            | {"types": {"click": {"events": 1, "on_shown": 1}}}
        ],
    }


@pytest.mark.parametrize(
    "ours", [{"ours": {"method": "later"}}, {"ours": {}, "third": {}}, {"renamed": {}}]
)
def test_a_change_of_variants_starts_a_new_count(ours, tmp_path):
    earlier = after(shown("u", "a"), did("u", "a"))
    earlier.save(tmp_path / "model")
    assert Recommender.load(tmp_path / "model").report("home") == earlier.report("home")
    changed = {"home": {"variants": {"present": {"external": True}, **ours}}}
    recommender = Recommender.load(tmp_path / "model", shelves=changed)
    assert not counted([recommender.report("home")])
    stale = shown("late", "a", experiment=earlier.report("home")["experiment"])
    recommender.send(stale, shown("u", "a", variant="present"))
    assert counted([recommender.report("home")]) == {("home", "present"): {"users": 1, "lists": 1}}


def test_without_settings_an_event_joins_the_shelfs_latest_experiment():
    recommender = after(shown("u"), shown("v", experiment="one"), shown("w"), shelves={})
    assert recommender.report("home")["variants"]["ours"]["users"] == 3
    recommender.send(shown("u", experiment="two", ts=START + 1), shown("x", ts=START + 2))
    report = recommender.report("home")
    assert (report["experiment"], report["variants"]["ours"]["users"]) == ("two", 2)


def test_an_idle_experiment_ends_and_keeps_only_its_totals():
    engine = engine_after(log(1, 1000))
    before = totals(engine)
    engine_after([did("u1-0", "i1", ts=START + 31 * DAY)], engine)
    assert totals(engine) == before
    assert all(each.ended for each in engine.experiment_counts())
    assert held(engine)[1] == held(Engine(SETTINGS))[1]


def test_users_who_expire_stay_in_the_totals_and_shards_add_up():
    events = [each for each in log(2, 3000, users=200) if each.get("op") != "merge"]
    whole = engine_after(events[:2000])
    before = totals(whole)
    whole.learned.showings.expire(np.arange(50, dtype=np.int32))
    assert totals(whole) == before
    shards = [reloaded(whole) for _ in range(3)]
    for index, each in enumerate(shards):
        each.learned.shard = Shard(3, index)
        assert totals(each) != before
    assert totals(*shards) == before
    for each in (whole, *shards):
        engine_after(events[2000:], each)
    assert totals(*map(reloaded, shards)) == totals(whole) != before


def test_counts_keep_their_types_when_the_weights_change():
    engine = engine_after(log(3, 500))
    assert totals(reloaded(engine, ModelSettings(event_weights={"a": 1}))) == totals(engine)


def test_damaged_records_are_refused():
    meta, arrays = engine_after(log(3, 500)).state()
    name = "showings.items.records"
    with pytest.raises(DamagedStateError, match="shown"):
        Engine.restore(SETTINGS, meta, arrays | {name: arrays[name][:5]})


def test_the_limits_of_experiments_and_variants():
    events = [shown("u", "a", variant=f"v{n}") for n in range(fields.MAX_VARIANTS + 2)]
    events += [shown("u", "a", shelf=f"s{n}") for n in range(fields.MAX_EXPERIMENTS + 2)]
    engine = engine_after([each | {"items": ["a"]} for each in events])
    assert engine.rejections == {"too_many_experiments": 5}
    engine_after([shown("u", shelf="new", ts=START + 31 * DAY) | {"items": []}], engine)
    assert [each.shelf for each in engine.experiment_counts() if not each.ended] == ["new"]


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        ({"user": "undefined"}, "stands for no user"),
        ({"items": None}, "items is missing"),
        ({"items": "a"}, "items must be a list"),
        ({"items": ["a"] * 1001}, "up to 1000"),
        ({"items": ["a", ""]}, "a shown item is missing"),
        ({"items": ["a", ["b"]]}, "a shown item must be text"),
        ({"items": ["a" * 513]}, "longer than the limit"),
        ({"shelf": None}, "shelf is missing"),
        ({"shelf": "a b"}, "shelf must be"),
        ({"variant": ["a"]}, "variant must be"),
        ({"variant": True}, "variant must be"),
        ({"ts": "soon"}, "ts must be"),
    ],
)
def test_a_bad_event_is_refused_with_its_cause(fault, message):
    with pytest.raises(ValueError, match=message):
        after(shown("u", "a") | fault)


def test_user_ttl_spares_those_who_only_look_and_leaves_the_totals():
    recommender = Recommender(shelves=SHELVES, user_ttl="2d", item_ttl="2d")
    recommender.send(shown("gone", "a"), did("gone", "a"))
    for day in range(10):
        ts = START + day * DAY + 2
        recommender.send(shown("looker", "a", ts=ts), did(f"other-{day}", f"i{day}", ts=ts))
    assert not recommender.export("gone") and not recommender.export_shown("gone")["experiments"]
    assert recommender.export_shown("other-9") == {"shown": [], "experiments": []}
    own = recommender.report("home")["variants"]["ours"]
    assert (own["users"], own["lists"], own["types"]["click"]["users"]) == (2, 11, 1)


def test_what_is_held_follows_the_users_of_the_experiment_and_not_its_lists():
    def size(users, lists):
        items = [[f"i{n}" for n in range(first, first + 10)] for first in (0, 10)]
        events = [shown(f"u{n}") | {"items": each} for each in items for n in range(users)]
        engine = engine_after([did(f"u{n}", "a") for n in range(1000)] + events * (lists // 2))
        return sum(map(len, held(engine)[1].values()))

    assert size(100, 20) == size(100, 2) == pytest.approx(size(1000, 2) / 10, rel=0.01)
    many = [shown("u") | {"items": [f"{n}-{k}" for k in range(100)]} for n in range(20)]
    assert len(after(*many).export_shown("u")["shown"]) == 256
